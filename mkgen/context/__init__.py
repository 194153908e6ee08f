"""The immutable contexts of a run and of one node in it."""
