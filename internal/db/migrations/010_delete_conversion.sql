-- The last version of each table that was found to have no equality deletes to convert, and when to look again.
ALTER TABLE table_maintenance ADD COLUMN conversion_checked_location TEXT NOT NULL DEFAULT '';
ALTER TABLE table_maintenance ADD COLUMN conversion_check_ms BIGINT NOT NULL DEFAULT 0;
