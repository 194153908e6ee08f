"""Argument parsing and setup that several commands share."""
