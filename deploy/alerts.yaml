# Prometheus alert rules. They expect the scrape job to be named restcatalog.
groups:
  - name: restcatalog
    rules:
      - alert: RestcatalogDown
        expr: up{job="restcatalog"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Restart it and read the end of its log. Acknowledged rows are safe in the database and the warehouse.
      - alert: RestcatalogFailingRequests
        expr: sum(rate(restcatalog_http_requests_total{status=~"5.."}[5m])) / sum(rate(restcatalog_http_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 2% of requests fail with a 5xx.
          action: If /readyz fails, restore the part that its response names. Otherwise look up a failed request's id in the log.
      - alert: RestcatalogStorageFailing
        expr: rate(restcatalog_storage_failures_total[5m]) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The warehouse is away or full.
          action: Check free space, the object store's status and the server's credentials. The server recovers by itself.
      - alert: RestcatalogInlinedRowsStuck
        expr: max(restcatalog_inlined_age_seconds) > 900
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Inlined rows have waited over 15 minutes for a flush.
          action: Check that some server runs without --no-maintenance, then see `restcatalog jobs --state failed`.
      - alert: RestcatalogInsertsRefused
        expr: rate(restcatalog_inline_backlog_full_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Small inserts get 429 because a table's backlog is full.
          action: Send larger batches, add a worker, or raise --max-backlog.
      - alert: RestcatalogCommitConflicts
        expr: sum(rate(restcatalog_commits_total{outcome="conflict"}[15m])) / sum(rate(restcatalog_commits_total[15m])) > 0.25
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Over a quarter of commits lose a race.
          action: Where the writers only append, set restcatalog.commit.rebase-appends=true on the table.
      - alert: RestcatalogJobsFailing
        expr: sum by (kind) (increase(restcatalog_jobs_total{state="failed"}[1h])) > 3
        labels: {severity: ticket}
        annotations:
          summary: "Jobs of kind {{ $labels.kind }} keep failing."
          action: "`restcatalog jobs --state failed` names the table and the cause."
      - alert: RestcatalogTableOverlaps
        expr: max by (namespace, table) (restcatalog_table_depth) > 30
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: "A look-up in {{ $labels.namespace }}.{{ $labels.table }} opens {{ $value }} files."
          action: Run `restcatalog compact` on it; `restcatalog describe` shows why background work has not.
      - alert: RestcatalogTableMetadataLarge
        expr: max by (namespace, table) (restcatalog_table_metadata_bytes) > 32 * 2^20
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The metadata of {{ $labels.namespace }}.{{ $labels.table }} takes over 32 MiB. Inserts are refused from 120 MiB."
          action: Set the table's restcatalog.history.max-snapshots or history.expire.max-snapshot-age-ms, or POST its /expire.
      - alert: RestcatalogTableStorageExceedsData
        expr: max by (namespace, table) (restcatalog_table_storage_bytes - 10 * restcatalog_table_bytes) > 20 * 2^30
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.namespace }}.{{ $labels.table }} takes over 20 GiB more than 10 times its live data."
          action: If `history-bytes` in its health is large, set a retention. Otherwise POST its /cleanup?dry-run=true, which says why files stay.
      - alert: RestcatalogMaintenanceBackedOff
        expr: max by (namespace, table) (restcatalog_table_backed_off) == 1
        for: 3h
        labels: {severity: ticket}
        annotations:
          summary: "Background work keeps backing off from {{ $labels.namespace }}.{{ $labels.table }}."
          action: "`restcatalog describe` gives the reason. Fix it, then POST the table's /resume."
      - alert: RestcatalogDatabasePoolExhausted
        expr: rate(restcatalog_db_wait_seconds_total[5m]) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Requests on {{ $labels.instance }} wait for database connections."
          action: Look for slow statements in Postgres, then raise pool_max_conns in the --database URL.
      - alert: RestcatalogShortOfMemory
        expr: min_over_time(restcatalog_memory_reserved_bytes[30m]) / restcatalog_memory_work_bytes > 0.9
        labels: {severity: ticket}
        annotations:
          summary: "Sorts and scans on {{ $labels.instance }} have queued for memory for half an hour."
          action: Raise --memory-limit, or move background work to a --worker-only server.
