# Keeps the records in PostgreSQL. List this folder under `components:`, and put the URL in the key `url`
# of the Secret fixpoint-store, in the operator's namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
