-- Work in progress on any server, whose files clean-up must spare.
CREATE TABLE leases (
    id          {{key}} PRIMARY KEY,
    table_uuid  {{key}} NOT NULL,
    snapshot_id BIGINT NOT NULL,
    expires_ms  BIGINT NOT NULL
);

-- What is known of each data file's sort keys under one order. It is only a cache.
CREATE TABLE file_keys (
    table_uuid  {{key}} NOT NULL,
    file_hash   {{bytes}} NOT NULL, -- of the order's fingerprint and the file's path
    state       INTEGER NOT NULL,
    first_key   {{bytes}},
    last_key    {{bytes}},
    PRIMARY KEY (table_uuid, file_hash)
);

-- Each table's last assessment, and what holds background work back. The row
-- whose table_uuid is empty holds a pause of the whole catalog.
CREATE TABLE table_maintenance (
    table_uuid        {{key}} PRIMARY KEY,
    assessed_location TEXT NOT NULL DEFAULT '',
    health            TEXT NOT NULL DEFAULT '{}',
    score             BIGINT NOT NULL DEFAULT 0,
    exported          INTEGER NOT NULL DEFAULT 0, -- 1 if the table asks for metrics of its own
    recheck_ms        BIGINT NOT NULL DEFAULT 0, -- when to assess it again even if it is unchanged
    rest_until_ms     BIGINT NOT NULL DEFAULT 0, -- until when not to, even if it has changed
    due               INTEGER NOT NULL DEFAULT 0, -- 1 if background work has something to do
    paused_until_ms   BIGINT NOT NULL DEFAULT 0,
    backoff_until_ms  BIGINT NOT NULL DEFAULT 0,
    backoff_reason    TEXT NOT NULL DEFAULT '',
    backoffs          INTEGER NOT NULL DEFAULT 0,
    maintained_ms     BIGINT NOT NULL DEFAULT 0,
    swept_ms          BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX table_maintenance_due ON table_maintenance (score) WHERE due = 1;
