"""The interface for incremental refresh. An engine without it always rebuilds tables in full."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mkgen.engines.connection import Connection
from mkgen.sql.dialect import Schema


class FileReader(ABC):
    """One FROM item that reads files. Each row must depend on a single file."""

    sql: str
    path_column: str  # in the results of `format_subset`
    implicit_path_column: str  # readable by name although `*` omits it
    has_sampling_options: bool  # see `SqlDialect.file_sampling_options`
    is_schema_union: bool  # adding a file that has the whole schema leaves it unchanged

    @abstractmethod
    def list_files(self, connection: Connection) -> list[str]:
        """Return the paths in the order of reading, spelled as in `path_column`.

        Return none if the reader may read others, as it does for a directory.
        """

    @abstractmethod
    def detect_options(self, connection: Connection, first_path: str) -> object:
        """Return what is inferred from the first file besides the schema, and applied to all.

        None means that this cannot be determined.
        """

    @abstractmethod
    def format_whole(self) -> str:
        """Return `sql` with the column `path_column`. A filter on it must skip other files."""

    @abstractmethod
    def format_subset(self, paths: Sequence[str]) -> str:
        """Like `format_whole`, for `paths`, which begin with the first of all files.

        If its schema is that of the whole, it must read each file as the whole does.
        """


class RefreshSupport(ABC):
    row_id_column: str  # identifies a row of a table within a transaction

    @abstractmethod
    def format_key_hash(self, values: Schema) -> str:
        """`values` pairs SQL with its type. Values that `=` equates, or NULLs, get equal hashes."""

    @abstractmethod
    def format_try(self, expression: str) -> str:
        """Return SQL that is NULL where `expression` raises an error."""

    @abstractmethod
    def get_hash_type(self, data_type: str) -> str:
        """Key hashes of two types are comparable if this is equal for both."""

    @abstractmethod
    def find_comparison_type(self, left_type: str, right_type: str) -> str | None:
        """Return a hash type to which both can be cast without changing the result of `=`."""

    @abstractmethod
    def has_exact_equality(self, data_type: str) -> bool:
        """False if `=` equates values that a function can distinguish, such as 0.0 and -0.0."""

    @abstractmethod
    def is_range_type(self, data_type: str) -> bool:
        """Whether a range filter can skip rows, with bounds that survive a cast to text."""

    @abstractmethod
    def is_discrete_type(self, data_type: str) -> bool:
        """Whether it is an integer or a date, which an index can store in place of a hash."""

    @abstractmethod
    def has_default_collation(self, connection: Connection) -> bool:
        """Whether a setting makes `=` equate strings whose hashes differ."""

    @abstractmethod
    def schedule_compaction(self, connection: Connection, is_due: bool) -> None:
        """Unless `is_due`, leave changed tables uncompacted. The first call decides for the run."""

    @abstractmethod
    def list_aggregates(self, connection: Connection) -> frozenset[str]:
        """Return the names of aggregate functions, and of the macros that call one."""

    @abstractmethod
    def create_file_reader(self, function: str, arguments: Sequence[str]) -> FileReader | None:
        """`arguments` are SQL. Without a `function`, the only one is a path used as a table."""
