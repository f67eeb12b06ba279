paths:
  /healthz:
    get:
      operationId: health
      summary: Answers while the process runs.
      responses:
        "200": {description: The process runs.}
  /readyz:
    get:
      operationId: readiness
      summary: Answers 200 while the database, the warehouse, the temporary directory and memory are available.
      responses:
        "200": {description: The server can take requests.}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics. Per-table series go only to callers who can read the whole catalog.
      responses:
        "200": {description: The Prometheus text format.}
  /openapi.json:
    get:
      operationId: openapi
      summary: This description.
      responses:
        "200": {description: An OpenAPI document.}
