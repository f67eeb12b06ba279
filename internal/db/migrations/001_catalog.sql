-- A name is a namespace's levels joined by 0x1F. The root, '', has no row.
CREATE TABLE namespaces (
    name       {{key}} PRIMARY KEY,
    parent     {{key}} NOT NULL,
    properties TEXT NOT NULL
);
CREATE INDEX namespaces_by_parent ON namespaces (parent, name);

-- Tables and views, which share their names.
CREATE TABLE relations (
    uuid                {{key}} PRIMARY KEY,
    kind                TEXT NOT NULL,
    namespace           {{key}} NOT NULL,
    name                {{key}} NOT NULL,
    metadata_location   TEXT NOT NULL,
    schema_id           BIGINT NOT NULL,
    registered          BIGINT NOT NULL,
    created_ms          BIGINT NOT NULL,
    inlined_rows        BIGINT NOT NULL DEFAULT 0,
    inlined_bytes       BIGINT NOT NULL DEFAULT 0,
    inlined_seq         BIGINT NOT NULL DEFAULT 0,
    inlined_since       BIGINT NOT NULL DEFAULT 0,
    inline_paused_until BIGINT NOT NULL DEFAULT 0,
    turn_until          BIGINT NOT NULL DEFAULT 0, -- while one commit holds the others back
    UNIQUE (namespace, name)
);

-- Every location that a relation has had, normalized. Its old files stay in the former ones.
CREATE TABLE locations (
    location {{key}} PRIMARY KEY,
    uuid     {{key}} NOT NULL REFERENCES relations (uuid) ON DELETE CASCADE
);
CREATE INDEX locations_by_uuid ON locations (uuid);

-- state is 'restorable', 'to-purge' or 'purging'.
CREATE TABLE dropped_tables (
    uuid              {{key}} PRIMARY KEY,
    namespace         {{key}} NOT NULL,
    name              {{key}} NOT NULL,
    metadata_location TEXT NOT NULL,
    registered        BIGINT NOT NULL,
    inlined_seq       BIGINT NOT NULL,
    state             TEXT NOT NULL,
    dropped_ms        BIGINT NOT NULL
);

CREATE TABLE dropped_locations (
    location {{key}} PRIMARY KEY,
    uuid     {{key}} NOT NULL REFERENCES dropped_tables (uuid) ON DELETE CASCADE
);
CREATE INDEX dropped_locations_by_uuid ON dropped_locations (uuid);
