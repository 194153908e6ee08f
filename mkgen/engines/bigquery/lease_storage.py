"""Stores the lease's holder in the description of an empty table, through the REST API.

That takes no job and no DML quota. A conditional update takes the place of a rename.
"""

from http import HTTPStatus

from mkgen.engines.bigquery.api import get_reference, suppress_statuses
from mkgen.engines.bigquery.connection import JobConnection
from mkgen.engines.bigquery.driver import bigquery
from mkgen.engines.bigquery.jobs import JobRunner
from mkgen.engines.lease_storage import LeaseStorage
from mkgen.model.relation_name import RelationName


class BigQueryLeaseStorage(LeaseStorage):
    def __init__(self, jobs: JobRunner, project: str, name_prefix: str) -> None:
        super().__init__(JobConnection(jobs), project, name_prefix)
        self._jobs, self._api = jobs, jobs.api
        self._etag: str | None = None  # of the last read, if the table existed
        self._revoked_token = ""
        self._is_dropped = False

    def try_create(self, holder: str) -> bool:
        """A table allows five updates in ten seconds, so a waiting run only reads."""
        if self._revoked_token:
            return self._try_take_over(holder)
        if self._etag is not None:
            return False
        self._api.create_dataset(self.name.database, self.name.schema)
        table = bigquery.Table(get_reference(self.name))
        table.description = holder
        with suppress_statuses(HTTPStatus.CONFLICT):
            self._api.send_request(self._api.client.create_table, table)
            return True
        return self.read_holder() == holder  # the client may have sent the request twice

    def _try_take_over(self, holder: str) -> bool:
        """Of several runs that have read the same etag, one succeeds."""
        self._revoked_token = ""
        with suppress_statuses(HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_FOUND):
            self.write_holder(holder)
        return self.read_holder() == holder

    def write_holder(self, holder: str, command: str = "") -> None:
        etag, self._etag = self._etag, None
        self._api.patch_table(self.name, {"description": holder}, etag)

    def read_holder(self) -> str:
        table = self._api.find_table(self.name)
        self._etag = table.get("etag", "") if table else None
        return str(table.get("description") or "") if table else ""

    def try_revoke(self, token: str) -> RelationName | None:
        """The next `try_create` replaces the holder that was last read."""
        self._revoked_token = token
        self._jobs.has_foreign_orphans = True
        return self.name

    def drop_relation(self, name: RelationName) -> None:
        """The lease is its own tombstone. A second request could delete the next run's."""
        if not self._is_dropped:
            self._is_dropped = True
            self._api.delete_table_once(name)
