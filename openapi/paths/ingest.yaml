paths:
  /api/v1/namespaces/{namespace}/tables/{table}/rows:
    post:
      operationId: insert_rows
      summary: Append rows, all or none. The body may be compressed with gzip or zstd.
      parameters:
        - {name: Idempotency-Key, in: header, description: "A repeat within 24 hours gets the first response, and inserts nothing.", schema: {type: string}}
        - {name: create, in: query, description: "Create a missing namespace and table, inferring the schema.", schema: {type: boolean, default: false}}
        - {name: evolve, in: query, description: Add the columns that the table lacks., schema: {type: boolean, default: false}}
        - {name: sort, in: query, description: "A new table's sort order; 409 if an existing table's differs.", schema: {type: string}, example: "user_id, day(ts) DESC"}
        - {name: partition, in: query, description: "A new table's partitioning; 409 if an existing table's differs.", schema: {type: string}, example: "day(ts), bucket(16, id)"}
        - {name: format-version, in: query, description: "A new table's format version; 409 if an existing table's differs.", schema: {type: integer, minimum: 1, maximum: 3}}
        - {name: types, in: query, description: "Types for new columns, in place of inference.", schema: {type: string}, example: "zip:string,amount:decimal(9,2)"}
        - {name: format, in: query, description: Overrides Content-Type., schema: {type: string, enum: [csv, tsv, ndjson, jsonl, json, parquet, arrow]}}
        - {name: encoding, in: query, description: The encoding of text that has no byte-order mark., schema: {type: string, default: utf-8}}
        - {name: "null", in: query, description: "The CSV text for null, in place of an empty cell.", schema: {type: string}}
        - {name: delimiter, in: query, description: "The CSV delimiter, if the file does not show it.", schema: {type: string, enum: [comma, semicolon, tab, pipe, colon, space]}}
        - {name: skip, in: query, description: The number of lines above the CSV header., schema: {type: integer, minimum: 0}}
        - {name: header, in: query, description: "With false, CSV cells fill the columns in order.", schema: {type: boolean, default: true}}
        - {name: header-rows, in: query, description: "The rows that the CSV header takes; those after the first are dropped.", schema: {type: integer, minimum: 1, maximum: 20}}
        - {name: footer-rows, in: query, description: The number of lines to drop from the end of a CSV., schema: {type: integer, minimum: 0}}
        - {name: decimal, in: query, description: The decimal mark of CSV numbers., schema: {type: string, enum: [point, comma]}}
        - {name: date-order, in: query, description: How to read dates such as 01/02/2024., schema: {type: string, enum: [dmy, mdy, ymd]}}
        - {name: epoch, in: query, description: The unit of timestamps that are written as numbers., schema: {type: string, enum: [s, ms, us, ns]}}
      requestBody:
        required: true
        content:
          text/csv: {schema: {type: string}}
          application/x-ndjson: {schema: {type: string}}
          application/json: {schema: {type: array, items: {type: object}}}
          application/vnd.apache.parquet: {schema: {type: string, format: binary}}
          application/vnd.apache.arrow.stream: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: The rows are durable.
          content:
            application/json:
              schema:
                type: object
                required: [rows, inlined]
                properties:
                  rows: {type: integer, format: int64}
                  inlined: {type: boolean, description: The rows wait in the database for a flush.}
  /api/v1/namespaces/{namespace}/tables/{table}/flush:
    post:
      operationId: flush_table
      summary: Write the table's inlined rows to sorted files, one for each partition.
      parameters:
        - {name: dry-run, in: query, description: Only count the rows., schema: {type: boolean, default: false}}
        - {name: wait, in: query, description: "With false, respond immediately with a job to poll.", schema: {type: boolean, default: true}}
      responses:
        "200":
          description: What was written.
          content:
            application/json:
              schema:
                type: object
                required: [rows]
                properties:
                  rows: {type: integer, format: int64}
                  files: {type: integer}
                  bytes: {type: integer, format: int64}
                  snapshot-id: {type: integer, format: int64}
                  dry-run: {type: boolean}
        "202": {$ref: "#/components/responses/Job"}
  /api/v1/namespaces/{namespace}/tables/{table}/inlined-rows:
    get:
      operationId: export_inlined_rows
      summary: Read only the inlined rows, without opening any snapshot. The header Restcatalog-Last-Batch numbers the newest batch.
      parameters:
        - $ref: "#/components/parameters/rows-format"
        - $ref: "#/components/parameters/rows-verbatim"
      responses:
        "200": {$ref: "#/components/responses/Rows"}
    delete:
      operationId: discard_inlined_rows
      summary: Delete inlined rows that have been exported because they cannot be flushed.
      parameters:
        - {name: Idempotency-Key, in: header, schema: {type: string}}
        - {name: last-batch, in: query, required: true, description: The export's Restcatalog-Last-Batch. Later rows stay., schema: {type: integer, format: int64}}
        - {name: dry-run, in: query, description: Only count the rows., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The rows that were deleted.
          content:
            application/json:
              schema:
                type: object
                required: [rows, dry-run]
                properties:
                  rows: {type: integer, format: int64}
                  dry-run: {type: boolean}
