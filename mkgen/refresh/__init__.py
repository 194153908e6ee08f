"""Incremental refresh: brings a table up to date from the input rows that changed."""
