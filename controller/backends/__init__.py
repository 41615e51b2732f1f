"""Implementations of the ports of a pass."""
