"""Runs mkgen as a version whose analysis treats every `select *` as reading all columns."""

from unittest import mock

from mkgen.cli import main
from mkgen.sql.dependencies import columns

if __name__ == "__main__":
    with mock.patch.object(columns, columns.is_forwarding_star.__name__, return_value=False):
        main()
