# What the operator does as itself. `object` and `job` steps act as their own ServiceAccount instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fixpoint
  labels: {app.kubernetes.io/name: fixpoint}
rules:
  # patch sets finalizers and annotations.
  - apiGroups: [fixpoint.dev]
    resources: [stacks, connections, templates]
    verbs: [get, list, watch, patch]
  # An Inbox creates Operations. `ttlAfterSuccess` deletes them, and `retention` their Receipts.
  - apiGroups: [fixpoint.dev]
    resources: [operations, receipts]
    verbs: [get, list, watch, create, patch, delete]
  # With a store, patch answers `fixpoint inbox get` in an annotation.
  - apiGroups: [fixpoint.dev]
    resources: [inboxes]
    verbs: [list, watch, patch]
  - apiGroups: [fixpoint.dev]
    resources: [stacks/status, operations/status, inboxes/status]
    verbs: [patch]
  # With these it notices a namespace or a cluster that has lost its Receipts.
  - apiGroups: [fixpoint.dev]
    resources: [namespacerecords]
    verbs: [get, list, create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # Reads serve secret(). Writes serve finalizers, `password`, `secretOutputs`, dead letters and bookmarks.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  # For `read.configMap` and the files of `migrations`.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # A finalizer keeps the rights of a Stack that is deleted together with them.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, patch]
  # Only its Pods tell whether a Job failed or was cut short.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
