# Without the Prometheus Operator, save what is under `spec` as a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fixpoint
  labels: {app.kubernetes.io/name: fixpoint}
spec:
  groups:
    - name: fixpoint-operator
      rules:
        - alert: FixpointDown
          expr: absent(fixpoint_leader)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of Fixpoint can be scraped.
            description: Run `kubectl get pods -A -l app.kubernetes.io/name=fixpoint`.
        - alert: FixpointHasNoLeader
          expr: max by (job) (fixpoint_leader) == 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: No replica of {{ $labels.job }} holds the Lease, so no Stack or Operation is reconciled.
            description: The operator's log says why it cannot use the Lease.
        - alert: FixpointPassesCrash
          # The second half sees the first crash, when the series has no earlier sample to rise from.
          expr: |-
            count by (job) (
              increase(fixpoint_reconciles_total{result="crash"}[15m]) > 0
              or (fixpoint_reconciles_total{result="crash"} > 0
                  unless fixpoint_reconciles_total{result="crash"} offset 15m)
            )
          labels: {severity: warning}
          annotations:
            summary: A pass of {{ $labels.job }} ended in an unexpected error.
            description: The operator's log has the owner and the traceback. Please report it.
        - alert: FixpointApiErrors
          # Rows are counted apart, or their number would hide the failures of Stacks and Operations.
          expr: |-
            sum by (job) (rate(fixpoint_reconciles_total{kind!="Row", result="api_error"}[10m]))
            / sum by (job) (rate(fixpoint_reconciles_total{kind!="Row"}[10m])) > 0.2
            or
            sum by (job) (rate(fixpoint_reconciles_total{kind="Row", result="api_error"}[10m]))
            / sum by (job) (rate(fixpoint_reconciles_total{kind="Row"}[10m])) > 0.2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              The API server or the store fails {{ $value | humanizePercentage }} of the passes of {{ $labels.job }}.
            description: The operator's log names the request. Check the API server, quotas, RBAC and any store.
        - alert: FixpointFallsBehind
          expr: |-
            histogram_quantile(0.9,
              sum by (job, le) (rate(fixpoint_queue_wait_seconds_bucket{priority!="routine"}[10m]))) > 30
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Changes wait {{ $value | humanizeDuration }} before {{ $labels.job }} starts on them.
            description: Give the operator more CPU, or raise --max-passes-per-namespace if targets are slow.

    - name: fixpoint-resources
      rules:
        - alert: FixpointStepInDoubt
          expr: max by (namespace, kind) (fixpoint_owners{phase="InDoubt"}) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.kind }}s in {{ $labels.namespace }} made a call whose outcome nobody knows."
            description: >-
              Find them with `kubectl get {{ $labels.kind }}s.fixpoint.dev -n {{ $labels.namespace }}`,
              look at the target, and run the `fixpoint resolve` command that the status gives.
        - alert: FixpointOwnerStalled
          expr: max by (namespace, kind, phase) (fixpoint_owners{phase=~"Failed|Conflict|Invalid"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }}s in {{ $labels.namespace }} are in the phase {{ $labels.phase }}."
            description: >-
              Find them with `kubectl get {{ $labels.kind }}s.fixpoint.dev -n {{ $labels.namespace }}`.
              `fixpoint describe` says what to type next. A failed Operation counts until it is deleted.
        - alert: FixpointCleanupStuck
          expr: max by (namespace, kind, phase) (fixpoint_owners{phase=~"Undoing|Deleting"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }}s in {{ $labels.namespace }} have been {{ $labels.phase }} for 30 minutes."
            description: >-
              Find them with `kubectl get {{ $labels.kind }}s.fixpoint.dev -n {{ $labels.namespace }}`.
              The status names what blocks each.
        - alert: FixpointTargetFailing
          expr: |-
            sum by (namespace, action) (rate(fixpoint_calls_total{outcome=~"NotYet|Unknown"}[15m]))
            / sum by (namespace, action) (rate(fixpoint_calls_total[15m])) > 0.5
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Most {{ $labels.action }} calls from {{ $labels.namespace }} do not get through.
            description: The last error is in the status; see `kubectl get fixpoint -n {{ $labels.namespace }}`.
        - alert: FixpointDriftKeepsReturning
          expr: sum by (namespace) (increase(fixpoint_drift_repaired_total[15m])) > 0
          for: 2h
          labels: {severity: info}
          annotations:
            summary: Something in {{ $labels.namespace }} keeps changing what a Stack declares.
            description: The operator's log names the step. Stop the other writer, or leave the field to it.

    # Silent without a store.
    - name: fixpoint-store
      rules:
        - alert: FixpointStoreDown
          expr: min by (job, instance) (fixpoint_store_up) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Replica {{ $labels.instance }} cannot reach the store, or the store lacks an Inbox's keys.
            description: >-
              Its log, or `kubectl get inboxes.fixpoint.dev -A`, says which. Check PostgreSQL, and the URL in the
              store's Secret.
        - alert: FixpointStoreErrors
          expr: |-
            sum by (job) (rate(fixpoint_store_errors_total[10m]))
            / sum by (job) (rate(fixpoint_store_request_duration_seconds_count[10m])) > 0.05
            and on (job) max by (job) (fixpoint_store_up) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The store fails {{ $value | humanizePercentage }} of the requests of {{ $labels.job }}.
            description: The operator's log has the errors. Check PostgreSQL's disk and its limit on connections.
        - alert: FixpointStoreSlow
          expr: |-
            histogram_quantile(0.9,
              sum by (job, le) (rate(fixpoint_store_request_duration_seconds_bucket[10m]))) > 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A tenth of the requests of {{ $labels.job }} to the store take {{ $value | humanizeDuration }} or more.
            description: Check PostgreSQL's disk, locks and synchronous replicas, and the operator's CPU.
        - alert: FixpointInboxFallsBehind
          expr: max by (namespace, inbox) (fixpoint_inbox_lag_seconds) > 60
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              A message of Inbox {{ $labels.namespace }}/{{ $labels.inbox }} has been due for
              {{ $value | humanizeDuration }}, and no replica has taken it.
            description: Add replicas, or give them more CPU.
        - alert: FixpointLanesWait
          # Age alone is no trouble, since a step may wait for days.
          expr: |-
            max by (namespace, inbox) (fixpoint_inbox_oldest_pending_seconds) > 3600
            and max by (namespace, inbox) (fixpoint_inbox_lanes_waiting) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              Messages of Inbox {{ $labels.namespace }}/{{ $labels.inbox }} wait behind others, and its oldest
              has been unfinished for {{ $value | humanizeDuration }}.
            description: >-
              `kubectl get operations.fixpoint.dev -n {{ $labels.namespace }} -L fixpoint.dev/inbox`
              lists those that are stuck or need a person. If there is none, a `wait` step may hold the lane.
        - alert: FixpointInboxOverflows
          # FixpointStepInDoubt and FixpointOwnerStalled see only the messages that have an Operation.
          expr: max by (namespace, inbox) (fixpoint_inbox_hidden) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: >-
              {{ $value }} messages of Inbox {{ $labels.namespace }}/{{ $labels.inbox }} need a person but have no
              Operation yet. Some may be in doubt.
            description: >-
              They appear as you resolve those that
              `kubectl get operations.fixpoint.dev -n {{ $labels.namespace }} -L fixpoint.dev/inbox` lists.
