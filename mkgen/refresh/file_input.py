"""The changes of a set of files. An index lists the keys in each file, and no other values."""

from collections.abc import Collection

from mkgen.engines.refresh_support import FileReader
from mkgen.errors import DatabaseError
from mkgen.refresh.cost_model import MAX_SMALL_INPUT_ROWS, CostLimit
from mkgen.refresh.errors import UnprovenError
from mkgen.refresh.inputs import KeyIndex, RestrictedScan, TrackedInput
from mkgen.refresh.key_sets import KeyQuery, KeySet, format_key_condition
from mkgen.refresh.query_template import Scan, format_empty_query
from mkgen.refresh.terms import Terms
from mkgen.refresh.workspace import Workspace
from mkgen.sql.dialect import Schema
from mkgen.staleness.file_guard import read_file_signatures
from mkgen.state.refresh_record import FileSetRecord
from mkgen.state.stable_digest import compute_stable_digest

BYTES_PER_ROW = 20  # to compare the size of files with that of tables


class FileInput(TrackedInput):
    """A changed or renamed file counts as one file removed and one added."""

    needs_indexes = True

    def __init__(self, workspace: Workspace, reader: FileReader, old: FileSetRecord | None) -> None:
        super().__init__(workspace)
        self._reader = reader
        self._paths = reader.list_files(workspace.connection)
        signatures = read_file_signatures(self._paths)
        if not self._paths or signatures.keys() != set(self._paths):
            raise UnprovenError("a path that is a directory, or matches no local file")
        get_digest = workspace.context.database.input_snapshot.get_digest
        self._file_ids = {
            path: int(compute_stable_digest(path, get_digest(f"file:{path}"))[:15], 16)
            for path in self._paths
        }
        self._sizes = {path: size / BYTES_PER_ROW for path, (size, *_) in signatures.items()}
        self._subsets: dict[frozenset[str], str] = {}
        old_ids = set(old.file_ids if old else ())
        self._added_paths = {path for path, i in self._file_ids.items() if i not in old_ids}
        self._removed_ids = old_ids.difference(self._file_ids.values())
        self.record = self._create_record(old)
        self.is_changed = bool(self._added_paths or self._removed_ids)
        self.size = sum(self._sizes.values())
        self.changed_size = sum(self._sizes[path] for path in self._added_paths)
        self.definition = (self.record.schema, self.record.detected_options)

    def has_changed_rows(self, sign: int) -> bool:
        return sign > 0 or not self._removed_ids

    def format_changed_rows(self, scan: Scan, sign: int) -> str:
        return self._format_rows(scan.schema, self._added_paths if sign >= 0 else ())

    def restrict_scan(self, scan: Scan, key: Terms, keys: KeySet) -> RestrictedScan:
        workspace = self._workspace
        values = self.format_values(scan, key)
        paths = self._paths
        if index := self.indexes.get(values):
            table = workspace.format_stored_table(index.name)
            condition = index.format_membership(workspace, keys)
            sql = f"select distinct file_id from {table} where {condition}"
            file_ids = {file_id for (file_id,) in workspace.connection.execute(sql).rows}
            paths = [path for path in paths if self._file_ids[path] in file_ids]
        rows = self._format_rows(scan.schema, paths)
        condition = format_key_condition(workspace, key, scan.schema, keys)
        sql = f"select * from ({rows}) as t where {condition}"
        return RestrictedScan(sql, sum(self._sizes[path] for path in paths))

    def _create_record(self, old: FileSetRecord | None) -> FileSetRecord:
        """Inference is slow, so it is repeated only if its result may differ."""
        reader = self._reader
        connection = self._workspace.connection
        file_ids = tuple(self._file_ids.values())
        sample = connection.dialect.list_sampled_files(self._paths, reader.has_sampling_options)
        sample_digest = compute_stable_digest([self._file_ids[path] for path in sample])
        if old and old.file_ids[0] == file_ids[0]:
            options = old.detected_options
            is_extended = reader.is_schema_union and not self._removed_ids
            if old.sample_digest == sample_digest or (
                is_extended and self._find_subset_reader(old.schema, self._added_paths)
            ):
                return FileSetRecord(file_ids, sample_digest, old.schema, options)
        else:
            detected = reader.detect_options(connection, self._paths[0])
            options = compute_stable_digest(file_ids[0] if detected is None else detected)
        schema = connection.describe_query(f"select * from {reader.sql}")
        return FileSetRecord(file_ids, sample_digest, schema, options)

    def _create_index(self, index: KeyIndex) -> None:
        # Only a large input repays the sample.
        is_grouped = self.size <= MAX_SMALL_INPUT_ROWS or self._has_repeated_keys(
            self._format_entries(index, self._paths[:1], is_grouped=False)
        )
        self._workspace.store_query(
            index.name, self._format_entries(index, self._paths, is_grouped)
        )

    def _update_index(self, index: KeyIndex, limit: CostLimit) -> KeyQuery:
        workspace = self._workspace
        table = workspace.format_stored_table(index.name)
        queries = []
        if self._removed_ids:
            condition = f"file_id in ({', '.join(map(str, sorted(self._removed_ids)))})"
            removed = workspace.stage_query(f"select key from {table} where {condition}")
            workspace.connection.execute(f"delete from {table} where {condition}")
            queries.append(f"select key from {removed}")
        if self._added_paths:
            added = workspace.stage_query(self._format_entries(index, self._added_paths))
            workspace.connection.execute(f"insert into {table} select * from {added}")
            queries.append(f"select key from {added}")
        return KeyQuery(" union all ".join(queries), index.has_values)

    def _format_entries(
        self, index: KeyIndex, paths: Collection[str], is_grouped: bool = True
    ) -> str:
        quote = self._workspace.dialect.quote_string
        file_ids = ", ".join(f"({quote(path)}, {self._file_ids[path]})" for path in set(paths))
        rows = self._format_rows(self.record.schema, paths, with_path=True)
        keys = f"select mkgen_file, {index.format_key(self._workspace)} as key from ({rows}) as t"
        sql = (
            f"select cast(file_id as bigint) as file_id, key from ({keys}) as t"
            f" join (values {file_ids}) as files(mkgen_file, file_id) using (mkgen_file)"
        )
        return f"{sql} group by file_id, key order by file_id, key" if is_grouped else sql

    def _format_rows(self, schema: Schema, paths: Collection[str], with_path: bool = False) -> str:
        """`schema` is that of the files, and may add their implicit path column."""
        workspace = self._workspace
        if not paths:
            return format_empty_query(workspace.dialect, schema)
        quote = workspace.dialect.quote_identifier
        path_column = quote(self._reader.path_column)
        columns = workspace.quote_columns(self.record.schema)
        implicit_name = self._reader.implicit_path_column
        has_implicit = implicit_name not in (name.lower() for name, _ in self.record.schema)
        if has_implicit and (with_path or len(schema) > len(columns)):
            columns.append(f"{path_column} as {quote(implicit_name)}")
        if with_path:
            columns.append(f"{path_column} as mkgen_file")
        return f"select {', '.join(columns)} from {self._format_source(frozenset(paths))}"

    def _format_source(self, paths: frozenset[str]) -> str:
        """Return a FROM item with a filter, which reads `paths` as the model's own call does."""
        if len(paths) == len(self._file_ids):
            return self._reader.format_whole()
        if paths not in self._subsets:
            dialect = self._workspace.dialect
            source = (
                self._find_subset_reader(self.record.schema, paths) or self._reader.format_whole()
            )
            literals = ", ".join(map(dialect.quote_string, sorted(paths)))
            path_column = dialect.quote_identifier(self._reader.path_column)
            self._subsets[paths] = f"{source} where {path_column} in ({literals})"
        return self._subsets[paths]

    def _find_subset_reader(self, schema: Schema, paths: Collection[str]) -> str | None:
        """Return None unless the first file and `paths` alone are inferred to have `schema`."""
        source = self._reader.format_subset(
            [p for p in self._paths if p in paths or p == self._paths[0]]
        )
        try:
            actual = self._workspace.connection.describe_query(f"select * from {source}")
        except DatabaseError:
            return None
        is_same = (
            tuple(c for c in actual if c in schema or c[0] != self._reader.path_column) == schema
        )
        return source if is_same else None
