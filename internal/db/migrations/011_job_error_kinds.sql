-- A job's error kind is stored by name. The numbers are those of format version 1.
ALTER TABLE jobs RENAME COLUMN error_kind TO error_kind_number;
ALTER TABLE jobs ADD COLUMN error_kind TEXT NOT NULL DEFAULT 'internal';
UPDATE jobs SET error_kind = CASE error_kind_number
    WHEN 1 THEN 'invalid'
    WHEN 2 THEN 'unauthenticated'
    WHEN 3 THEN 'forbidden'
    WHEN 4 THEN 'not-found'
    WHEN 5 THEN 'no-such-namespace'
    WHEN 6 THEN 'no-such-table'
    WHEN 7 THEN 'no-such-view'
    WHEN 8 THEN 'no-such-plan'
    WHEN 9 THEN 'no-such-plan-task'
    WHEN 10 THEN 'no-such-warehouse'
    WHEN 11 THEN 'already-exists'
    WHEN 12 THEN 'namespace-not-empty'
    WHEN 13 THEN 'commit-conflict'
    WHEN 14 THEN 'commit-unknown'
    WHEN 15 THEN 'conflict'
    WHEN 16 THEN 'unsupported'
    WHEN 17 THEN 'unsupported-media'
    WHEN 18 THEN 'unprocessable'
    WHEN 19 THEN 'corrupt'
    WHEN 20 THEN 'too-large'
    WHEN 21 THEN 'busy'
    WHEN 22 THEN 'unavailable'
    ELSE 'internal'
END WHERE error_kind_number <> 0;
ALTER TABLE jobs DROP COLUMN error_kind_number;
