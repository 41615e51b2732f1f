"""The protocols of `once` and `ensure`, as tables and pure functions."""
