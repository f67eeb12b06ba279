-- A plan's id describes it, so a row exists only for a plan that was cancelled
-- or whose request is too long for an id.
CREATE TABLE scan_plans (
    id         {{key}} PRIMARY KEY,
    request    {{bytes}},
    cancelled  BOOLEAN NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX scan_plans_by_expiry ON scan_plans (expires_at);

-- How each column was filtered, by week since the epoch. It holds no values.
CREATE TABLE filtered_columns (
    table_uuid    {{key}} NOT NULL,
    field_id      INTEGER NOT NULL,
    week          BIGINT NOT NULL,
    scans         BIGINT NOT NULL,
    equality      BIGINT NOT NULL,
    files_kept    BIGINT NOT NULL,
    files_skipped BIGINT NOT NULL,
    PRIMARY KEY (table_uuid, field_id, week)
);
