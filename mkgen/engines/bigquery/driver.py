"""Imports Google's client without its optional DataFrame support, which doubles the import time."""

import sys

_hidden_names = {"pandas", "pyarrow", "numpy"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_hidden_names))  # type: ignore[arg-type]
try:
    from google.cloud import bigquery
finally:
    for _name in _hidden_names:
        del sys.modules[_name]

__all__ = ["bigquery"]
