"""Generates the documentation site and the test report as self-contained HTML files."""
