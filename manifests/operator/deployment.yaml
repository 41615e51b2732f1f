apiVersion: apps/v1
kind: Deployment
metadata:
  name: fixpoint
  labels: {app.kubernetes.io/name: fixpoint}
spec:
  # One leads. Both take inbox requests.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: fixpoint}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fixpoint}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: spool}
    spec:
      serviceAccountName: fixpoint
      enableServiceLinks: false
      # 5 s of preStop, up to 45 s for calls in flight, and time to release the Lease.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fixpoint}
      volumes:
        # Large bodies wait here for room in memory. They take at most 2 GiB.
        - {name: spool, emptyDir: {sizeLimit: 3Gi}}
      containers:
        - name: operator
          image: fixpoint:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --health-address=:8081
            - --inbox-address=:8080
            - --inbox-url=http://fixpoint.$(POD_NAMESPACE).svc
            - --lease-name=fixpoint
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: TMPDIR, value: /var/spool/fixpoint}
          volumeMounts:
            - {name: spool, mountPath: /var/spool/fixpoint}
          ports:
            - {name: inbox, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Keeps the inbox open until the Service has stopped sending to this Pod.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # Costly expressions run in child processes, which may take 896 MiB between them.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
