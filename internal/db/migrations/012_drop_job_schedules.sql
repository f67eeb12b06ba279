-- Scheduled tasks are unique River jobs, so their due times need no table.
DROP TABLE job_schedules;
