# A patch. The chart and `fixpoint manifests --store-secret` read it too.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fixpoint
spec:
  template:
    spec:
      # The files belong to root, so the operator reads them through this group.
      securityContext: {fsGroup: 65532}
      volumes:
        # 288 is 0440: libpq refuses a client key that others can read.
        - name: store
          secret: {secretName: fixpoint-store, defaultMode: 288}
      containers:
        - name: operator
          env:
            # Never optional: with no URL, the operator would keep its records in etcd.
            - name: FIXPOINT_STORE
              valueFrom:
                secretKeyRef: {name: fixpoint-store, key: url}
          volumeMounts:
            - {name: store, mountPath: /etc/fixpoint/store, readOnly: true}
