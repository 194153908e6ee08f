"""`mkgen.read`: loads a node's rows into a notebook or a script.

A subprocess runs the query, so that the caller's working directory, signal handlers, modules and
connections are unaffected, and no lock outlives the call.
"""

import importlib
import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from mkgen.errors import MkgenError
from mkgen.util.resources import PACKAGE_DIRECTORY

OutputType = Literal["pandas", "dicts", "columns"]
_INTEGER_TYPE = re.compile(r"u?(tiny|small|big|huge)?int(eger|64)?")
_INFERRED_TYPE = re.compile(
    r"double( precision)?|float(64)?|real|timestamp[^\[]*|datetime|text|string|varchar(\(\d+\))?"
)


class StaleWarning(UserWarning):
    """The rows may differ from what the next `make` would produce."""


class ReadResult(NamedTuple):
    columns: dict[str, list[Any]]
    data_types: list[str]
    warnings: list[str]


def read(
    name: str,
    *,
    project_dir: str | os.PathLike[str] | None = None,
    target: str | None = None,
    vars: Mapping[str, Any] | str | None = None,
    profiles_dir: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    into: OutputType = "pandas",
) -> Any:
    """Return the rows of `mkgen show NAME` as a DataFrame, a list of dicts or a dict of lists.

    Builds nothing. Issues `StaleWarning` if the node or an ancestor is out of date, and raises
    `mkgen.errors.MkgenError` if the rows cannot be read.
    """
    if into not in get_args(OutputType):
        raise ValueError(f"`into` must be one of {', '.join(get_args(OutputType))}, got {into!r}")
    if limit is not None and limit < 0:
        raise ValueError(f"`limit` must not be negative, got {limit}")
    try:
        pandas = importlib.import_module("pandas") if into == "pandas" else None
    except ImportError:
        hint = "pip install pandas, or pass into='dicts' or into='columns'"
        raise MkgenError("into='pandas' requires pandas", hint=hint) from None
    vars_text = json.dumps(dict(vars), default=str) if isinstance(vars, Mapping) else vars
    options = {"project-dir": project_dir, "profiles-dir": profiles_dir, "target": target}
    options |= {"vars": vars_text, "limit": None if limit is None else str(limit)}
    flags = [f"--{option}={value}" for option, value in options.items() if value is not None]
    columns, data_types, messages = _run_reader([*flags, "--", name])
    for message in messages:
        warnings.warn(message, StaleWarning, stacklevel=2)
    if into == "dicts":
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if pandas is None:
        return columns
    for (column, values), data_type in zip(columns.items(), data_types, strict=True):
        columns[column] = pandas.Series(values, dtype=_choose_dtype(data_type.lower(), values))
    return pandas.DataFrame(columns)


def _run_reader(arguments: list[str]) -> ReadResult:
    # The caller may have imported mkgen through a `sys.path` entry that the subprocess lacks.
    import_path = os.path.dirname(PACKAGE_DIRECTORY)
    script = f"import runpy, sys; sys.path.append({import_path!r}); runpy.run_module('mkgen')"
    command = [sys.executable, "-P", "-c", script, "reader", *arguments]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip()
        raise MkgenError(f"the reader exited with status {process.returncode}\n{stderr}".strip())
    result: ReadResult | str = pickle.loads(process.stdout)
    if isinstance(result, str):
        raise MkgenError(result)
    return result


def _choose_dtype(data_type: str, values: Sequence[Any]) -> str | None:
    """By default, pandas converts integers to floats if any value is missing."""
    if _INTEGER_TYPE.fullmatch(data_type):
        may_overflow = data_type in ("hugeint", "uhugeint", "ubigint")
        if may_overflow and not all(-(2**63) <= (value or 0) < 2**63 for value in values):
            return "object"
        return "Int64" if None in values else "int64"
    if data_type in ("boolean", "bool"):
        return "boolean" if None in values else "bool"
    return None if _INFERRED_TYPE.fullmatch(data_type) else "object"
