CREATE TABLE accounts (
    name        {{key}} PRIMARY KEY,
    -- NULL once the account is revoked.
    secret_hash {{bytes}},
    group_names TEXT NOT NULL,
    created_ms  BIGINT NOT NULL
);

CREATE TABLE tokens (
    token_hash  {{bytes}} PRIMARY KEY,
    account     {{key}} NOT NULL,
    -- The token works only while the account still has this secret.
    secret_hash {{bytes}} NOT NULL,
    expires_ms  BIGINT NOT NULL
);

-- An empty name means the namespace itself, and an empty namespace the catalog.
CREATE TABLE grants (
    subject   {{key}} NOT NULL,
    namespace {{key}} NOT NULL,
    name      {{key}} NOT NULL,
    privilege BIGINT NOT NULL,
    PRIMARY KEY (subject, namespace, name)
);
CREATE INDEX grants_by_resource ON grants (namespace, name);

CREATE TABLE events (
    id          {{serial}},
    -- The place in the feed; 0 until a reader first sees the event.
    position    BIGINT NOT NULL DEFAULT 0,
    at_ms       BIGINT NOT NULL,
    actor       TEXT NOT NULL,
    action      TEXT NOT NULL,
    namespace   TEXT NOT NULL,
    name        TEXT NOT NULL,
    uuid        TEXT NOT NULL,
    snapshot_id BIGINT NOT NULL,
    detail      TEXT NOT NULL
);
CREATE INDEX events_by_position ON events (position, id);

CREATE TABLE event_feed (
    id            BIGINT PRIMARY KEY,
    last_position BIGINT NOT NULL
);

CREATE TABLE idempotency_keys (
    key_hash     {{bytes}} PRIMARY KEY,
    request_hash {{bytes}} NOT NULL,
    status       BIGINT NOT NULL,
    body         {{bytes}},
    expires_ms   BIGINT NOT NULL
);
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_ms);
