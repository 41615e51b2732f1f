"""An Inbox on PostgreSQL, beside DBOS and a hand-written key table that do the same job."""
