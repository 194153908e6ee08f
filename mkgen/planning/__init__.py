"""Builds a plan from unparsed nodes (parse, link, compile), and caches it between runs."""
