-- Small inserts that wait for a flush. The table's row in relations sums them up and orders their changes.
CREATE TABLE inlined_batches (
    table_uuid TEXT NOT NULL REFERENCES relations (uuid) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    data {{bytes}} NOT NULL,
    PRIMARY KEY (table_uuid, seq)
);

CREATE INDEX relations_with_backlog ON relations (inlined_since) WHERE inlined_since > 0;
