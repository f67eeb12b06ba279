paths:
  /v1/config:
    get:
      operationId: get_config
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces:
    get:
      operationId: list_namespaces
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    post:
      operationId: create_namespace
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}:
    get:
      operationId: load_namespace
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    head:
      operationId: namespace_exists
      responses:
        "204": {$ref: "#/components/responses/Standard"}
    delete:
      operationId: drop_namespace
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/properties:
    post:
      operationId: update_namespace
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables:
    get:
      operationId: list_tables
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    post:
      operationId: create_table
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/register:
    post:
      operationId: register_table
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables/{table}:
    get:
      operationId: load_table
      responses:
        "200": {$ref: "#/components/responses/Standard"}
        "304": {$ref: "#/components/responses/Standard"}
    head:
      operationId: table_exists
      responses:
        "204": {$ref: "#/components/responses/Standard"}
    post:
      operationId: commit_table
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    delete:
      operationId: drop_table
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables/{table}/unregister:
    post:
      operationId: unregister_table
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/tables/{table}/metrics:
    post:
      operationId: report_metrics
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/tables/rename:
    post:
      operationId: rename_table
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/transactions/commit:
    post:
      operationId: commit_transaction
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/views:
    get:
      operationId: list_views
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    post:
      operationId: create_view
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/register-view:
    post:
      operationId: register_view
      responses:
        "200": {$ref: "#/components/responses/Standard"}
  /v1/namespaces/{namespace}/views/{view}:
    get:
      operationId: load_view
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    head:
      operationId: view_exists
      responses:
        "204": {$ref: "#/components/responses/Standard"}
    post:
      operationId: commit_view
      responses:
        "200": {$ref: "#/components/responses/Standard"}
    delete:
      operationId: drop_view
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /v1/views/rename:
    post:
      operationId: rename_view
      responses:
        "204": {$ref: "#/components/responses/Standard"}
  /api/v1/namespaces/{namespace}/tables/{table}/properties:
    patch:
      operationId: patch_properties
      summary: Set table properties, and remove those whose value is null.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Each value is a string, a number, a boolean or null.
              additionalProperties: true
      responses:
        "200":
          description: All of the table's properties.
          content:
            application/json:
              schema:
                type: object
                required: [properties]
                properties:
                  properties: {type: object, additionalProperties: {type: string}}
  /api/v1/dropped-tables:
    get:
      operationId: list_dropped_tables
      summary: The dropped tables that can still be restored.
      parameters:
        - {name: namespace, in: query, description: Only those dropped from this namespace or below it., schema: {type: string}}
        - {name: pageToken, in: query, description: Empty for the first page. Without it the response holds every table., schema: {type: string}}
        - {name: pageSize, in: query, schema: {type: integer, minimum: 1}}
      responses:
        "200":
          description: The tables, by UUID.
          content:
            application/json:
              schema:
                type: object
                required: [tables, next-page-token]
                properties:
                  next-page-token: {type: string, nullable: true}
                  tables:
                    type: array
                    items:
                      type: object
                      required: [identifier, table-uuid, metadata-location, dropped-at-ms, restorable-until-ms]
                      properties:
                        identifier: {$ref: "#/components/schemas/TableIdentifier"}
                        table-uuid: {type: string}
                        metadata-location: {type: string}
                        dropped-at-ms: {type: integer, format: int64}
                        restorable-until-ms: {type: integer, format: int64}
  /api/v1/dropped-tables/{id}/restore:
    post:
      operationId: restore_table
      summary: Restore the dropped table with this UUID.
      requestBody:
        description: Another name or namespace for it.
        content:
          application/json:
            schema:
              type: object
              properties:
                namespace: {type: array, items: {type: string}}
                name: {type: string}
      responses:
        "200":
          description: The restored table.
          content:
            application/json:
              schema:
                type: object
                required: [identifier, table-uuid, metadata-location]
                properties:
                  identifier: {$ref: "#/components/schemas/TableIdentifier"}
                  table-uuid: {type: string}
                  metadata-location: {type: string}
