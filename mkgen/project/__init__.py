"""Loads a project's files, profile and packages into unparsed nodes."""
