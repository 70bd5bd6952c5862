"""Spoils each call that membound makes, in turn. docs/faults.md explains it."""
