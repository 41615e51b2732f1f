"""Access to Kubernetes: the client, logins, watches and impersonation."""
