"""Read-only access to a project's data: show, diff, graph and column lineage."""
