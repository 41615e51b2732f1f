image:
  # No image is published: build one with `make image`, and push it where the cluster can pull it.
  repository: fixpoint
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Watch only the release's namespace, with no cluster-wide object or right. The CRDs must exist.
singleNamespace: false
# Install and upgrade the CRDs. They stay on uninstall, since deleting them would delete every Receipt.
crds: true
# Add Fixpoint's kinds to the built-in view, edit and admin roles.
userRoles: true

store:
  # Keep the records in PostgreSQL, whose URL is in this Secret of the release's namespace. Default: in etcd.
  # The Secret is also mounted at /etc/fixpoint/store, for the certificates that the URL names.
  secretName: ""
  key: url

# Part of every idempotency key. Give each cluster that shares a target its own, and never change it.
keyScope: ""
# The inbox's public address, for the status of Inboxes. Default: the Service's.
inboxUrl: ""
# More options for `fixpoint run`, such as --deny-network=10.0.0.0/8.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  # Costly expressions run in child processes, which may take 896 MiB between them.
  limits: {memory: 2Gi}
# Keep it 15 s above --drain-timeout, which is 45s by default.
terminationGracePeriodSeconds: 60

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

monitoring:
  # A PodMonitor, a PrometheusRule and a Grafana dashboard. It needs the Prometheus Operator's CRDs.
  enabled: false
  # What your Prometheus selects them by, such as `release: kube-prometheus-stack`.
  labels: {}
