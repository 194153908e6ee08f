"""Column lineage: the input columns from which each output column is computed."""
