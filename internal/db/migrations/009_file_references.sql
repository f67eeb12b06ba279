-- The manifest lists and statistics files that commits took out of a table. Clean-up ages files from released_ms.
CREATE TABLE released_files (
    table_uuid       {{key}} NOT NULL,
    released_ms      BIGINT NOT NULL,
    id               {{key}} NOT NULL,
    has_engine_files INTEGER NOT NULL, -- 0 if all are manifest lists that the server wrote under a lease
    files            TEXT NOT NULL,    -- a JSON array
    PRIMARY KEY (table_uuid, released_ms, id)
);

-- The version of each table that was last searched for references outside its location.
CREATE TABLE reference_scans (
    uuid             {{key}} PRIMARY KEY,
    scanned_location TEXT NOT NULL DEFAULT '',
    final_location   TEXT NOT NULL DEFAULT '', -- the metadata file when the table was dropped or unregistered
    read_hashes      {{bytes}}                 -- of the manifest lists and manifests that need not be read again
);
INSERT INTO reference_scans (uuid, final_location)
SELECT uuid, metadata_location FROM dropped_tables WHERE state = 'restorable';

-- Normalized directories that cover every file that a table has referenced outside its location.
CREATE TABLE external_locations (
    location {{key}} NOT NULL,
    uuid     {{key}} NOT NULL,
    PRIMARY KEY (location, uuid)
);
CREATE INDEX external_locations_by_uuid ON external_locations (uuid);

-- 1 once a purge has only the current metadata file left to delete.
ALTER TABLE dropped_tables ADD COLUMN files_purged INTEGER NOT NULL DEFAULT 0;

-- The last listing of each table's location: its total, the table's version, its duration, and when the next may run.
ALTER TABLE table_maintenance ADD COLUMN storage_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE table_maintenance ADD COLUMN listed_location TEXT NOT NULL DEFAULT '';
ALTER TABLE table_maintenance ADD COLUMN listing_duration_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE table_maintenance ADD COLUMN next_listing_ms BIGINT NOT NULL DEFAULT 0;
CREATE INDEX table_maintenance_by_storage ON table_maintenance (storage_bytes);
