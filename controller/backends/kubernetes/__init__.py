"""Keeps owners, Receipts, Connections and Secrets in the cluster."""
