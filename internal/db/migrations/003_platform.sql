-- The record of each job. River only carries "run this job" to a worker.
CREATE TABLE jobs (
    id               {{key}} PRIMARY KEY,
    kind             TEXT NOT NULL,
    state            TEXT NOT NULL,
    dedup_key        TEXT,
    exclusive_key    TEXT,
    parent_id        {{key}},
    namespace        {{key}} NOT NULL,
    table_name       {{key}} NOT NULL,
    table_uuid       {{key}} NOT NULL,
    args             TEXT NOT NULL,
    progress         TEXT NOT NULL DEFAULT '{}',
    result           TEXT NOT NULL DEFAULT '',
    error            TEXT NOT NULL DEFAULT '',
    error_kind       INTEGER NOT NULL DEFAULT 0,
    attempt          INTEGER NOT NULL DEFAULT 0,
    cancel_requested BOOLEAN NOT NULL DEFAULT FALSE,
    server           TEXT NOT NULL DEFAULT '',
    created_at       BIGINT NOT NULL,
    started_at       BIGINT NOT NULL DEFAULT 0,
    finished_at      BIGINT NOT NULL DEFAULT 0,
    -- When a running job last showed life, or when a queued one was due.
    seen_at          BIGINT NOT NULL
);
CREATE UNIQUE INDEX jobs_one_queued ON jobs (kind, dedup_key) WHERE state = 'queued';
CREATE UNIQUE INDEX jobs_one_running ON jobs (exclusive_key) WHERE state = 'running';
CREATE INDEX jobs_by_state ON jobs (state, seen_at);
CREATE INDEX jobs_by_table ON jobs (table_uuid, id);
CREATE INDEX jobs_by_parent ON jobs (parent_id) WHERE parent_id IS NOT NULL;

-- When each piece of periodic work is next due, on whichever server asks first.
CREATE TABLE job_schedules (
    name   {{key}} PRIMARY KEY,
    due_at BIGINT NOT NULL
);

-- Where a caller may write the files of a table that it has staged but not yet created.
CREATE TABLE staged_locations (
    namespace  {{key}} NOT NULL,
    name       {{key}} NOT NULL,
    caller     TEXT NOT NULL,
    location   TEXT NOT NULL,
    expires_ms BIGINT NOT NULL
);
CREATE INDEX staged_locations_by_name ON staged_locations (namespace, name);
CREATE INDEX staged_locations_by_expiry ON staged_locations (expires_ms);
