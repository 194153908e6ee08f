"""Collects a node's inputs, and decides whether the node must be rebuilt."""
