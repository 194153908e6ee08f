"""The dependency graph: reference resolution, traversal, build steps and node selection."""
