# What the operator does as itself. `object` and `job` steps act as their own ServiceAccount instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fixpoint
  labels: {app.kubernetes.io/name: fixpoint}
rules:
  # patch sets finalizers and annotations.
  - apiGroups: [fixpoint.dev]
    resources: [stacks, connections]
    verbs: [get, list, watch, patch]
  # An Inbox creates Operations. `ttlAfterSuccess` deletes them, and `retention` their Receipts.
  - apiGroups: [fixpoint.dev]
    resources: [operations, receipts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [fixpoint.dev]
    resources: [inboxes]
    verbs: [list, watch]
  - apiGroups: [fixpoint.dev]
    resources: [stacks/status, operations/status, inboxes/status]
    verbs: [patch]
  # Reads serve secret(). Writes serve `password`, `secretOutputs`, dead letters and bookmarks.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
