# Generated from controller/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inboxes.fixpoint.dev
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: fixpoint.dev
  scope: Namespaced
  names:
    kind: Inbox
    listKind: InboxList
    plural: inboxes
    singular: inbox
    shortNames:
    - fxinbox
    categories:
    - fixpoint
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    selectableFields:
    - jsonPath: .spec.template.name
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Dead letters
      type: integer
      jsonPath: .status.deadLetters
    - name: Last tick
      type: string
      jsonPath: .status.lastTick
    - name: Next tick
      type: string
      jsonPath: .status.nextTick
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: Turns requests, webhooks, queue messages, outbox rows or ticks into one Operation per key.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Turns requests, webhooks, queue messages, outbox rows or ticks into one Operation per key.
            type: object
            required:
            - source
            properties:
              source:
                description: Where messages come from.
                type: object
                properties:
                  http:
                    description: '`POST /inbox/<namespace>/<name>` on the operator''s inbox address.'
                    type: object
                    required:
                    - scheme
                    - secret
                    properties:
                      scheme:
                        description: How a request proves who sent it, and where its key is.
                        type: string
                        enum:
                        - Bearer
                        - Basic
                        - Token
                        - Hmac
                        - GitHub
                        - GitLab
                        - Shopify
                        - Slack
                        - StandardWebhooks
                        - Stripe
                      secret:
                        description: The token, password or signing secret; use `${secret(...)}`.
                        type: string
                      previousSecret:
                        description: A second secret to accept while senders move to the new one.
                        type: string
                      wait:
                        description: '`Bearer` only: how long a request waits for its Operation to end, at most
                          2m. Default: 5s.'
                        type: string
                        pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                        maxLength: 32
                      tolerance:
                        description: 'For a scheme that signs a time: how far that may be from now. Default: 5m.'
                        type: string
                        pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                        maxLength: 32
                      username:
                        description: '`Basic` only: the user name that goes with `secret`.'
                        type: string
                      header:
                        description: '`Token` and `Hmac` only: the header that holds the token, or one or more signatures.'
                        type: string
                        pattern: ^[-A-Za-z0-9_.]+$
                        maxLength: 255
                      prefix:
                        description: '`Token` and `Hmac` only: what stands before the token or each signature, such
                          as `sha256=`.'
                        type: string
                        pattern: ^[ -~]*$
                        maxLength: 255
                      idHeader:
                        description: '`Basic`, `Token` and `Hmac` only: the header with the sender''s id for a message,
                          which its retries share.'
                        type: string
                        pattern: ^[-A-Za-z0-9_.]+$
                        maxLength: 255
                      algorithm:
                        description: '`Hmac` only: the hash function. Default: SHA256.'
                        type: string
                        enum:
                        - SHA1
                        - SHA256
                        - SHA384
                        - SHA512
                      encoding:
                        description: '`Hmac` only: how a signature is written. Default: Hex.'
                        type: string
                        enum:
                        - Hex
                        - Base64
                        - Base64Url
                      secretEncoding:
                        description: '`Hmac` only: how the key is written in `secret`. Default: Text.'
                        type: string
                        enum:
                        - Text
                        - Base64
                        - Hex
                      signedText:
                        description: '`Hmac` only: what the sender signs, such as `v0:${timestamp}:${body}`. It
                          may also hold `${headers["name"]}`, but no other expression. Default: ${body}.'
                        type: string
                        maxLength: 4096
                      timestampHeader:
                        description: '`Hmac` only: the header that holds the signed time, in Unix seconds or milliseconds
                          or RFC 3339.'
                        type: string
                        pattern: ^[-A-Za-z0-9_.]+$
                        maxLength: 255
                      timestampPrefix:
                        description: '`Hmac` only: what stands before the signed time if that is in `header` too,
                          such as `t=`.'
                        type: string
                        pattern: ^[ -~]*$
                        maxLength: 255
                    x-kubernetes-validations:
                    - rule: '(has(self.timestampHeader) ? 1 : 0) + (has(self.timestampPrefix) ? 1 : 0) <= 1'
                      message: set at most one of timestampHeader, timestampPrefix
                  queue:
                    description: A queue or topic that already exists.
                    type: object
                    required:
                    - connection
                    - name
                    properties:
                      connection:
                        description: An `amqp`, `kafka` or `sqs` Connection.
                        type: string
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        maxLength: 253
                      name:
                        description: The queue or topic. An SQS queue may be given by its URL.
                        type: string
                        minLength: 1
                        maxLength: 1024
                      group:
                        description: 'Kafka only: the consumer group. Default: `fixpoint.<namespace>.<inbox>`.'
                        type: string
                        minLength: 1
                        maxLength: 255
                  outbox:
                    description: A table that an application adds rows to, in its own transactions.
                    type: object
                    required:
                    - connection
                    - table
                    - doneColumn
                    properties:
                      connection:
                        description: An `sql` Connection.
                        type: string
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        maxLength: 253
                      table:
                        description: The table, or `schema.table`.
                        type: string
                        minLength: 1
                        maxLength: 255
                      idColumn:
                        description: 'A column whose values are unique and never used again. Default: id.'
                        type: string
                        minLength: 1
                        maxLength: 255
                      doneColumn:
                        description: A timestamp that is NULL in new rows, or a boolean that is false. It is set
                          once the row is stored.
                        type: string
                        minLength: 1
                        maxLength: 255
                      jsonColumns:
                        description: Text columns to read as JSON. PostgreSQL's `json` and `jsonb` columns need
                          no mention.
                        type: array
                        items:
                          type: string
                        x-kubernetes-list-type: atomic
                      interval:
                        description: 'How long to wait after finding no rows. Default: 1s.'
                        type: string
                        pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                        maxLength: 32
                  schedule:
                    description: A message for each tick of a cron line. `message.time` is the tick's time, in `timeZone`.
                    type: object
                    required:
                    - cron
                    properties:
                      cron:
                        description: Five fields, such as `30 2 * * MON-FRI`, or `@hourly`, `@daily`, `@weekly`,
                          `@monthly` or `@yearly`.
                        type: string
                        maxLength: 1024
                      timeZone:
                        description: 'The zone that `cron` is read in, such as `Europe/Berlin`. Default: UTC.'
                        type: string
                        maxLength: 255
                      catchUp:
                        description: 'Which of the ticks that were missed run: all of them in order, or only the
                          last. Default: All.'
                        type: string
                        enum:
                        - All
                        - Latest
                x-kubernetes-validations:
                - rule: '(has(self.http) ? 1 : 0) + (has(self.queue) ? 1 : 0) + (has(self.outbox) ? 1 : 0) + (has(self.schedule)
                    ? 1 : 0) == 1'
                  message: set exactly one of http, queue, outbox, schedule
              key:
                description: 'What makes two messages the same, such as `${message.body.order}`. Default: the source''s
                  own id.'
                type: string
                minLength: 1
                maxLength: 4096
              when:
                description: Acknowledge and drop a message unless this is true.
                x-kubernetes-preserve-unknown-fields: true
              orderKey:
                description: 'Messages with the same value run one after another, such as `${message.body.account}`.
                  Default: a Kafka record''s key or else its partition, an SQS FIFO group, or the whole outbox,
                  schedule or AMQP queue. HTTP has none.'
                type: string
                minLength: 1
                maxLength: 4096
              ordered:
                description: 'False lets all messages run side by side. Default: true.'
                type: boolean
              version:
                description: A number or time, such as `${message.body.created}`. A message is skipped if a higher
                  one has succeeded for its `orderKey`.
                type: string
                minLength: 1
                maxLength: 4096
              inputs:
                description: 'The Operation''s inputs, taken from `message`: a map, or an expression that yields
                  one. Nothing else of a message is stored or compared.'
                x-kubernetes-preserve-unknown-fields: true
              steps:
                description: The steps of each Operation. They see `inputs`, not `message`.
                type: array
                minItems: 1
                maxItems: 200
                items:
                  description: One step. Steps run in list order.
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: The step's identity, and its name in `steps.<name>` or `steps["<name>"]`. To
                        change it, set `renamedFrom`.
                      type: string
                      pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                      maxLength: 63
                    renamedFrom:
                      description: The step's earlier name. Its whole record is carried over.
                      type: string
                      pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                      maxLength: 63
                    when:
                      description: Skip the step unless this is true. Skipping deletes nothing.
                      x-kubernetes-preserve-unknown-fields: true
                    forEach:
                      description: Repeat the step for each `item`. Its outputs become a map by key.
                      type: object
                      required:
                      - items
                      - key
                      properties:
                        items:
                          description: A list, or an expression that yields one.
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: What identifies an item, such as `${item.name}`. Reordering the list repeats
                            nothing.
                          type: string
                        serial:
                          description: 'Run one item at a time, in list order, and stop at the first that does not
                            finish. Default: false.'
                          type: boolean
                    ensure:
                      description: 'Keep this true: observe, compare, and act only on the difference.'
                      type: object
                      properties:
                        http:
                          description: A REST resource.
                          type: object
                          required:
                          - connection
                          - path
                          properties:
                            connection:
                              description: The name of an `http` Connection.
                              type: string
                            path:
                              description: Where to read it. If the target chooses the id, write `${id}` in its
                                place.
                              type: string
                            query:
                              description: Query parameters that go with `path`. Like `path` they name the resource,
                                `api-version` aside.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              description: Headers for each of this step's calls, on top of the Connection's.
                              type: object
                              additionalProperties:
                                type: string
                            desired:
                              description: The fields to keep true. Fields that are not named here are not compared.
                              x-kubernetes-preserve-unknown-fields: true
                            encoding:
                              description: 'How bodies are sent. With `Form`, a number or boolean also matches its
                                text. With `Text`, `desired` is the body as it is, and with `Base64` its bytes.
                                Default: `Text` for a string under a `Content-Type` that is not JSON, else `JSON`.'
                              type: string
                              enum:
                              - JSON
                              - Form
                              - Text
                              - Base64
                            observe:
                              description: How the resource is read, if not by a plain GET. Its path, query and
                                body help to name the resource.
                              type: object
                              properties:
                                json:
                                  description: A JSON body.
                                  x-kubernetes-preserve-unknown-fields: true
                                form:
                                  description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                                  x-kubernetes-preserve-unknown-fields: true
                                text:
                                  description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in
                                    `headers` says otherwise.
                                  type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: POST if there is a body, else GET.'
                                  type: string
                                  enum:
                                  - GET
                                  - POST
                                query:
                                  description: Query parameters. A list repeats its parameter, and a null is left
                                    out.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: More headers.
                                  type: object
                                  additionalProperties:
                                    type: string
                                next:
                                  description: 'The next page: an expression that yields its URL, or a map of what
                                    changes in the query, the body or the GraphQL variables, and null after the
                                    last. Default: the `Link` header.'
                                  x-kubernetes-preserve-unknown-fields: true
                                path:
                                  description: 'Default: the resource''s `path` and `query`.'
                                  type: string
                              x-kubernetes-validations:
                              - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) <= 1'
                                message: set at most one of json, form, text, graphql
                            create:
                              description: The call that creates the resource.
                              type: object
                              properties:
                                base64:
                                  description: A body of bytes, written in base64.
                                  type: string
                                multipart:
                                  description: A `multipart/form-data` body.
                                  type: array
                                  minItems: 1
                                  items:
                                    description: One field or file of a multipart body.
                                    type: object
                                    required:
                                    - name
                                    properties:
                                      name:
                                        description: The field's name.
                                        type: string
                                      filename:
                                        description: Makes it a file.
                                        type: string
                                      contentType:
                                        description: 'Default: none for `text`, `application/json` for `json`, `application/octet-stream`
                                          for `base64`.'
                                        type: string
                                      text:
                                        description: Its content as text.
                                        type: string
                                      json:
                                        description: Its content as JSON.
                                        x-kubernetes-preserve-unknown-fields: true
                                      base64:
                                        description: Its content as bytes, written in base64.
                                        type: string
                                  x-kubernetes-list-type: atomic
                                expect:
                                  description: Further statuses that mean done, such as 202, or 409 for "already
                                    exists".
                                  type: array
                                  items:
                                    type: integer
                                    minimum: 200
                                    maximum: 599
                                  x-kubernetes-list-type: atomic
                                failedWhen:
                                  description: True for an answer that means nothing was done and nothing will be,
                                    such as `${!result.ok}`.
                                  type: string
                                retryWhen:
                                  description: True for an answer that means nothing was done yet, so that the call
                                    is safe to send again.
                                  type: string
                                query:
                                  description: Query parameters.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: Headers, on top of the resource's.
                                  type: object
                                  additionalProperties:
                                    type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: PUT to create and update, DELETE to delete, POST for `graphql`.'
                                  type: string
                                  enum:
                                  - POST
                                  - PUT
                                  - PATCH
                                  - DELETE
                                path:
                                  description: 'Default: the resource''s `path` and `query`.'
                                  type: string
                                body:
                                  description: 'Default: all of `desired` to create and update, nothing to delete.
                                    So too for `graphql.variables`.'
                                  x-kubernetes-preserve-unknown-fields: true
                                extra:
                                  description: 'Fields to lay over the body or the variables of this call only,
                                    such as `id: ${id}`.'
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                poll:
                                  description: Wait for work that the target finishes later. The last answer becomes
                                    the step's `result`.
                                  type: object
                                  required:
                                  - doneWhen
                                  properties:
                                    path:
                                      description: 'What to GET, from the first answer: `/exports/${result.id}`,
                                        or an expression that yields a URL on the Connection''s origin. Default:
                                        the `Location` header.'
                                      type: string
                                    doneWhen:
                                      description: True when the work has succeeded, such as `${result.state ==
                                        "done"}`.
                                      type: string
                                    failedWhen:
                                      description: True when the work has failed.
                                      type: string
                                    timeout:
                                      description: 'How long to wait before the step is InDoubt. Default: 1h.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                    interval:
                                      description: 'The time between two looks. Default: 2s.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                id:
                                  description: 'The resource''s id, from the answer. Default: on create `${result.id}`,
                                    or else the end of the `Location` header; an update keeps the id.'
                                  type: string
                                secretOutputs:
                                  description: Sensitive values from the answer, stored in a Secret before the step
                                    is recorded as done.
                                  type: object
                                  required:
                                  - name
                                  - data
                                  properties:
                                    name:
                                      description: Name of the Secret. The operator creates it, and never changes
                                        a Secret that it did not make.
                                      type: string
                                    data:
                                      description: Secret keys and their values, such as `${result.token}`.
                                      type: object
                                      minProperties: 1
                                      x-kubernetes-preserve-unknown-fields: true
                                guard:
                                  description: As in `once.http`, for a create that is not a PUT to the resource's
                                    own name.
                                  type: string
                                  enum:
                                  - Key
                                  - Lookup
                                  - Method
                                  - None
                              x-kubernetes-validations:
                              - rule: '(has(self.graphql) ? 1 : 0) + (has(self.base64) ? 1 : 0) + (has(self.multipart)
                                  ? 1 : 0) <= 1'
                                message: set at most one of body, graphql, base64, multipart
                            update:
                              description: The call that updates the resource. `result` in what it sends is the
                                resource, read just before.
                              type: object
                              properties:
                                base64:
                                  description: A body of bytes, written in base64.
                                  type: string
                                multipart:
                                  description: A `multipart/form-data` body.
                                  type: array
                                  minItems: 1
                                  items:
                                    description: One field or file of a multipart body.
                                    type: object
                                    required:
                                    - name
                                    properties:
                                      name:
                                        description: The field's name.
                                        type: string
                                      filename:
                                        description: Makes it a file.
                                        type: string
                                      contentType:
                                        description: 'Default: none for `text`, `application/json` for `json`, `application/octet-stream`
                                          for `base64`.'
                                        type: string
                                      text:
                                        description: Its content as text.
                                        type: string
                                      json:
                                        description: Its content as JSON.
                                        x-kubernetes-preserve-unknown-fields: true
                                      base64:
                                        description: Its content as bytes, written in base64.
                                        type: string
                                  x-kubernetes-list-type: atomic
                                expect:
                                  description: Further statuses that mean done, such as 202, or 409 for "already
                                    exists".
                                  type: array
                                  items:
                                    type: integer
                                    minimum: 200
                                    maximum: 599
                                  x-kubernetes-list-type: atomic
                                failedWhen:
                                  description: True for an answer that means nothing was done and nothing will be,
                                    such as `${!result.ok}`.
                                  type: string
                                retryWhen:
                                  description: True for an answer that means nothing was done yet, so that the call
                                    is safe to send again.
                                  type: string
                                query:
                                  description: Query parameters.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: Headers, on top of the resource's.
                                  type: object
                                  additionalProperties:
                                    type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: PUT to create and update, DELETE to delete, POST for `graphql`.'
                                  type: string
                                  enum:
                                  - POST
                                  - PUT
                                  - PATCH
                                  - DELETE
                                path:
                                  description: 'Default: the resource''s `path` and `query`.'
                                  type: string
                                body:
                                  description: 'Default: all of `desired` to create and update, nothing to delete.
                                    So too for `graphql.variables`.'
                                  x-kubernetes-preserve-unknown-fields: true
                                extra:
                                  description: 'Fields to lay over the body or the variables of this call only,
                                    such as `id: ${id}`.'
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                poll:
                                  description: Wait for work that the target finishes later. The last answer becomes
                                    the step's `result`.
                                  type: object
                                  required:
                                  - doneWhen
                                  properties:
                                    path:
                                      description: 'What to GET, from the first answer: `/exports/${result.id}`,
                                        or an expression that yields a URL on the Connection''s origin. Default:
                                        the `Location` header.'
                                      type: string
                                    doneWhen:
                                      description: True when the work has succeeded, such as `${result.state ==
                                        "done"}`.
                                      type: string
                                    failedWhen:
                                      description: True when the work has failed.
                                      type: string
                                    timeout:
                                      description: 'How long to wait before the step is InDoubt. Default: 1h.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                    interval:
                                      description: 'The time between two looks. Default: 2s.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                id:
                                  description: 'The resource''s id, from the answer. Default: on create `${result.id}`,
                                    or else the end of the `Location` header; an update keeps the id.'
                                  type: string
                                merge:
                                  description: True sends the resource as it is read, with `desired` laid over it.
                                    False sends `desired` alone. So does the default, but it stalls before a PUT
                                    that would drop fields of a resource that was adopted.
                                  type: boolean
                                ifMatch:
                                  description: 'Send the strong ETag of the read as `If-Match`. Set it to false
                                    for a target that refuses that. Default: true.'
                                  type: boolean
                                members:
                                  description: Lists that the target changes through separate calls. Other calls
                                    leave them out of `desired`.
                                  type: array
                                  items:
                                    description: A list in `desired` that changes through calls of its own. Its
                                      order does not matter.
                                    type: object
                                    required:
                                    - add
                                    - remove
                                    properties:
                                      field:
                                        description: 'The list''s dotted path, such as `users`. Default: `desired`
                                          itself is the list.'
                                        type: string
                                      add:
                                        description: Adds what is declared and missing. `member` is as it is declared.
                                        type: object
                                        required:
                                        - path
                                        properties:
                                          expect:
                                            description: Further statuses that mean done, such as 202, or 409 for
                                              "already exists".
                                            type: array
                                            items:
                                              type: integer
                                              minimum: 200
                                              maximum: 599
                                            x-kubernetes-list-type: atomic
                                          failedWhen:
                                            description: True for an answer that means nothing was done and nothing
                                              will be, such as `${!result.ok}`.
                                            type: string
                                          retryWhen:
                                            description: True for an answer that means nothing was done yet, so
                                              that the call is safe to send again.
                                            type: string
                                          query:
                                            description: Query parameters.
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          headers:
                                            description: Headers, on top of the resource's.
                                            type: object
                                            additionalProperties:
                                              type: string
                                          graphql:
                                            description: A GraphQL request, sent by POST. An answer with `errors`
                                              never counts as done, or as absent.
                                            type: object
                                            required:
                                            - query
                                            properties:
                                              query:
                                                description: 'The query or mutation. It is sent as written: values
                                                  go in `variables`.'
                                                type: string
                                                minLength: 1
                                              variables:
                                                description: A map with a value for each `$name`.
                                                x-kubernetes-preserve-unknown-fields: true
                                          method:
                                            description: 'Default: POST to add, DELETE to remove.'
                                            type: string
                                            enum:
                                            - POST
                                            - PUT
                                            - PATCH
                                            - DELETE
                                          path:
                                            description: Appended to the Connection's URL.
                                            type: string
                                          body:
                                            description: 'Default: none.'
                                            x-kubernetes-preserve-unknown-fields: true
                                      remove:
                                        description: Removes what is there and not declared. `member` is as the
                                          target shows it.
                                        type: object
                                        required:
                                        - path
                                        properties:
                                          expect:
                                            description: Further statuses that mean done, such as 202, or 409 for
                                              "already exists".
                                            type: array
                                            items:
                                              type: integer
                                              minimum: 200
                                              maximum: 599
                                            x-kubernetes-list-type: atomic
                                          failedWhen:
                                            description: True for an answer that means nothing was done and nothing
                                              will be, such as `${!result.ok}`.
                                            type: string
                                          retryWhen:
                                            description: True for an answer that means nothing was done yet, so
                                              that the call is safe to send again.
                                            type: string
                                          query:
                                            description: Query parameters.
                                            type: object
                                            x-kubernetes-preserve-unknown-fields: true
                                          headers:
                                            description: Headers, on top of the resource's.
                                            type: object
                                            additionalProperties:
                                              type: string
                                          graphql:
                                            description: A GraphQL request, sent by POST. An answer with `errors`
                                              never counts as done, or as absent.
                                            type: object
                                            required:
                                            - query
                                            properties:
                                              query:
                                                description: 'The query or mutation. It is sent as written: values
                                                  go in `variables`.'
                                                type: string
                                                minLength: 1
                                              variables:
                                                description: A map with a value for each `$name`.
                                                x-kubernetes-preserve-unknown-fields: true
                                          method:
                                            description: 'Default: POST to add, DELETE to remove.'
                                            type: string
                                            enum:
                                            - POST
                                            - PUT
                                            - PATCH
                                            - DELETE
                                          path:
                                            description: Appended to the Connection's URL.
                                            type: string
                                          body:
                                            description: 'Default: none.'
                                            x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-list-type: atomic
                              x-kubernetes-validations:
                              - rule: '(has(self.graphql) ? 1 : 0) + (has(self.base64) ? 1 : 0) + (has(self.multipart)
                                  ? 1 : 0) <= 1'
                                message: set at most one of body, graphql, base64, multipart
                            delete:
                              description: The call that deletes the resource. `result` in what it sends is the
                                resource, read just before.
                              type: object
                              properties:
                                base64:
                                  description: A body of bytes, written in base64.
                                  type: string
                                multipart:
                                  description: A `multipart/form-data` body.
                                  type: array
                                  minItems: 1
                                  items:
                                    description: One field or file of a multipart body.
                                    type: object
                                    required:
                                    - name
                                    properties:
                                      name:
                                        description: The field's name.
                                        type: string
                                      filename:
                                        description: Makes it a file.
                                        type: string
                                      contentType:
                                        description: 'Default: none for `text`, `application/json` for `json`, `application/octet-stream`
                                          for `base64`.'
                                        type: string
                                      text:
                                        description: Its content as text.
                                        type: string
                                      json:
                                        description: Its content as JSON.
                                        x-kubernetes-preserve-unknown-fields: true
                                      base64:
                                        description: Its content as bytes, written in base64.
                                        type: string
                                  x-kubernetes-list-type: atomic
                                expect:
                                  description: Further statuses that mean done, such as 202, or 409 for "already
                                    exists".
                                  type: array
                                  items:
                                    type: integer
                                    minimum: 200
                                    maximum: 599
                                  x-kubernetes-list-type: atomic
                                failedWhen:
                                  description: True for an answer that means nothing was done and nothing will be,
                                    such as `${!result.ok}`.
                                  type: string
                                retryWhen:
                                  description: True for an answer that means nothing was done yet, so that the call
                                    is safe to send again.
                                  type: string
                                query:
                                  description: Query parameters.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: Headers, on top of the resource's.
                                  type: object
                                  additionalProperties:
                                    type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: PUT to create and update, DELETE to delete, POST for `graphql`.'
                                  type: string
                                  enum:
                                  - POST
                                  - PUT
                                  - PATCH
                                  - DELETE
                                path:
                                  description: 'Default: the resource''s `path` and `query`.'
                                  type: string
                                body:
                                  description: 'Default: all of `desired` to create and update, nothing to delete.
                                    So too for `graphql.variables`.'
                                  x-kubernetes-preserve-unknown-fields: true
                                extra:
                                  description: 'Fields to lay over the body or the variables of this call only,
                                    such as `id: ${id}`.'
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                poll:
                                  description: Wait for work that the target finishes later. The last answer becomes
                                    the step's `result`.
                                  type: object
                                  required:
                                  - doneWhen
                                  properties:
                                    path:
                                      description: 'What to GET, from the first answer: `/exports/${result.id}`,
                                        or an expression that yields a URL on the Connection''s origin. Default:
                                        the `Location` header.'
                                      type: string
                                    doneWhen:
                                      description: True when the work has succeeded, such as `${result.state ==
                                        "done"}`.
                                      type: string
                                    failedWhen:
                                      description: True when the work has failed.
                                      type: string
                                    timeout:
                                      description: 'How long to wait before the step is InDoubt. Default: 1h.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                    interval:
                                      description: 'The time between two looks. Default: 2s.'
                                      type: string
                                      pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                      maxLength: 32
                                id:
                                  description: 'The resource''s id, from the answer. Default: on create `${result.id}`,
                                    or else the end of the `Location` header; an update keeps the id.'
                                  type: string
                              x-kubernetes-validations:
                              - rule: '(has(self.graphql) ? 1 : 0) + (has(self.base64) ? 1 : 0) + (has(self.multipart)
                                  ? 1 : 0) <= 1'
                                message: set at most one of body, graphql, base64, multipart
                            lookup:
                              description: A read that finds the thing by its natural key. It must see a write within
                                `settle`.
                              type: object
                              required:
                              - path
                              properties:
                                json:
                                  description: A JSON body.
                                  x-kubernetes-preserve-unknown-fields: true
                                form:
                                  description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                                  x-kubernetes-preserve-unknown-fields: true
                                text:
                                  description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in
                                    `headers` says otherwise.
                                  type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: POST if there is a body, else GET.'
                                  type: string
                                  enum:
                                  - GET
                                  - POST
                                query:
                                  description: Query parameters. A list repeats its parameter, and a null is left
                                    out.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: More headers.
                                  type: object
                                  additionalProperties:
                                    type: string
                                next:
                                  description: 'The next page: an expression that yields its URL, or a map of what
                                    changes in the query, the body or the GraphQL variables, and null after the
                                    last. Default: the `Link` header.'
                                  x-kubernetes-preserve-unknown-fields: true
                                path:
                                  description: Appended to the Connection's URL.
                                  type: string
                                items:
                                  description: 'The matches on one page, such as `${response.body.data}`. Default:
                                    the body, which must be a list. If the target does not filter, do it here with
                                    `.filter(...)`. Two matches stall the step.'
                                  type: string
                                single:
                                  description: 'The path names one thing and not a list: 2xx is the match, and 404
                                    or 410 is none. Default: false.'
                                  type: boolean
                                id:
                                  description: '`ensure` only: the id of the match. Default: `create.id`, then `${result.id}`.'
                                  type: string
                              x-kubernetes-validations:
                              - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) <= 1'
                                message: set at most one of json, form, text, graphql
                            observed:
                              description: 'The resource inside the answer to the read, such as `${response.body.data}`.
                                Default: the body.'
                              type: string
                            goneWhen:
                              description: True for a resource that is still served but counts as absent, such as
                                `${result.state == "expired"}`. If it mentions `result` and not `id`, it also filters
                                what `lookup` finds.
                              type: string
                            writeOnly:
                              description: Dotted paths in `desired` that cannot be read back, such as `password`.
                                They are not compared, and are sent on adoption and when they or their Secret change.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            ignore:
                              description: Dotted paths in `desired` that are sent with each write but never cause
                                one.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            unordered:
                              description: Dotted paths of lists in `desired` whose order does not matter.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            jsonFields:
                              description: Dotted paths of strings in `desired` that hold JSON, and are compared
                                as whole documents.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            inSync:
                              description: True when no update is needed. It replaces the comparison with `desired`.
                              type: string
                            readyWhen:
                              description: Later steps wait until this is true, such as `${result.status == "active"}`.
                              type: string
                            replacePer:
                              description: 'Stacks only: for each new value, such as `${inputs.rotation}`, create
                                a new resource, run the later steps, and then delete the old one, even under `deletionPolicy:
                                Retain`. Needs `${id}` in `path`.'
                              x-kubernetes-preserve-unknown-fields: true
                        rows:
                          description: Rows of one table, found by their natural key.
                          type: object
                          required:
                          - connection
                          - table
                          - key
                          - values
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            table:
                              description: The table's name, as the database spells it.
                              type: string
                            schema:
                              description: 'The table''s schema. Default: the one in which a query would find it.'
                              type: string
                            key:
                              description: The columns that identify a row. They must have a primary key or a unique
                                index.
                              type: array
                              minItems: 1
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            versionColumn:
                              description: An integer column for optimistic locking. It starts at 1 and rises with
                                each update, and a row is written only if it is still at the version that was read.
                              type: string
                            values:
                              description: A list of rows, each a map from column to value. Other rows and columns
                                are left alone.
                              x-kubernetes-preserve-unknown-fields: true
                        sql:
                          description: 'Anything in a database that a query can find: a role, a database, a schema,
                            a grant.'
                          type: object
                          required:
                          - connection
                          - exists
                          - create
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            exists:
                              description: A query that returns a row if the thing is there. A lone false, 0 or
                                NULL counts as no row. Its rows are `result`.
                              type: string
                              minLength: 1
                            matches:
                              description: A query that returns a row, in the same way, if the thing is as it should
                                be. If not, `update` runs.
                              type: string
                            params:
                              description: A map with a value for each `:name` in the queries and statements.
                              x-kubernetes-preserve-unknown-fields: true
                            create:
                              description: Statements that make the thing.
                              type: array
                              minItems: 1
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            update:
                              description: Statements that mend it, and are safe to repeat. They also run on adoption,
                                and when they or a Secret that they read have changed.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            delete:
                              description: Statements that remove it, for `deletionPolicy`.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            transaction:
                              description: 'False runs each statement by itself, for `CREATE DATABASE` and its like.
                                Default: true.'
                              type: boolean
                        role:
                          description: A role or user.
                          type: object
                          required:
                          - connection
                          - name
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`, to PostgreSQL, MySQL or MariaDB.
                              type: string
                            name:
                              description: Its name, of at most 63 bytes. On MySQL this is the account `name@%`.
                              type: string
                            login:
                              description: 'Whether it can log in. Default: true with `secret`; otherwise a new
                                role cannot, and an existing one stays as it is.'
                              x-kubernetes-preserve-unknown-fields: true
                            memberOf:
                              description: A list of exactly the roles whose privileges it has.
                              x-kubernetes-preserve-unknown-fields: true
                            connectionLimit:
                              description: 'How many sessions it may have at once. Default: no limit.'
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              description: A Secret with a generated `password`, and `username`, `host`, `port`,
                                `database` and `url`.
                              type: object
                              required:
                              - name
                              properties:
                                name:
                                  description: Name of the Secret. The operator creates it, and never changes a
                                    Secret that it did not make.
                                  type: string
                                database:
                                  description: 'The database that the Secret names. Default: the Connection''s.'
                                  type: string
                                per:
                                  description: Make a new password for each value seen, such as `${inputs.rotation}`.
                                  x-kubernetes-preserve-unknown-fields: true
                        database:
                          description: A database.
                          type: object
                          required:
                          - connection
                          - name
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`, to PostgreSQL, MySQL or MariaDB.
                              type: string
                            name:
                              description: Its name, of at most 63 bytes.
                              type: string
                            owner:
                              description: The role that owns it. MySQL has no owners, so there the role gets all
                                privileges on it.
                              type: string
                            schemas:
                              description: 'PostgreSQL: a list of schemas that it has, owned by its owner. None
                                is ever dropped.'
                              x-kubernetes-preserve-unknown-fields: true
                            extensions:
                              description: 'PostgreSQL: a list of extensions that it has. None is ever dropped.'
                              x-kubernetes-preserve-unknown-fields: true
                            allowPublic:
                              description: 'PostgreSQL: whether every role may connect to it. Default: false, except
                                that an adopted database that is open to all stays so.'
                              x-kubernetes-preserve-unknown-fields: true
                        grants:
                          description: Exactly these privileges for a role in one database.
                          type: object
                          required:
                          - connection
                          - database
                          - role
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`, to PostgreSQL, MySQL or MariaDB.
                              type: string
                            database:
                              description: The database.
                              type: string
                            role:
                              description: The role that gets them.
                              type: string
                            privileges:
                              description: What it may do. The CONNECT and USAGE that this needs are added, and
                                all else is revoked.
                              type: array
                              items:
                                description: Privileges on some objects. With no object they are on the schema,
                                  or else on the database.
                                type: object
                                required:
                                - allow
                                properties:
                                  schema:
                                    description: 'The schema that holds the objects. Default: `public`, which on
                                      MySQL is the database itself.'
                                    type: string
                                  tables:
                                    description: A list of tables and views, or `"*"` for all, also future ones.
                                    x-kubernetes-preserve-unknown-fields: true
                                  sequences:
                                    description: 'PostgreSQL: a list of sequences, or `"*"`.'
                                    x-kubernetes-preserve-unknown-fields: true
                                  functions:
                                    description: A list of functions and procedures, each with all its overloads,
                                      or `"*"`.
                                    x-kubernetes-preserve-unknown-fields: true
                                  allow:
                                    description: A list such as `[SELECT, INSERT]` or `[ALL]`. Each applies to those
                                      of the objects that can have it.
                                    x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-list-type: atomic
                        migrations:
                          description: Every file applied once, in version order. `result.version` is the last.
                          type: object
                          required:
                          - connection
                          - configMaps
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            configMaps:
                              description: ConfigMaps in this namespace that together hold the folder, one file
                                for each key. Files are named as for Flyway, golang-migrate, dbmate, goose or Prisma,
                                and are not templates.
                              type: array
                              minItems: 1
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            baseline:
                              description: The last version that the database got by other means. Files up to it
                                are recorded and not run. An empty database gets every file regardless.
                              x-kubernetes-preserve-unknown-fields: true
                            table:
                              description: 'The name of the history table. Each folder that is applied to one database
                                needs its own. Default: fixpoint_migrations.'
                              type: string
                        object:
                          description: A Kubernetes object, kept by server-side apply with the rights of `serviceAccountName`.
                          type: object
                          required:
                          - manifest
                          properties:
                            manifest:
                              description: The object, with `apiVersion`, `kind` and `metadata.name`. Its namespace
                                defaults to this one.
                              x-kubernetes-preserve-unknown-fields: true
                            readyWhen:
                              description: Hold later steps until this is true of `result`, the live object.
                              type: string
                        password:
                          description: A random value in a Secret. It is made once, or once for each value of `per`.
                          type: object
                          required:
                          - secret
                          properties:
                            secret:
                              description: Name of the Secret. The operator creates it, and never changes a Secret
                                that it did not make.
                              type: string
                            key:
                              description: 'The key in the Secret. Default: password.'
                              type: string
                            length:
                              description: 'Characters in a new value. Changing it leaves an existing value as it
                                is. Default: 32.'
                              type: integer
                              minimum: 8
                              maximum: 4096
                            alphabet:
                              description: 'Every character that a new value may hold, written out. Default: ASCII
                                letters and digits.'
                              type: string
                              maxLength: 1024
                            per:
                              description: Make a new value for each value seen, such as `${inputs.rotation}`. An
                                earlier one changes nothing.
                              x-kubernetes-preserve-unknown-fields: true
                        onDrift:
                          description: 'What to do when someone else changes the thing. Edits to the step apply
                            either way. Default: Repair.'
                          type: string
                          enum:
                          - Repair
                          - Ignore
                        onExisting:
                          description: What to do with a thing that is already there. By default it is adopted,
                            unless that would overwrite a secret value or drop fields that are not declared, or
                            the Connection is lent by a Template. What another Stack holds is never adopted.
                          type: string
                          enum:
                          - Adopt
                          - Stall
                        onMissing:
                          description: 'What to do when a thing that was there is gone. Default: Recreate.'
                          type: string
                          enum:
                          - Recreate
                          - Stall
                      x-kubernetes-validations:
                      - rule: '(has(self.http) ? 1 : 0) + (has(self.rows) ? 1 : 0) + (has(self.sql) ? 1 : 0) + (has(self.role)
                          ? 1 : 0) + (has(self.database) ? 1 : 0) + (has(self.grants) ? 1 : 0) + (has(self.migrations)
                          ? 1 : 0) + (has(self.object) ? 1 : 0) + (has(self.password) ? 1 : 0) == 1'
                        message: set exactly one of http, rows, sql, role, database, grants, migrations, object,
                          password
                    once:
                      description: Make this happen one time.
                      type: object
                      properties:
                        http:
                          description: One HTTP request.
                          type: object
                          required:
                          - connection
                          properties:
                            base64:
                              description: A body of bytes, written in base64.
                              type: string
                            multipart:
                              description: A `multipart/form-data` body.
                              type: array
                              minItems: 1
                              items:
                                description: One field or file of a multipart body.
                                type: object
                                required:
                                - name
                                properties:
                                  name:
                                    description: The field's name.
                                    type: string
                                  filename:
                                    description: Makes it a file.
                                    type: string
                                  contentType:
                                    description: 'Default: none for `text`, `application/json` for `json`, `application/octet-stream`
                                      for `base64`.'
                                    type: string
                                  text:
                                    description: Its content as text.
                                    type: string
                                  json:
                                    description: Its content as JSON.
                                    x-kubernetes-preserve-unknown-fields: true
                                  base64:
                                    description: Its content as bytes, written in base64.
                                    type: string
                              x-kubernetes-list-type: atomic
                            json:
                              description: A JSON body.
                              x-kubernetes-preserve-unknown-fields: true
                            form:
                              description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                              x-kubernetes-preserve-unknown-fields: true
                            text:
                              description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in `headers`
                                says otherwise.
                              type: string
                            graphql:
                              description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                as done, or as absent.
                              type: object
                              required:
                              - query
                              properties:
                                query:
                                  description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                  type: string
                                  minLength: 1
                                variables:
                                  description: A map with a value for each `$name`.
                                  x-kubernetes-preserve-unknown-fields: true
                            expect:
                              description: Further statuses that mean done, such as 202, or 409 for "already exists".
                              type: array
                              items:
                                type: integer
                                minimum: 200
                                maximum: 599
                              x-kubernetes-list-type: atomic
                            failedWhen:
                              description: True for an answer that means nothing was done and nothing will be, such
                                as `${!result.ok}`.
                              type: string
                            retryWhen:
                              description: True for an answer that means nothing was done yet, so that the call
                                is safe to send again.
                              type: string
                            connection:
                              description: The name of an `http` Connection.
                              type: string
                            method:
                              description: 'The request''s method. Default: POST.'
                              type: string
                              enum:
                              - GET
                              - HEAD
                              - OPTIONS
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                            path:
                              description: Appended to the Connection's URL. What an expression yields is percent-encoded.
                              type: string
                            query:
                              description: Query parameters. A list repeats its parameter, and a null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              description: Headers, on top of the Connection's.
                              type: object
                              additionalProperties:
                                type: string
                            poll:
                              description: Wait for work that the target finishes later. The last answer becomes
                                the step's `result`.
                              type: object
                              required:
                              - doneWhen
                              properties:
                                path:
                                  description: 'What to GET, from the first answer: `/exports/${result.id}`, or
                                    an expression that yields a URL on the Connection''s origin. Default: the `Location`
                                    header.'
                                  type: string
                                doneWhen:
                                  description: True when the work has succeeded, such as `${result.state == "done"}`.
                                  type: string
                                failedWhen:
                                  description: True when the work has failed.
                                  type: string
                                timeout:
                                  description: 'How long to wait before the step is InDoubt. Default: 1h.'
                                  type: string
                                  pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                  maxLength: 32
                                interval:
                                  description: 'The time between two looks. Default: 2s.'
                                  type: string
                                  pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                  maxLength: 32
                            lookup:
                              description: A read that finds the thing by its natural key. It must see a write within
                                `settle`.
                              type: object
                              required:
                              - path
                              properties:
                                json:
                                  description: A JSON body.
                                  x-kubernetes-preserve-unknown-fields: true
                                form:
                                  description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                                  x-kubernetes-preserve-unknown-fields: true
                                text:
                                  description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in
                                    `headers` says otherwise.
                                  type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: POST if there is a body, else GET.'
                                  type: string
                                  enum:
                                  - GET
                                  - POST
                                query:
                                  description: Query parameters. A list repeats its parameter, and a null is left
                                    out.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: More headers.
                                  type: object
                                  additionalProperties:
                                    type: string
                                next:
                                  description: 'The next page: an expression that yields its URL, or a map of what
                                    changes in the query, the body or the GraphQL variables, and null after the
                                    last. Default: the `Link` header.'
                                  x-kubernetes-preserve-unknown-fields: true
                                path:
                                  description: Appended to the Connection's URL.
                                  type: string
                                items:
                                  description: 'The matches on one page, such as `${response.body.data}`. Default:
                                    the body, which must be a list. If the target does not filter, do it here with
                                    `.filter(...)`. Two matches stall the step.'
                                  type: string
                                single:
                                  description: 'The path names one thing and not a list: 2xx is the match, and 404
                                    or 410 is none. Default: false.'
                                  type: boolean
                                id:
                                  description: '`ensure` only: the id of the match. Default: `create.id`, then `${result.id}`.'
                                  type: string
                              x-kubernetes-validations:
                              - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) <= 1'
                                message: set at most one of json, form, text, graphql
                            guard:
                              description: 'What decides after an unknown outcome. `Method` sends it again, so set
                                it only if a repeat is harmless. Default: `Key` if the Connection has `idempotency`,
                                else `Lookup` if there is one, else `None`.'
                              type: string
                              enum:
                              - Key
                              - Lookup
                              - Method
                              - None
                          x-kubernetes-validations:
                          - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) + (has(self.base64) ?
                              1 : 0) + (has(self.multipart) ? 1 : 0) <= 1'
                            message: set at most one of json, form, text, graphql, base64, multipart
                        sql:
                          description: Statements that commit together with a ledger row, and so exactly once.
                          type: object
                          required:
                          - connection
                          - statements
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            statements:
                              description: Run in order. `result` is the rows of the last one that returns any.
                              type: array
                              minItems: 1
                              items:
                                description: SQL and its values.
                                type: object
                                required:
                                - sql
                                properties:
                                  sql:
                                    description: One statement, or a script of several. Values go in as `:name`,
                                      and names as `${ident(...)}`. Where the server takes no parameter, use `${literal(...)}`.
                                    type: string
                                    minLength: 1
                                  params:
                                    description: A map with a value for each `:name`.
                                    x-kubernetes-preserve-unknown-fields: true
                                  expectRows:
                                    description: Roll back and fail unless exactly this many rows are matched or
                                      returned (by the last statement, in a script).
                                    x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-list-type: atomic
                            transaction:
                              description: 'False runs each statement by itself, for those that a transaction cannot
                                hold. There is then no ledger, and a crash during the step leaves it InDoubt. Default:
                                true.'
                              type: boolean
                        job:
                          description: One Job for each key, with the fields of a JobSpec. `result` is the finished
                            Job.
                          type: object
                          required:
                          - template
                          properties:
                            template:
                              description: The Pod template. `restartPolicy` defaults to `Never`, and each container
                                gets `FIXPOINT_KEY`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            metadata:
                              description: Labels and annotations of the Job itself. Those of its Pods go in `template`.
                              type: object
                              properties:
                                labels:
                                  description: Labels of the Job.
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  description: Annotations of the Job.
                                  type: object
                                  additionalProperties:
                                    type: string
                            backoffLimit:
                              description: 'How many times a failed Pod is run again. Default: 0.'
                              x-kubernetes-preserve-unknown-fields: true
                            backoffLimitPerIndex:
                              description: As `backoffLimit`, for each index of an indexed Job.
                              x-kubernetes-preserve-unknown-fields: true
                            maxFailedIndexes:
                              description: How many indexes may fail before the Job does.
                              x-kubernetes-preserve-unknown-fields: true
                            activeDeadlineSeconds:
                              description: Stop the Job when it has run for this long. Its step is then `InDoubt`.
                              x-kubernetes-preserve-unknown-fields: true
                            parallelism:
                              description: How many Pods may run at once.
                              x-kubernetes-preserve-unknown-fields: true
                            completions:
                              description: How many Pods must succeed.
                              x-kubernetes-preserve-unknown-fields: true
                            completionMode:
                              description: '`NonIndexed` or `Indexed`.'
                              type: string
                            podFailurePolicy:
                              description: Which Pod failures count, as in a JobSpec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            successPolicy:
                              description: When an indexed Job has succeeded, as in a JobSpec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            podReplacementPolicy:
                              description: '`Failed` or `TerminatingOrFailed`, as in a JobSpec. Default: `Failed`.'
                              type: string
                            managedBy:
                              description: The controller that runs the Job, if not the built-in one.
                              type: string
                            suspend:
                              description: 'Leave the Job suspended, for a person or a queueing controller to start.
                                Default: false.'
                              type: boolean
                            ttlSecondsAfterFinished:
                              description: 'Delete the Job this long after it ends, but never before its outcome
                                is recorded. Default: keep it.'
                              x-kubernetes-preserve-unknown-fields: true
                        mail:
                          description: One mail, sent at most once. `result` has `messageId`, `accepted`, `refused`
                            and `reply`.
                          type: object
                          required:
                          - connection
                          - from
                          - subject
                          properties:
                            connection:
                              description: Name of an `smtp` Connection.
                              type: string
                            from:
                              description: 'The sender: `name@example.com` or `Name <name@example.com>`.'
                              type: string
                            to:
                              description: Recipients, exactly one in each entry. To mail a computed list, use `forEach`.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            cc:
                              description: Recipients of a copy.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            bcc:
                              description: Recipients that no header names.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            replyTo:
                              description: Where answers should go.
                              type: string
                            subject:
                              description: The subject. A line break in it becomes a space.
                              type: string
                            text:
                              description: The body as plain text.
                              type: string
                            html:
                              description: The body as HTML. What an expression yields is escaped, unless it is
                                the whole field.
                              type: string
                            headers:
                              description: Further headers, such as `List-Unsubscribe`.
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-validations:
                          - rule: has(self.text) || has(self.html)
                            message: set text, html or both
                          - rule: has(self.to) || has(self.cc) || has(self.bcc)
                            message: set a recipient in to, cc or bcc
                        publish:
                          description: Send one message, as `json` or `text`, with the step's key in an `Idempotency-Key`
                            header.
                          type: object
                          required:
                          - connection
                          - to
                          properties:
                            connection:
                              description: An `amqp`, `kafka` or `sqs` Connection.
                              type: string
                            to:
                              description: The queue or topic; with `exchange`, the routing key. An SQS queue may
                                be given by its URL.
                              type: string
                            exchange:
                              description: 'AMQP only: the exchange. Default: straight to the queue.'
                              type: string
                            mandatory:
                              description: 'AMQP only: whether a queue must take the message at once. With `false`
                                the exchange''s word is enough, as a delayed-message exchange needs, and a message
                                that has no route is dropped unnoticed. Default: true.'
                              type: boolean
                            orderingKey:
                              description: 'Messages that share this stay in order: Kafka''s record key, or the
                                SQS message group.'
                              type: string
                            headers:
                              description: Headers, or SQS message attributes.
                              type: object
                              additionalProperties:
                                type: string
                            json:
                              description: The body, as JSON.
                              x-kubernetes-preserve-unknown-fields: true
                            text:
                              description: The body, as UTF-8 text.
                              type: string
                        per:
                          description: Run once for each value seen, such as `${inputs.release}`. An earlier value
                            runs nothing.
                          x-kubernetes-preserve-unknown-fields: true
                        onChange:
                          description: 'What a change to a step that is done means: stall, or leave it done. Default:
                            Conflict.'
                          type: string
                          enum:
                          - Conflict
                          - Ignore
                      x-kubernetes-validations:
                      - rule: '(has(self.http) ? 1 : 0) + (has(self.sql) ? 1 : 0) + (has(self.job) ? 1 : 0) + (has(self.mail)
                          ? 1 : 0) + (has(self.publish) ? 1 : 0) == 1'
                        message: set exactly one of http, sql, job, mail, publish
                    read:
                      description: Look at something, and wait while it is absent. A Stack reads on every pass,
                        and an Operation once.
                      type: object
                      properties:
                        configMap:
                          description: A ConfigMap in this namespace. `result` is its data.
                          type: object
                          required:
                          - name
                          properties:
                            name:
                              description: Its name.
                              type: string
                        stack:
                          description: A Stack in this namespace. `result` is its outputs, once it is Ready for
                            its current generation.
                          type: object
                          required:
                          - name
                          properties:
                            name:
                              description: Its name.
                              type: string
                        operation:
                          description: An Operation in this namespace. `result` is its outputs, once it has Succeeded.
                          type: object
                          required:
                          - name
                          properties:
                            name:
                              description: Its name.
                              type: string
                        object:
                          description: Any Kubernetes object, read with the rights of `serviceAccountName`. `result`
                            is the object.
                          type: object
                          required:
                          - apiVersion
                          - kind
                          - name
                          properties:
                            apiVersion:
                              description: Such as `apps/v1`.
                              type: string
                            kind:
                              description: Such as `Deployment`.
                              type: string
                            name:
                              description: Its name.
                              type: string
                            namespace:
                              description: 'Its namespace. Default: this one.'
                              type: string
                        http:
                          description: A request that changes nothing, and so may be sent any number of times. `result`
                            is the decoded body. 404 and 410 mean that the thing is absent.
                          type: object
                          required:
                          - connection
                          properties:
                            json:
                              description: A JSON body.
                              x-kubernetes-preserve-unknown-fields: true
                            form:
                              description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                              x-kubernetes-preserve-unknown-fields: true
                            text:
                              description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in `headers`
                                says otherwise.
                              type: string
                            graphql:
                              description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                as done, or as absent.
                              type: object
                              required:
                              - query
                              properties:
                                query:
                                  description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                  type: string
                                  minLength: 1
                                variables:
                                  description: A map with a value for each `$name`.
                                  x-kubernetes-preserve-unknown-fields: true
                            method:
                              description: 'Default: POST if there is a body, else GET.'
                              type: string
                              enum:
                              - GET
                              - POST
                            query:
                              description: Query parameters. A list repeats its parameter, and a null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              description: More headers.
                              type: object
                              additionalProperties:
                                type: string
                            connection:
                              description: The name of an `http` Connection.
                              type: string
                            path:
                              description: Appended to the Connection's URL. What an expression yields is percent-encoded.
                              type: string
                            expect:
                              description: Further statuses whose answer is the result.
                              type: array
                              items:
                                type: integer
                                minimum: 200
                                maximum: 599
                              x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) <= 1'
                            message: set at most one of json, form, text, graphql
                        sql:
                          description: A query, run in a read-only transaction. `result` is its rows, and no rows
                            is an empty list.
                          type: object
                          required:
                          - connection
                          - query
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            query:
                              description: One query. Values go in as `:name`, and names as `${ident(...)}`.
                              type: string
                              minLength: 1
                            params:
                              description: A map with a value for each `:name`.
                              x-kubernetes-preserve-unknown-fields: true
                        optional:
                          description: 'If the thing is absent, go on with a null `result`. Default: false.'
                          type: boolean
                        readyWhen:
                          description: Wait until this is true, such as `${size(result) > 0}`.
                          type: string
                      x-kubernetes-validations:
                      - rule: '(has(self.configMap) ? 1 : 0) + (has(self.stack) ? 1 : 0) + (has(self.operation)
                          ? 1 : 0) + (has(self.object) ? 1 : 0) + (has(self.http) ? 1 : 0) + (has(self.sql) ? 1
                          : 0) == 1'
                        message: set exactly one of configMap, stack, operation, object, http, sql
                    wait:
                      description: Hold the later steps back. A Stack waits again when its inputs or this step change.
                      type: object
                      properties:
                        for:
                          description: A duration such as `10m`, counted from when the step is reached.
                          type: string
                        until:
                          description: A time with its zone, such as `2030-01-31T09:00:00Z`.
                          type: string
                        approval:
                          description: Wait for `fixpoint approve`. `result.by` is who approved, and `result.at`
                            when.
                          type: object
                          required:
                          - message
                          properties:
                            message:
                              description: What the approver is asked.
                              type: string
                        timeout:
                          description: Fail the step if it is still waiting after this long.
                          type: string
                      x-kubernetes-validations:
                      - rule: '(has(self.__for__) ? 1 : 0) + (has(self.until) ? 1 : 0) + (has(self.approval) ? 1
                          : 0) == 1'
                        message: set exactly one of for, until, approval
                    undo:
                      description: 'Operations only: what to do, once, if this step finished and the Operation fails.'
                      type: object
                      properties:
                        http:
                          description: One HTTP request.
                          type: object
                          required:
                          - connection
                          properties:
                            base64:
                              description: A body of bytes, written in base64.
                              type: string
                            multipart:
                              description: A `multipart/form-data` body.
                              type: array
                              minItems: 1
                              items:
                                description: One field or file of a multipart body.
                                type: object
                                required:
                                - name
                                properties:
                                  name:
                                    description: The field's name.
                                    type: string
                                  filename:
                                    description: Makes it a file.
                                    type: string
                                  contentType:
                                    description: 'Default: none for `text`, `application/json` for `json`, `application/octet-stream`
                                      for `base64`.'
                                    type: string
                                  text:
                                    description: Its content as text.
                                    type: string
                                  json:
                                    description: Its content as JSON.
                                    x-kubernetes-preserve-unknown-fields: true
                                  base64:
                                    description: Its content as bytes, written in base64.
                                    type: string
                              x-kubernetes-list-type: atomic
                            json:
                              description: A JSON body.
                              x-kubernetes-preserve-unknown-fields: true
                            form:
                              description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                              x-kubernetes-preserve-unknown-fields: true
                            text:
                              description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in `headers`
                                says otherwise.
                              type: string
                            graphql:
                              description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                as done, or as absent.
                              type: object
                              required:
                              - query
                              properties:
                                query:
                                  description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                  type: string
                                  minLength: 1
                                variables:
                                  description: A map with a value for each `$name`.
                                  x-kubernetes-preserve-unknown-fields: true
                            expect:
                              description: Further statuses that mean done, such as 202, or 409 for "already exists".
                              type: array
                              items:
                                type: integer
                                minimum: 200
                                maximum: 599
                              x-kubernetes-list-type: atomic
                            failedWhen:
                              description: True for an answer that means nothing was done and nothing will be, such
                                as `${!result.ok}`.
                              type: string
                            retryWhen:
                              description: True for an answer that means nothing was done yet, so that the call
                                is safe to send again.
                              type: string
                            connection:
                              description: The name of an `http` Connection.
                              type: string
                            method:
                              description: 'The request''s method. Default: POST.'
                              type: string
                              enum:
                              - GET
                              - HEAD
                              - OPTIONS
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                            path:
                              description: Appended to the Connection's URL. What an expression yields is percent-encoded.
                              type: string
                            query:
                              description: Query parameters. A list repeats its parameter, and a null is left out.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              description: Headers, on top of the Connection's.
                              type: object
                              additionalProperties:
                                type: string
                            poll:
                              description: Wait for work that the target finishes later. The last answer becomes
                                the step's `result`.
                              type: object
                              required:
                              - doneWhen
                              properties:
                                path:
                                  description: 'What to GET, from the first answer: `/exports/${result.id}`, or
                                    an expression that yields a URL on the Connection''s origin. Default: the `Location`
                                    header.'
                                  type: string
                                doneWhen:
                                  description: True when the work has succeeded, such as `${result.state == "done"}`.
                                  type: string
                                failedWhen:
                                  description: True when the work has failed.
                                  type: string
                                timeout:
                                  description: 'How long to wait before the step is InDoubt. Default: 1h.'
                                  type: string
                                  pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                  maxLength: 32
                                interval:
                                  description: 'The time between two looks. Default: 2s.'
                                  type: string
                                  pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                                  maxLength: 32
                            lookup:
                              description: A read that finds the thing by its natural key. It must see a write within
                                `settle`.
                              type: object
                              required:
                              - path
                              properties:
                                json:
                                  description: A JSON body.
                                  x-kubernetes-preserve-unknown-fields: true
                                form:
                                  description: A form body, as a map. Nested values are sent as `a[b][0]=v`.
                                  x-kubernetes-preserve-unknown-fields: true
                                text:
                                  description: A text body. It is `text/plain` in UTF-8, unless `Content-Type` in
                                    `headers` says otherwise.
                                  type: string
                                graphql:
                                  description: A GraphQL request, sent by POST. An answer with `errors` never counts
                                    as done, or as absent.
                                  type: object
                                  required:
                                  - query
                                  properties:
                                    query:
                                      description: 'The query or mutation. It is sent as written: values go in `variables`.'
                                      type: string
                                      minLength: 1
                                    variables:
                                      description: A map with a value for each `$name`.
                                      x-kubernetes-preserve-unknown-fields: true
                                method:
                                  description: 'Default: POST if there is a body, else GET.'
                                  type: string
                                  enum:
                                  - GET
                                  - POST
                                query:
                                  description: Query parameters. A list repeats its parameter, and a null is left
                                    out.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                headers:
                                  description: More headers.
                                  type: object
                                  additionalProperties:
                                    type: string
                                next:
                                  description: 'The next page: an expression that yields its URL, or a map of what
                                    changes in the query, the body or the GraphQL variables, and null after the
                                    last. Default: the `Link` header.'
                                  x-kubernetes-preserve-unknown-fields: true
                                path:
                                  description: Appended to the Connection's URL.
                                  type: string
                                items:
                                  description: 'The matches on one page, such as `${response.body.data}`. Default:
                                    the body, which must be a list. If the target does not filter, do it here with
                                    `.filter(...)`. Two matches stall the step.'
                                  type: string
                                single:
                                  description: 'The path names one thing and not a list: 2xx is the match, and 404
                                    or 410 is none. Default: false.'
                                  type: boolean
                                id:
                                  description: '`ensure` only: the id of the match. Default: `create.id`, then `${result.id}`.'
                                  type: string
                              x-kubernetes-validations:
                              - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) <= 1'
                                message: set at most one of json, form, text, graphql
                            guard:
                              description: 'What decides after an unknown outcome. `Method` sends it again, so set
                                it only if a repeat is harmless. Default: `Key` if the Connection has `idempotency`,
                                else `Lookup` if there is one, else `None`.'
                              type: string
                              enum:
                              - Key
                              - Lookup
                              - Method
                              - None
                          x-kubernetes-validations:
                          - rule: '(has(self.text) ? 1 : 0) + (has(self.graphql) ? 1 : 0) + (has(self.base64) ?
                              1 : 0) + (has(self.multipart) ? 1 : 0) <= 1'
                            message: set at most one of json, form, text, graphql, base64, multipart
                        sql:
                          description: Statements that commit together with a ledger row, and so exactly once.
                          type: object
                          required:
                          - connection
                          - statements
                          properties:
                            connection:
                              description: Name of a Connection of type `sql`.
                              type: string
                            database:
                              description: A database on the same server, in place of the one in the Connection's
                                URL.
                              type: string
                            role:
                              description: A role to act as (`SET ROLE`). On PostgreSQL it owns what the step creates.
                              type: string
                            statements:
                              description: Run in order. `result` is the rows of the last one that returns any.
                              type: array
                              minItems: 1
                              items:
                                description: SQL and its values.
                                type: object
                                required:
                                - sql
                                properties:
                                  sql:
                                    description: One statement, or a script of several. Values go in as `:name`,
                                      and names as `${ident(...)}`. Where the server takes no parameter, use `${literal(...)}`.
                                    type: string
                                    minLength: 1
                                  params:
                                    description: A map with a value for each `:name`.
                                    x-kubernetes-preserve-unknown-fields: true
                                  expectRows:
                                    description: Roll back and fail unless exactly this many rows are matched or
                                      returned (by the last statement, in a script).
                                    x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-list-type: atomic
                            transaction:
                              description: 'False runs each statement by itself, for those that a transaction cannot
                                hold. There is then no ledger, and a crash during the step leaves it InDoubt. Default:
                                true.'
                              type: boolean
                        job:
                          description: One Job for each key, with the fields of a JobSpec. `result` is the finished
                            Job.
                          type: object
                          required:
                          - template
                          properties:
                            template:
                              description: The Pod template. `restartPolicy` defaults to `Never`, and each container
                                gets `FIXPOINT_KEY`.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            metadata:
                              description: Labels and annotations of the Job itself. Those of its Pods go in `template`.
                              type: object
                              properties:
                                labels:
                                  description: Labels of the Job.
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  description: Annotations of the Job.
                                  type: object
                                  additionalProperties:
                                    type: string
                            backoffLimit:
                              description: 'How many times a failed Pod is run again. Default: 0.'
                              x-kubernetes-preserve-unknown-fields: true
                            backoffLimitPerIndex:
                              description: As `backoffLimit`, for each index of an indexed Job.
                              x-kubernetes-preserve-unknown-fields: true
                            maxFailedIndexes:
                              description: How many indexes may fail before the Job does.
                              x-kubernetes-preserve-unknown-fields: true
                            activeDeadlineSeconds:
                              description: Stop the Job when it has run for this long. Its step is then `InDoubt`.
                              x-kubernetes-preserve-unknown-fields: true
                            parallelism:
                              description: How many Pods may run at once.
                              x-kubernetes-preserve-unknown-fields: true
                            completions:
                              description: How many Pods must succeed.
                              x-kubernetes-preserve-unknown-fields: true
                            completionMode:
                              description: '`NonIndexed` or `Indexed`.'
                              type: string
                            podFailurePolicy:
                              description: Which Pod failures count, as in a JobSpec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            successPolicy:
                              description: When an indexed Job has succeeded, as in a JobSpec.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            podReplacementPolicy:
                              description: '`Failed` or `TerminatingOrFailed`, as in a JobSpec. Default: `Failed`.'
                              type: string
                            managedBy:
                              description: The controller that runs the Job, if not the built-in one.
                              type: string
                            suspend:
                              description: 'Leave the Job suspended, for a person or a queueing controller to start.
                                Default: false.'
                              type: boolean
                            ttlSecondsAfterFinished:
                              description: 'Delete the Job this long after it ends, but never before its outcome
                                is recorded. Default: keep it.'
                              x-kubernetes-preserve-unknown-fields: true
                        mail:
                          description: One mail, sent at most once. `result` has `messageId`, `accepted`, `refused`
                            and `reply`.
                          type: object
                          required:
                          - connection
                          - from
                          - subject
                          properties:
                            connection:
                              description: Name of an `smtp` Connection.
                              type: string
                            from:
                              description: 'The sender: `name@example.com` or `Name <name@example.com>`.'
                              type: string
                            to:
                              description: Recipients, exactly one in each entry. To mail a computed list, use `forEach`.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            cc:
                              description: Recipients of a copy.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            bcc:
                              description: Recipients that no header names.
                              type: array
                              items:
                                type: string
                              x-kubernetes-list-type: atomic
                            replyTo:
                              description: Where answers should go.
                              type: string
                            subject:
                              description: The subject. A line break in it becomes a space.
                              type: string
                            text:
                              description: The body as plain text.
                              type: string
                            html:
                              description: The body as HTML. What an expression yields is escaped, unless it is
                                the whole field.
                              type: string
                            headers:
                              description: Further headers, such as `List-Unsubscribe`.
                              type: object
                              additionalProperties:
                                type: string
                          x-kubernetes-validations:
                          - rule: has(self.text) || has(self.html)
                            message: set text, html or both
                          - rule: has(self.to) || has(self.cc) || has(self.bcc)
                            message: set a recipient in to, cc or bcc
                        publish:
                          description: Send one message, as `json` or `text`, with the step's key in an `Idempotency-Key`
                            header.
                          type: object
                          required:
                          - connection
                          - to
                          properties:
                            connection:
                              description: An `amqp`, `kafka` or `sqs` Connection.
                              type: string
                            to:
                              description: The queue or topic; with `exchange`, the routing key. An SQS queue may
                                be given by its URL.
                              type: string
                            exchange:
                              description: 'AMQP only: the exchange. Default: straight to the queue.'
                              type: string
                            mandatory:
                              description: 'AMQP only: whether a queue must take the message at once. With `false`
                                the exchange''s word is enough, as a delayed-message exchange needs, and a message
                                that has no route is dropped unnoticed. Default: true.'
                              type: boolean
                            orderingKey:
                              description: 'Messages that share this stay in order: Kafka''s record key, or the
                                SQS message group.'
                              type: string
                            headers:
                              description: Headers, or SQS message attributes.
                              type: object
                              additionalProperties:
                                type: string
                            json:
                              description: The body, as JSON.
                              x-kubernetes-preserve-unknown-fields: true
                            text:
                              description: The body, as UTF-8 text.
                              type: string
                      x-kubernetes-validations:
                      - rule: '(has(self.http) ? 1 : 0) + (has(self.sql) ? 1 : 0) + (has(self.job) ? 1 : 0) + (has(self.mail)
                          ? 1 : 0) + (has(self.publish) ? 1 : 0) == 1'
                        message: set exactly one of http, sql, job, mail, publish
                    outputs:
                      description: Values to keep from the answer, for status and for later steps. Nothing else
                        of it is stored.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    secretOutputs:
                      description: Sensitive values from the answer, stored in a Secret before the step is recorded
                        as done.
                      type: object
                      required:
                      - name
                      - data
                      properties:
                        name:
                          description: Name of the Secret. The operator creates it, and never changes a Secret that
                            it did not make.
                          type: string
                        data:
                          description: Secret keys and their values, such as `${result.token}`.
                          type: object
                          minProperties: 1
                          x-kubernetes-preserve-unknown-fields: true
                    deletionPolicy:
                      description: 'Stacks only: what happens to the thing when its step, item or Stack goes. `Delete`
                        removes what this Stack created, `DeleteAdopted` also what it found. Default: `Delete` for
                        `object`, else `Retain`.'
                      type: string
                      enum:
                      - Retain
                      - Delete
                      - DeleteAdopted
                  x-kubernetes-validations:
                  - rule: '(has(self.ensure) ? 1 : 0) + (has(self.once) ? 1 : 0) + (has(self.read) ? 1 : 0) + (has(self.wait)
                      ? 1 : 0) == 1'
                    message: set exactly one of ensure, once, read, wait
                  - rule: has(self.ensure) || !has(self.deletionPolicy)
                    message: deletionPolicy is for ensure steps
                  - rule: has(self.ensure) || has(self.once) || !has(self.undo)
                    message: a read or a wait changes nothing, so it has no undo
                x-kubernetes-list-type: atomic
              template:
                description: The Template whose steps and outputs to use, in place of `steps`.
                type: object
                required:
                - name
                properties:
                  name:
                    description: Its name.
                    type: string
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    maxLength: 253
                  namespace:
                    description: 'Its namespace, whose Connections the steps use. Default: this one.'
                    type: string
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    maxLength: 63
              outputs:
                description: The outputs of each Operation, which are also the answer to a `Bearer` request.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              serviceAccountName:
                description: 'The ServiceAccount that `object` and `job` steps act as. Default: default.'
                type: string
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxLength: 253
              deadline:
                description: Fail, and undo, an Operation that is not finished this long after its message came.
                type: string
                pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                maxLength: 32
              ttlAfterSuccess:
                description: 'Delete an Operation this long after it succeeds. Its Receipt still answers repeats.
                  Default: 1h.'
                type: string
                pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                maxLength: 32
              retention:
                description: 'How long a key is remembered once its Operation has ended and gone. Default: 35d.'
                type: string
                pattern: ^(([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d))+$
                maxLength: 32
              maxPending:
                description: 'With this many unfinished Operations, new requests get 429 and other sources wait.
                  `GitHub`, `GitLab`, `Shopify` and `Slack` would lose the message, so they are refused only if
                  this is set. Default: 1000.'
                type: integer
                minimum: 1
                maximum: 100000
              maxStored:
                description: 'When its Operations, Receipts and dead letters take this many bytes in etcd, the Inbox
                  is Stalled: new requests get 503, and other sources wait. It has no effect with a store. Default:
                  100Mi.'
                x-kubernetes-preserve-unknown-fields: true
              suspend:
                description: 'Take no new messages while true. Operations that exist go on. Default: false.'
                type: boolean
            x-kubernetes-validations:
            - rule: has(self.steps) != has(self.template)
              message: set exactly one of steps, template
            - rule: has(self.key) == has(oldSelf.key) && (!has(self.key) || self.key == oldSelf.key)
              message: key is immutable, because repeats would run again under a new one; create another Inbox
            - rule: has(self.source.schedule) == has(oldSelf.source.schedule)
              message: the source cannot change to or from a schedule; create another Inbox
          status:
            description: Whether the Inbox can take messages. Only a schedule's changes with each one.
            type: object
            properties:
              observedGeneration:
                description: 'The generation that this status describes. Default: -1.'
                type: integer
              conditions:
                description: '`Ready`, `Reconciling` and `Stalled`, as kstatus reads them.'
                type: array
                items:
                  description: A kstatus condition.
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  properties:
                    type:
                      description: '`Ready`, `Reconciling` or `Stalled`.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                    observedGeneration:
                      description: The generation that this was worked out from.
                      type: integer
                x-kubernetes-list-type: atomic
              url:
                description: Where to send requests.
                type: string
              lastTick:
                description: The time of the last tick that the schedule has taken.
                type: string
              nextTick:
                description: The time of the tick after that. It is in the past while the Inbox is behind.
                type: string
              deadLetters:
                description: How many of its Operations are Failed. It may be a few seconds behind.
                type: integer
              stored:
                description: What counts against `maxStored`, rounded down to whole MiB. Not shown with a store.
                type: string
              pending:
                description: 'With a store: how many of its messages are unfinished. It may be a few seconds behind.'
                type: integer
              store:
                description: The store that has the records. An operator whose store is not this far waits.
                type: object
                properties:
                  id:
                    description: The id that the store gave itself when it was set up.
                    type: string
                  revision:
                    description: 'How far it had got. Default: 0.'
                    type: integer
                  isWaived:
                    description: 'Whether a person has said to go on even if the store has less. Default: false.'
                    type: boolean
              message:
                description: What the source is doing, or what is wrong and what to type next.
                type: string
            default:
              observedGeneration: -1
            x-kubernetes-map-type: atomic
