paths:
  /api/v1/join-plans:
    post:
      operationId: create_join_plan
      summary: Find the rows and files of a join's probe side that can match its build side.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [build, probe]
              properties:
                join: {type: string, enum: [inner], default: inner}
                build:
                  oneOf:
                    - $ref: "#/components/schemas/JoinSide"
                    - type: object
                      required: [keys]
                      properties:
                        keys: {type: array, description: Values of the probe's key., items: {nullable: true}}
                    - type: object
                      required: [filters]
                      properties:
                        filters: {type: array, description: Partial filters to merge., items: {type: string, format: byte}}
                probe: {$ref: "#/components/schemas/JoinSide"}
                expires-in: {type: string, default: 1h, description: At most 24h.}
      responses:
        "200": {$ref: "#/components/responses/JoinPlan"}
  /api/v1/join-plans/{id}:
    get:
      operationId: get_join_plan
      summary: A plan that has not expired.
      responses:
        "200": {$ref: "#/components/responses/JoinPlan"}
    delete:
      operationId: delete_join_plan
      summary: End a plan and its table early.
      responses:
        "204": {description: Done.}
  /api/v1/join-plans/{id}/filter:
    get:
      operationId: get_join_filter
      summary: The plan's bloom filter, as one blob.
      parameters:
        - {name: format, in: query, description: Overrides Accept., schema: {type: string, enum: [raw, arrow], default: raw}}
      responses:
        "200":
          description: The blob, or one row with the blob in the binary column filter.
          headers:
            Restcatalog-Filter-Passes-All: {$ref: "#/components/headers/PassesAll"}
          content:
            application/octet-stream: {}
            application/vnd.apache.arrow.stream: {}
  /api/v1/join-plans/{id}/rows:
    get:
      operationId: read_join_rows
      summary: The probe's rows that pass its own filter and the plan's.
      parameters:
        - {name: select, in: query, description: "Columns, with commas between them.", schema: {type: string}}
        - {$ref: "#/components/parameters/rows-format"}
        - {$ref: "#/components/parameters/rows-verbatim"}
      responses:
        "200": {$ref: "#/components/responses/Rows"}
  /api/v1/namespaces/{namespace}/tables/{table}/index:
    post:
      operationId: build_indexes
      summary: Build the key indexes that the table's files lack, and wait.
      responses:
        "200":
          description: What was done.
          content:
            application/json:
              schema:
                type: object
                required: [indexed-files, unreadable-files]
                properties:
                  indexed-files: {type: integer}
                  unreadable-files: {type: integer}
components:
  headers:
    PassesAll:
      description: Present if the filter passes every row. It says why, percent-encoded.
      schema: {type: string}
  responses:
    JoinPlan:
      description: The plan. Its counts of rows and bytes are those of whole files.
      content:
        application/json:
          schema:
            type: object
            required: [id, applied, reason, build-keys, files-before, files-after, table, expires-at-ms]
            properties:
              id: {type: string}
              applied: {type: boolean}
              reason: {type: string, description: Why the plan was not applied.}
              build-keys: {type: integer, description: "Distinct keys; if the plan was declined, those read by then."}
              files-before: {type: integer, description: Files that the probe's own filter keeps.}
              files-after: {type: integer}
              rows-before: {type: integer, format: int64}
              rows-after: {type: integer, format: int64}
              bytes-before: {type: integer, format: int64}
              bytes-after: {type: integer, format: int64}
              build-snapshot-id: {type: integer, nullable: true}
              probe-snapshot-id: {type: integer, nullable: true}
              table: {$ref: "#/components/schemas/TableIdentifier"}
              expires-at-ms: {type: integer, format: int64}
  schemas:
    JoinSide:
      type: object
      required: [table, key]
      properties:
        table: {$ref: "#/components/schemas/TableIdentifier"}
        where: {type: string}
        key: {type: string}
