"""SQL text: dialects, tokenizing, rewriting, dependency analysis and column lineage."""
