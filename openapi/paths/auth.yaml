paths:
  /v1/oauth/tokens:
    post:
      operationId: issue_token
      responses:
        "200": {$ref: "#/components/responses/Standard"}
        "400": {$ref: "#/components/responses/Standard"}
        "401": {$ref: "#/components/responses/Standard"}
  /api/v1/whoami:
    get:
      operationId: whoami
      summary: The caller, with its groups and grants.
      responses:
        "200":
          description: The caller.
          content:
            application/json:
              schema:
                type: object
                required: [name, grants]
                properties:
                  name: {type: string}
                  groups: {$ref: "#/components/schemas/Groups"}
                  grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
  /api/v1/accounts:
    get:
      operationId: list_accounts
      summary: Every service account.
      responses:
        "200":
          description: The accounts, without their secrets.
          content:
            application/json:
              schema:
                type: object
                required: [accounts]
                properties:
                  accounts: {type: array, items: {$ref: "#/components/schemas/Account"}}
    post:
      operationId: create_account
      summary: Create a service account.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string}
                groups: {$ref: "#/components/schemas/Groups"}
      responses:
        "200": {$ref: "#/components/responses/AccountWithSecret"}
  /api/v1/accounts/{account}/groups:
    put:
      operationId: set_account_groups
      summary: Replace an account's groups.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                groups: {$ref: "#/components/schemas/Groups"}
      responses:
        "204": {description: Done.}
  /api/v1/accounts/{account}/rotate:
    post:
      operationId: rotate_account
      summary: Give an account a new secret. The old one and its tokens stop working.
      responses:
        "200": {$ref: "#/components/responses/AccountWithSecret"}
  /api/v1/accounts/{account}/revoke:
    post:
      operationId: revoke_account
      summary: Stop an account's secret and tokens from working.
      responses:
        "204": {description: Done.}
  /api/v1/grants:
    get:
      operationId: list_grants
      summary: The grants on what the caller administers.
      responses:
        "200":
          description: The grants.
          content:
            application/json:
              schema:
                type: object
                required: [grants]
                properties:
                  grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
    post:
      operationId: grant
      summary: Set a subject's privilege on the catalog, a namespace or a table.
      requestBody: {$ref: "#/components/requestBodies/Grant"}
      responses:
        "204": {description: Done.}
  /api/v1/grants/revoke:
    post:
      operationId: revoke_grant
      summary: Remove a subject's grant on a resource, whatever its privilege.
      requestBody: {$ref: "#/components/requestBodies/Grant"}
      responses:
        "204": {description: Done.}
  /api/v1/events:
    get:
      operationId: list_events
      summary: The audit log, oldest first, as a feed that can be resumed.
      parameters:
        - {name: after, in: query, description: The value of next in the previous response., schema: {type: integer, format: int64, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
      responses:
        "200":
          description: The events that the caller may see.
          content:
            application/json:
              schema:
                type: object
                required: [events, next, more]
                properties:
                  next: {type: integer, format: int64}
                  more: {type: boolean}
                  events:
                    type: array
                    items:
                      type: object
                      required: [position, time, actor, action]
                      properties:
                        position: {type: integer, format: int64}
                        time: {type: string, format: date-time}
                        actor: {type: string}
                        action: {type: string}
                        namespace: {$ref: "#/components/schemas/Namespace"}
                        name: {type: string}
                        uuid: {type: string}
                        snapshot-id: {type: integer, format: int64}
                        detail: {type: string}
components:
  requestBodies:
    Grant:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Grant"}
  responses:
    AccountWithSecret:
      description: The account. Its secret is shown this once.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Account"}
  schemas:
    Groups:
      type: array
      items: {type: string}
    Account:
      type: object
      required: [name, groups, revoked]
      properties:
        name: {type: string}
        groups: {$ref: "#/components/schemas/Groups"}
        revoked: {type: boolean}
        secret: {type: string}
    Grant:
      type: object
      required: [subject]
      description: With no namespace, the grant is on the whole catalog.
      properties:
        subject: {type: string, description: "account:NAME, user:NAME or group:NAME"}
        privilege: {type: string, enum: [read, write, admin]}
        namespace: {$ref: "#/components/schemas/Namespace"}
        table: {type: string}
