"""Runs a request: the supervisor, the scheduler that it starts, and the console."""
