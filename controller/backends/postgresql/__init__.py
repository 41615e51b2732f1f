"""The records in PostgreSQL. docs/architecture.md says how the parts fit."""
