paths:
  /api/v1/namespaces/{namespace}/tables/{table}:
    get:
      operationId: table_health
      summary: A table's health, without flushing it.
      responses:
        "200":
          description: The table's health.
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
  /api/v1/tables:
    get:
      operationId: list_table_health
      summary: The health of every table that the caller may read, worst first.
      parameters:
        - {$ref: "#/components/parameters/under"}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: page-token, in: query, schema: {type: string}}
      responses:
        "200":
          description: One page of tables.
          content:
            application/json:
              schema:
                type: object
                required: [tables]
                properties:
                  tables: {type: array, items: {$ref: "#/components/schemas/Health"}}
                  next-page-token: {type: string}
                  paused-until-ms: {type: integer, format: int64, description: Set while the whole catalog is paused.}
  /api/v1/namespaces/{namespace}/tables/{table}/compact:
    post:
      operationId: compact
      summary: Flush, then bring each partition to depth 1 in files near the target size.
      parameters:
        - {name: where, in: query, description: Only the files that may match this filter., schema: {type: string}}
        - {$ref: "#/components/parameters/dry-run"}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: What was rewritten.
          content: {application/json: {schema: {$ref: "#/components/schemas/Compaction"}}}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/namespaces/{namespace}/tables/{table}/expire:
    post:
      operationId: expire
      summary: Drop old snapshots and refs. No file is deleted.
      parameters:
        - name: older-than
          in: query
          description: Such as 7d or 0s. The default is history.expire.max-snapshot-age-ms, or --expire-after, or 5 days.
          schema: {type: string}
        - {name: retain-last, in: query, description: The minimum number of snapshots that a branch keeps., schema: {type: integer, minimum: 1}}
        - {$ref: "#/components/parameters/dry-run"}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: What expired.
          content: {application/json: {schema: {$ref: "#/components/schemas/Expiry"}}}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/namespaces/{namespace}/tables/{table}/cleanup:
    post:
      operationId: cleanup
      summary: Delete the orphan files in the table's directory.
      parameters:
        - {name: older-than, in: query, schema: {type: string, default: 3d}}
        - {name: force, in: query, description: Also delete files under 24 hours old that were never committed., schema: {type: boolean}}
        - {$ref: "#/components/parameters/dry-run"}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: What was deleted and what was kept.
          content: {application/json: {schema: {$ref: "#/components/schemas/Cleanup"}}}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/namespaces/{namespace}/tables/{table}/checkpoint:
    post:
      operationId: checkpoint
      summary: Flush, compact, expire where retention is set, and clean up.
      parameters:
        - {$ref: "#/components/parameters/dry-run"}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: What each step did.
          content: {application/json: {schema: {$ref: "#/components/schemas/Checkpoint"}}}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/checkpoint:
    post:
      operationId: checkpoint_all
      summary: Checkpoint every table. One table's failure does not stop the others.
      parameters:
        - {$ref: "#/components/parameters/under"}
        - {$ref: "#/components/parameters/dry-run"}
        - {$ref: "#/components/parameters/wait"}
      responses:
        "200":
          description: The result for each table; at most 1,000 are listed, and 1,000 more that failed.
          content:
            application/json:
              schema:
                type: object
                required: [dry-run, checkpointed, skipped, failed, tables]
                properties:
                  dry-run: {type: boolean}
                  checkpointed: {type: integer}
                  skipped: {type: integer}
                  failed: {type: integer}
                  tables:
                    type: array
                    items:
                      allOf:
                        - $ref: "#/components/schemas/Checkpoint"
                        - type: object
                          required: [table]
                          properties:
                            table: {$ref: "#/components/schemas/TableIdentifier"}
                            skipped: {type: string}
                            error: {type: string}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/namespaces/{namespace}/tables/{table}/pause:
    post:
      operationId: pause_table
      summary: Stop background work on the table for a time. Calls and flushes still run.
      parameters: [{$ref: "#/components/parameters/pause-for"}]
      responses:
        "200": {$ref: "#/components/responses/Paused"}
  /api/v1/namespaces/{namespace}/tables/{table}/resume:
    post:
      operationId: resume_table
      summary: End the table's pause and backoff.
      responses:
        "200": {$ref: "#/components/responses/Paused"}
  /api/v1/pause:
    post:
      operationId: pause_catalog
      summary: Stop background work on every table for a time.
      parameters: [{$ref: "#/components/parameters/pause-for"}]
      responses:
        "200": {$ref: "#/components/responses/Paused"}
  /api/v1/resume:
    post:
      operationId: resume_catalog
      summary: End the catalog's pause.
      responses:
        "200": {$ref: "#/components/responses/Paused"}
components:
  parameters:
    dry-run: {name: dry-run, in: query, description: Only report., schema: {type: boolean, default: false}}
    wait: {name: wait, in: query, description: "With false, respond 202 with a job to poll.", schema: {type: boolean, default: true}}
    under: {name: namespace, in: query, description: "Only this namespace and those below it; levels joined by %1F.", schema: {type: string}}
    pause-for: {name: for, in: query, description: At most 365d., schema: {type: string, default: 1h}}
  responses:
    Paused:
      description: When the pause ends; 0 after a resume.
      content:
        application/json:
          schema:
            type: object
            required: [paused-until-ms]
            properties:
              paused-until-ms: {type: integer, format: int64}
  schemas:
    Health:
      type: object
      required: [table, uuid, rows, inlined-rows, files, bytes, depth, snapshots, score, maintenance]
      properties:
        table: {$ref: "#/components/schemas/TableIdentifier"}
        uuid: {type: string}
        rows: {type: integer, format: int64, description: "Inlined rows included, deleted-rows not. Equality deletes are not subtracted."}
        inlined-rows: {type: integer, format: int64}
        deleted-rows: {type: integer, format: int64, description: Rows that position deletes and deletion vectors remove.}
        files: {type: integer}
        bytes: {type: integer, format: int64}
        depth: {type: integer, description: The maximum number of files of a partition whose key ranges cover one key. At most 1 with no sort order.}
        partitions: {type: integer}
        small-files: {type: integer, description: Files under three quarters of the target size that share their partition with another such file.}
        unsorted-files: {type: integer, description: Files that are not in the current sort order.}
        skipped-files: {type: integer, description: Files that compaction cannot rewrite; a dry run says why.}
        delete-files: {type: integer}
        manifests: {type: integer}
        snapshots: {type: integer}
        sort-order: {type: string}
        last-commit-ms: {type: integer, format: int64}
        retention-set: {type: boolean, description: Whether checkpoints and background work expire history.}
        expirable-snapshots: {type: integer, description: What an expire call with no parameters would drop.}
        expirable-bytes: {type: integer, format: int64, description: The data that this would free.}
        history-bytes: {type: integer, format: int64, description: The data that expiring all history would free.}
        metadata-bytes: {type: integer, format: int64, description: "The size of the metadata file, uncompressed."}
        warnings: {type: array, items: {type: string}, description: The settings that the table needs.}
        storage-bytes: {type: integer, format: int64, description: "Every file under the table's location, at its last listing; 0 before the first."}
        score: {type: integer, format: int64, description: The table's need for maintenance; 0 is best.}
        maintenance:
          type: object
          required: [mode]
          properties:
            mode: {type: string, description: "auto, manual or off; empty if the table has not been measured."}
            paused-until-ms: {type: integer, format: int64}
            backoff-until-ms: {type: integer, format: int64}
            backoff-reason: {type: string}
            waiting-for: {type: string, description: "The statement, branch or staged snapshot to which compaction yields."}
            waiting-until-ms: {type: integer, format: int64}
            last-run-ms: {type: integer, format: int64}
        advice: {$ref: "#/components/schemas/Advice"}
        stale: {type: boolean, description: "In a listing, the table has changed since it was measured."}
        error: {type: string, description: "In a listing, why the table cannot be measured."}
    PathsAndReasons:
      type: array
      items:
        type: object
        required: [path, reason]
        properties:
          path: {type: string}
          reason: {type: string}
    Compaction:
      type: object
      description: A dry run gives the first round's inputs, and zero for what is added. Lists hold at most 100 entries.
      required: [dry-run, commits, rewritten-files, rewritten-bytes, added-files, added-bytes, depth]
      properties:
        dry-run: {type: boolean}
        flushed-rows: {type: integer, format: int64}
        commits: {type: integer}
        rewritten-files: {type: integer}
        rewritten-bytes: {type: integer, format: int64}
        added-files: {type: integer}
        added-bytes: {type: integer, format: int64}
        rows: {type: integer, format: int64}
        removed-delete-files: {type: integer}
        rewritten-manifests: {type: integer}
        depth-before: {type: integer}
        depth: {type: integer}
        groups:
          type: array
          items:
            type: object
            required: [files, bytes, reason]
            properties:
              files: {type: integer}
              bytes: {type: integer, format: int64}
              reason: {type: string}
        skipped-files: {type: integer}
        skipped: {$ref: "#/components/schemas/PathsAndReasons"}
    Expiry:
      type: object
      required: [dry-run, expired-snapshots, removed-refs, freed-bytes]
      properties:
        dry-run: {type: boolean}
        expired-snapshots: {type: integer}
        removed-refs: {type: array, items: {type: string}}
        freed-bytes: {type: integer, format: int64, description: "The bytes that cleanup can now delete, estimated from snapshot summaries."}
    Cleanup:
      type: object
      description: Lists hold at most 1,000 entries.
      required: [dry-run, deleted-files, deleted-bytes, deleted, kept-files, kept]
      properties:
        dry-run: {type: boolean}
        deleted-files: {type: integer}
        deleted-bytes: {type: integer, format: int64}
        deleted: {type: array, items: {type: string}}
        kept-files: {type: integer}
        kept: {$ref: "#/components/schemas/PathsAndReasons"}
        skipped: {type: string, description: Why the table was skipped.}
    Checkpoint:
      type: object
      properties:
        dry-run: {type: boolean}
        flushed-rows: {type: integer, format: int64}
        compaction: {$ref: "#/components/schemas/Compaction"}
        expiry: {$ref: "#/components/schemas/Expiry"}
        cleanup: {$ref: "#/components/schemas/Cleanup"}
