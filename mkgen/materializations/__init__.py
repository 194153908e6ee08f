"""A class for each materialization. `base` has the interface, and `registry` the list."""
