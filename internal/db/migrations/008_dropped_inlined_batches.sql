-- The inlined rows that a dropped table could not flush. They return when it is restored or registered again.
CREATE TABLE dropped_inlined_batches (
    table_uuid {{key}} NOT NULL REFERENCES dropped_tables (uuid) ON DELETE CASCADE,
    seq        BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    data       {{bytes}} NOT NULL,
    PRIMARY KEY (table_uuid, seq)
);
