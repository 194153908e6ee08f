"""Proves which output rows of a query can depend on which input rows. Reads no rows."""
