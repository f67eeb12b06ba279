paths:
  /v1/namespaces/{namespace}/tables/{table}/plan:
    post:
      operationId: plan_scan
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables/{table}/plan/{plan-id}:
    get:
      operationId: fetch_plan
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    delete:
      operationId: cancel_plan
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables/{table}/tasks:
    post:
      operationId: fetch_tasks
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /api/v1/namespaces/{namespace}/tables/{table}/explain:
    get:
      operationId: explain
      summary: What a filter keeps and skips at each level, and by which rule. It does not flush.
      parameters:
        - {name: where, in: query, schema: {type: string}}
        - {name: snapshot-id, in: query, schema: {type: integer, format: int64}}
        - {name: ref, in: query, schema: {type: string}}
        - {name: as-of, in: query, description: "A time, or milliseconds since 1970.", schema: {type: string}}
        - {name: row-groups, in: query, description: "Read the footers of up to 1,000 kept files.", schema: {type: boolean, default: true}}
        - {name: paths, in: query, description: List the kept files., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The counts.
          content:
            application/json:
              schema:
                type: object
                required: [snapshot-id, manifests, files, rows, bytes, delete-files, inlined-rows]
                properties:
                  snapshot-id: {type: integer, format: int64, nullable: true}
                  manifests: {$ref: "#/components/schemas/Pruned"}
                  files: {$ref: "#/components/schemas/Pruned"}
                  rows: {$ref: "#/components/schemas/Pruned"}
                  bytes: {$ref: "#/components/schemas/Pruned"}
                  delete-files: {type: integer, description: Those that apply to the kept files.}
                  inlined-rows: {type: integer, description: "Rows that are in no file yet, and so in no count."}
                  row-groups:
                    description: Within the kept files whose footers were read.
                    allOf:
                      - {$ref: "#/components/schemas/Pruned"}
                      - type: object
                        required: [files-inspected, rows, bytes]
                        properties:
                          files-inspected: {type: integer}
                          files-unreadable: {type: integer}
                          problem: {type: string, description: The error of the first unreadable file.}
                          rows: {$ref: "#/components/schemas/Pruned"}
                          bytes: {$ref: "#/components/schemas/Pruned"}
                  kept-paths: {type: array, items: {type: string}}
  /api/v1/namespaces/{namespace}/tables/{table}/files:
    get:
      operationId: list_files
      summary: The live data files with their bounds, streamed. It does not flush.
      parameters:
        - {name: columns, in: query, description: "The columns whose bounds are returned, joined by commas. Empty means none; the default is all.", schema: {type: string}}
        - {name: where, in: query, description: List only the files that this filter keeps., schema: {type: string}}
        - {name: snapshot-id, in: query, schema: {type: integer, format: int64}}
        - {name: ref, in: query, schema: {type: string}}
        - {name: as-of, in: query, description: "A time, or milliseconds since 1970.", schema: {type: string}}
        - {name: row-groups, in: query, description: Add the ranges in each Parquet footer., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The files.
          content:
            application/json:
              schema:
                type: object
                required: [snapshot-id, files]
                properties:
                  snapshot-id: {type: integer, format: int64, nullable: true}
                  files:
                    type: array
                    items:
                      type: object
                      required: [path, rows, bytes, spec-id, partition, sort-order-id, bounds]
                      properties:
                        path: {type: string}
                        rows: {type: integer}
                        bytes: {type: integer}
                        spec-id: {type: integer}
                        partition: {type: object, description: Values by partition field name.}
                        sort-order-id: {type: integer, nullable: true}
                        bounds: {$ref: "#/components/schemas/Bounds"}
                        row-groups:
                          type: array
                          items:
                            type: object
                            required: [rows, bytes, bounds]
                            properties:
                              rows: {type: integer}
                              bytes: {type: integer}
                              bounds: {$ref: "#/components/schemas/Bounds"}
                        problem: {type: string, description: Why the footer could not be read.}
components:
  schemas:
    Pruned:
      type: object
      required: [total, kept, skipped, skipped-by]
      properties:
        total: {type: integer}
        kept: {type: integer}
        skipped: {type: integer}
        skipped-by: {type: object, description: By rule., additionalProperties: {type: integer}}
    Bounds:
      type: object
      description: By column, in Iceberg's JSON single-value form. A column with no bounds is omitted, and one missing bound is null.
      additionalProperties:
        type: object
        required: [lower, upper]
        properties:
          lower: {nullable: true}
          upper: {nullable: true}
    Advice:
      type: object
      required: [filtered-columns, suggestions]
      properties:
        filtered-columns:
          type: array
          description: Over the last four weeks, the most filtered first.
          items:
            type: object
            required: [column, scans, equality-scans, files-kept, files-skipped]
            properties:
              column: {type: string}
              scans: {type: integer}
              equality-scans: {type: integer}
              files-kept: {type: integer}
              files-skipped: {type: integer}
        suggestions:
          type: array
          items:
            type: object
            required: [kind, column, reason]
            properties:
              kind: {type: string, enum: [sort-order, key-index, compact]}
              column: {type: string}
              value: {type: string, description: "An order's text, or a value for restcatalog.index.columns."}
              reason: {type: string}
