"""`mkgen reader`, the subprocess of `mkgen.read`: prints a pickled result or error message."""

import itertools
import os
import pickle

from mkgen.cli.options.flags import create_parser, enter_project, open_project
from mkgen.errors import MkgenError, redact_secrets
from mkgen.query.notebook import ReadResult
from mkgen.query.rows import RowRequest, list_unique_names, open_rows
from mkgen.util.cancellation import exit_with_parent

BATCH_ROW_COUNT = 4096


def main(command: str, argv: list[str]) -> None:
    exit_with_parent(os.getppid())
    # Redirect stdout to stderr, so that a template's or driver's output cannot corrupt the pickle.
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)
        try:
            response: ReadResult | str = _read_columns(command, argv)
        except (MkgenError, OSError) as error:
            response = redact_secrets(str(error))
        pickle.dump(response, pipe, pickle.HIGHEST_PROTOCOL)


def _read_columns(command: str, argv: list[str]) -> ReadResult:
    parser = create_parser(command, "", "")
    parser.add_argument("name")
    parser.add_argument("--limit", type=int)
    args = parser.parse_arguments(argv)
    request = enter_project(args)
    with open_project(request) as project:
        query, warnings = RowRequest(args.name, limit=args.limit), list[str]()
        with open_rows(project, request, query, lambda _, sql, *__: sql, warnings.append) as result:
            columns = {name: list[object]() for name in list_unique_names(result.schema)}
            for batch in itertools.batched(result.rows, BATCH_ROW_COUNT, strict=False):
                for column, values in zip(columns.values(), zip(*batch, strict=True), strict=True):
                    column += values
    column_types = [data_type for _, data_type in result.schema]
    return ReadResult(columns, column_types, list(map(redact_secrets, warnings)))
