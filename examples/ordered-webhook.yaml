# Keeps a table in step with Stripe's subscriptions. Stripe sends events in any order, so those about one
# subscription take turns, and an older one that comes late is skipped.
# It also needs the Connection db (see tenant-stack.yaml), the Secret stripe, and the table:
#   CREATE TABLE subscriptions (id text PRIMARY KEY, status text);
apiVersion: fixpoint.dev/v1alpha1
kind: Inbox
metadata:
  name: subscriptions
  annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}
spec:
  source:
    http: {scheme: Stripe, secret: '${secret("stripe", "webhook")}'}
  when: ${message.body.type.startsWith("customer.subscription.")}
  orderKey: ${message.body.data.object.id}
  version: ${message.body.created}
  inputs:
    id: ${message.body.data.object.id}
    status: ${message.body.data.object.status}
  steps:
    - name: row
      ensure:
        rows:
          connection: db
          table: subscriptions
          key: [id]
          values:
            - {id: "${inputs.id}", status: "${inputs.status}"}
