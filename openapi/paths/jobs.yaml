paths:
  /api/v1/jobs:
    get:
      operationId: list_jobs
      summary: The jobs that the caller may see, newest first. History is kept for seven days.
      parameters:
        - {name: namespace, in: query, description: "Jobs in this namespace and below it; levels joined by %1F.", schema: {type: string}}
        - {name: table, in: query, description: "With namespace, the jobs of one table.", schema: {type: string}}
        - {name: kind, in: query, schema: {type: string}}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/JobState"}}
        - {name: parent-id, in: query, description: The parts of one job., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: page-token, in: query, schema: {type: string}}
      responses:
        "200":
          description: One page of jobs.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
                  next-page-token: {type: string}
  /api/v1/jobs/{id}:
    get:
      operationId: get_job
      summary: One job, with its progress or its result.
      responses:
        "200": {$ref: "#/components/responses/Job"}
    delete:
      operationId: delete_job
      summary: The same as cancel.
      responses:
        "200": {$ref: "#/components/responses/Job"}
  /api/v1/jobs/{id}/cancel:
    post:
      operationId: cancel_job
      summary: End a queued job, or ask a running one to stop. What it has committed stays.
      responses:
        "200": {$ref: "#/components/responses/Job"}
components:
  responses:
    Job:
      description: The job.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Job"}
  schemas:
    JobState: {type: string, enum: [queued, running, succeeded, failed, cancelled]}
    Job:
      type: object
      required: [id, kind, state, attempt, created-at-ms]
      properties:
        id: {type: string}
        kind: {type: string}
        state: {$ref: "#/components/schemas/JobState"}
        parent-id: {type: string, description: The job that this one is a part of.}
        table:
          description: The name is empty for a job on a namespace.
          allOf: [{$ref: "#/components/schemas/TableIdentifier"}]
        table-uuid: {type: string}
        progress:
          type: object
          required: [done, total]
          properties:
            done: {type: integer, format: int64}
            total: {type: integer, format: int64}
            unit: {type: string}
            message: {type: string}
        result: {description: What the call would have returned with wait=true., nullable: true}
        error: {type: string, description: Why the latest attempt did not succeed.}
        attempt: {type: integer}
        cancel-requested: {type: boolean}
        server: {type: string, description: The host and process of the latest attempt.}
        created-at-ms: {type: integer, format: int64}
        started-at-ms: {type: integer, format: int64}
        finished-at-ms: {type: integer, format: int64}
