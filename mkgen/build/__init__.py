"""Builds one step: staleness check, hooks, write, tests and commit."""
