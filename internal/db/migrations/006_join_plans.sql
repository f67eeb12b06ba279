-- Join plans that have not been swept. Each has files, named after it, under its probe table's location.
CREATE TABLE join_plans (
    id            {{key}} PRIMARY KEY,
    table_uuid    {{key}} NOT NULL, -- of the probe
    directory     TEXT NOT NULL,
    manifest_list TEXT NOT NULL,    -- of the probe's pinned snapshot, or empty
    expires_ms    BIGINT NOT NULL,
    detail        TEXT NOT NULL
);
CREATE INDEX join_plans_by_table ON join_plans (table_uuid);
