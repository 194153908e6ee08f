"""Data tests and unit tests."""
