"""The immutable values that all layers share: nodes, plans, relation names and requests."""
