# Generated from controller/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: receipts.fixpoint.dev
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: fixpoint.dev
  scope: Namespaced
  names:
    kind: Receipt
    listKind: ReceiptList
    plural: receipts
    singular: receipt
    shortNames:
    - fxreceipt
    categories:
    - fixpoint
  versions:
  - name: v1alpha1
    served: true
    storage: true
    selectableFields:
    - jsonPath: .spec.template.name
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.owner.kind
    - name: Owner
      type: string
      jsonPath: .spec.owner.name
    - name: End
      type: string
      jsonPath: .spec.end.phase
    - name: Retention
      type: string
      jsonPath: .spec.retention
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The journal of one Stack or Operation. Only the operator writes it, and it outlives its owner.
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
            description: The journal of one Stack or Operation. Only the operator writes it, and it outlives its
              owner.
            type: object
            required:
            - format
            - owner
            - startedAt
            properties:
              format:
                description: The version of this layout.
                type: integer
                enum:
                - 1
                - 2
                - 3
              owner:
                description: The Stack or Operation that this is the journal of.
                type: object
                required:
                - kind
                - name
                properties:
                  kind:
                    description: Its kind.
                    type: string
                    enum:
                    - Stack
                    - Operation
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace, if it uses a Template of this one.
                    type: string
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
              startedAt:
                description: When the owner was first created.
                type: string
              retriedAt:
                description: When a failed Operation was last started again. Its `deadline` then counts from here.
                type: string
              isEditable:
                description: 'Whether an Operation has stalled on something that an edit may mend. Default: false.'
                type: boolean
              inputsHash:
                description: A hash of the owner's `inputs`.
                type: string
              stepsHash:
                description: A hash of the owner's `steps`.
                type: string
              template:
                description: A Template as it was when it was read. An Operation keeps the one that it started with.
                type: object
                required:
                - name
                - generation
                - steps
                properties:
                  name:
                    description: The Template's name.
                    type: string
                  generation:
                    description: Its generation.
                    type: integer
                  steps:
                    description: Its steps.
                    x-kubernetes-preserve-unknown-fields: true
                  outputs:
                    description: Its outputs.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  inputSchema:
                    description: Its schema.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              keptIn:
                description: If set, this holds nothing, and the owner's Receipt is in that namespace, with its
                  Template.
                type: string
              delivery:
                description: What an Inbox needs to recognise a repeat.
                type: string
              place:
                description: The lane and version of a message that has one, so that no older message runs after
                  it.
                type: string
              supersededBy:
                description: The higher version that had already run, if the steps were skipped for that.
                type: string
              retention:
                description: How long to keep this once its owner has ended and gone.
                type: string
              goneAt:
                description: When the owner was first found to be gone. `retention` counts from here.
                type: string
              keysExpireAt:
                description: When the targets will have forgotten the keys that were sent. The Receipt is kept until
                  then.
                type: string
              secrets:
                description: Each Secret key that the owner uses or wrote, as `name/key`, or `lent:name/key` for
                  that of a lent Connection. With it are the lengths and keyed hashes of the values that it has
                  had, so that they are hidden when a target quotes them.
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
                  x-kubernetes-list-type: atomic
              needs:
                description: What its recorded deletions need besides their Connections, as `Kind/name`, followed
                  by `/namespace` for what is lent. Each is held.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: atomic
              firstRound:
                description: 'The round that new steps start with. `fixpoint forget` raises it. Default: 0.'
                type: integer
              remakes:
                description: 'How many times an `ensure` step has made its thing anew. Default: 0.'
                type: integer
              failure:
                description: Why an Operation is being undone.
                type: object
                required:
                - step
                - message
                properties:
                  step:
                    description: The step that failed.
                    type: string
                  item:
                    description: The item that failed.
                    type: string
                  message:
                    description: Its error.
                    type: string
              end:
                description: How an Operation ended. A re-created Operation replays this.
                type: object
                required:
                - phase
                - at
                properties:
                  phase:
                    description: Succeeded or Failed.
                    type: string
                    enum:
                    - Running
                    - Ready
                    - Succeeded
                    - Undoing
                    - Failed
                    - InDoubt
                    - Conflict
                    - Invalid
                    - Suspended
                    - Deleting
                  at:
                    description: When.
                    type: string
                  outputs:
                    description: The Operation's outputs.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  hasEffects:
                    description: 'Whether a Failed Operation left a step done and not undone. Default: false.'
                    type: boolean
              isPage:
                description: 'Whether this only holds records for the owner''s Receipt, which names it in `pages`
                  or `archives`. Default: false.'
                type: boolean
              pages:
                description: Where older records are. A record in a later page, or in `records`, replaces one in
                  an earlier page.
                type: array
                items:
                  description: A Receipt that holds some of this one's records, and never changes.
                  type: object
                  required:
                  - name
                  - size
                  properties:
                    name:
                      description: Its name.
                      type: string
                    size:
                      description: The bytes of its records.
                      type: integer
                x-kubernetes-list-type: atomic
              archives:
                description: Where the records of earlier values of `per` are.
                type: array
                items:
                  description: Finished records of values of `per` that a step has moved on from, read only if it
                    goes back.
                  type: object
                  required:
                  - step
                  - page
                  - values
                  properties:
                    step:
                      description: The step's name now.
                      type: string
                    page:
                      description: The Receipt that holds them.
                      type: string
                    values:
                      description: The values of `per`.
                      type: array
                      items:
                        type: string
                      x-kubernetes-list-type: atomic
                    isRenamed:
                      description: 'Whether they have gone to the step''s new name, so that a new step of this one
                        needs other keys. Default: false.'
                      type: boolean
                x-kubernetes-list-type: atomic
              records:
                description: One entry for each step, item and `per` value. `fixpoint describe` shows them.
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-list-type: atomic
            x-kubernetes-map-type: atomic
