"""Python models: `model(dbt, session)` runs in this process, and returns the rows to store."""

import ast
import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

lazy import pyarrow  # type: ignore[import-untyped]

from mkgen.cache.files import CACHE_DIRECTORY
from mkgen.context.node_context import NodeContext
from mkgen.database.write_log import ANY_KEY
from mkgen.errors import MkgenError
from mkgen.model.node import Node
from mkgen.render.compile import inline_ephemeral_models
from mkgen.render.dbt_api.relation import Relation

RESULT_NAME = "mkgen_python_result"
WRITING_METHODS = frozenset({"create", "create_view", "insert_into", "to_table", "to_view"})


class _This(SimpleNamespace):
    def __repr__(self) -> str:
        return str(self.name)


class _Config(SimpleNamespace):
    def __call__(self, **settings: Any) -> None:
        """`dbt.config(...)` was evaluated when the project was parsed."""


def run_python_model(context: NodeContext) -> str:
    """Return a query for the rows that the model returned."""
    node = context.node
    if (method := node.config.get("submission_method")) not in (None, "local"):
        message = f"the config `submission_method` must be 'local', got {method!r}"
        raise MkgenError(message, hint="remove it; Python models run in mkgen's process")
    session = context.engine.loader.get_python_session(context.connection)
    dbt = _create_dbt_object(context, session)
    module: dict[str, Any] = {"__name__": f"dbt_model_{node.name}", "__file__": node.path}
    context.connection.begin()
    if _may_write(node.code):
        context.session.mark_modified({ANY_KEY})
    os.makedirs(CACHE_DIRECTORY, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # A worker thread has no event loop, which libraries expect to find.
        asyncio.set_event_loop(stack.enter_context(contextlib.closing(asyncio.new_event_loop())))
        with _convert_errors(node):
            exec(compile(node.code, node.path, "exec"), module)
            result = module["model"](dbt, session)
            check_cancelled = context.database.connections.raise_if_cancelled
            result = stack.enter_context(_spool_result(result, check_cancelled))
            for value in module.values():
                if _is_instance(value, "pyarrow", "RecordBatchReader"):
                    value.close()  # one that was not read to its end keeps the connection busy
            _restore_transaction(session)
            session.register(RESULT_NAME, result)
        temp_table = context.stage_query("mkgen_python_rows", f"select * from {RESULT_NAME}")
        session.unregister(RESULT_NAME)
    context.database.input_snapshot.invalidate_digests()  # the model may have written files
    return f"select * from {temp_table}"


def _create_dbt_object(context: NodeContext, session: Any) -> SimpleNamespace:
    render_context = context.create_render_context()

    def read_relation(function_name: str, *names: str, **version: Any) -> Any:
        relation = render_context.call_macro(function_name, *names, **version)
        # As in dbt, --empty limits only sources: Python code may not work without rows.
        if function_name == "ref" and isinstance(relation, Relation):
            relation = relation.render()
        return session.sql(inline_ephemeral_models(render_context, f"select * from {relation}"))

    return SimpleNamespace(
        ref=partial(read_relation, "ref"),
        source=partial(read_relation, "source"),
        config=_Config(get=render_context.config.get, meta_get=render_context.config.meta_get),
        this=_This(name=context.relation_sql, **context.relation._asdict()),
        is_incremental=bool(render_context.call_macro("is_incremental")),
    )


def _may_write(code: str) -> bool:
    """Whether `code` uses the connection that `model` receives, or writes through a relation."""
    tree = ast.parse(code)
    connection_names = {
        parameter.arg
        for function in tree.body
        if isinstance(function, ast.FunctionDef) and function.name == "model"
        for parameter in [*function.args.posonlyargs, *function.args.args][1:]
    }
    return any(
        (isinstance(node, ast.Name) and node.id in connection_names)
        or (isinstance(node, ast.Attribute) and node.attr in WRITING_METHODS)
        for node in ast.walk(tree)
    )


def _restore_transaction(session: Any) -> None:
    """After `session.commit()` in the model, its table would be committed before it is tested."""
    first, second = (session.execute("select txid_current()").fetchall() for _ in range(2))
    if first != second:
        session.begin()


@contextlib.contextmanager
def _convert_errors(node: Node) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == node.path]
        is_import_error = isinstance(error, ModuleNotFoundError)
        hint = "install it in mkgen's Python environment" if is_import_error else None
        message, line = f"{type(error).__name__}: {error}", frames[-1].lineno if frames else None
        raise MkgenError(message, path=node.path, line=line, hint=hint) from None


@contextlib.contextmanager
def _spool_result(result: Any, check_cancelled: Callable[[], None]) -> Iterator[Any]:
    """Yield an equivalent of `result` that DuckDB can scan without running the model's code.

    A lazy result is spooled to a file: it may read from the model's connection, which cannot write
    a table at the same time. A second connection would be outside the model's transaction.
    """
    if (reader := _open_reader(result)) is None:
        yield result
        return
    with tempfile.TemporaryFile(dir=CACHE_DIRECTORY) as file:
        with reader, pyarrow.ipc.new_stream(file, reader.schema) as writer:
            for batch in reader:
                check_cancelled()
                writer.write_batch(batch)
        file.seek(0)
        yield pyarrow.ipc.open_stream(file)


def _open_reader(result: Any) -> Any:
    """Return a `RecordBatchReader`, or None for a query or a materialized result."""
    if _is_instance(result, "pyarrow", "RecordBatchReader"):
        return result
    if _is_instance(result, "pyarrow.dataset", "Scanner"):
        return result.to_reader()
    if _is_instance(result, "polars", "LazyFrame"):
        return pyarrow.RecordBatchReader.from_stream(result.collect_batches())
    if not isinstance(result, Iterator):
        return None
    first = next(result, None)
    if not isinstance(first, pyarrow.RecordBatch):
        raise TypeError(
            "an iterator must yield at least one pyarrow.RecordBatch;"
            " pyarrow.RecordBatchReader.from_batches(schema, batches) may be empty"
        )
    return pyarrow.RecordBatchReader.from_batches(first.schema, itertools.chain([first], result))


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Does not import the module: if it is not loaded, `value` cannot be of its class."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
