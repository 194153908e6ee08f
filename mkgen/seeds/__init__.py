"""Converts a seed's CSV file to one typed DuckDB query. Imports no database driver."""

from mkgen.seeds.query import SeedQuery as SeedQuery
from mkgen.seeds.query import infer_types as infer_types
from mkgen.seeds.query import load_speculatively as load_speculatively
