"""Pruning orphaned relations and compacting database files."""
