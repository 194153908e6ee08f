"""Adds documented behavior to the emulator: job ids, table metadata, copies, locations and IAM."""

import re
import time
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import requests

from support.engines.bigquery_rules import (
    add_error_position,
    find_syntax_error,
    get_layout,
    has_partition_filter,
    parse_metadata,
)

BYTES_PER_ROW = 16
HIDDEN_COLUMN = "hidden_partition_time"  # stores _PARTITIONTIME
_NAME = r"((?:`[^`]+`|[\w-]+)(?:\.(?:`[^`]+`|\w+))+)"
_CREATE = re.compile(rf"(?is)create (or replace )?(table|(?:materialized )?view) {_NAME}")
_WRITE = re.compile(
    rf"(?i)\b(insert into|merge into|update|delete from|(?:truncate|alter|drop) (?:table|view))"
    rf"(?: if exists)?\s+{_NAME}"
)
_DCL = re.compile(rf"(?s)(grant|revoke) `(.+?)` on \w+ {_NAME} (?:to|from) (.*)")
_PARTITION_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}


class Reply(NamedTuple):
    status: int
    body: dict
    headers: dict = frozendict()


class JobError(Exception):
    """The arguments are the reason and the message."""


def create_error(status, reason, message):
    errors = [{"reason": reason, "message": message}]
    return Reply(status, {"error": {"code": status, "message": message, "errors": errors}})


def create_job(request, status):
    location = request["jobReference"].get("location") or "US"
    reference = request["jobReference"] | {"location": location}
    return request | {"jobReference": reference, "status": status, "statistics": {}}


def parse_name(text):
    """Return the dataset and the table. There is only one project."""
    return tuple(text.replace("`", "").split(".")[-2:])


class Service:
    def __init__(self, emulator_url):
        self.emulator_url = emulator_url
        self.jobs = {}
        self._session = requests.Session()
        self._tables = {}  # by name, the fields that replace the emulator's
        self._datasets = {}
        self._grants = set()
        self._hidden_job_ids = set()  # after a conflict, the next lookup may find no job
        self._clock = 0
        self._project_path = ""

    def handle_request(self, method, url, headers, content, body):
        path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)

        def forward_request():
            content_headers = {
                k: v
                for k, v in headers.items()
                if k.lower().startswith(("content", "x-up", "host"))
            }
            return self._send_request(method, url, data=content, headers=content_headers)

        match method, path.split("/")[3:]:
            case "POST", ["projects", project, "jobs"]:
                self._project_path = f"/bigquery/v2/projects/{project}"
                return self._insert_job(body)
            case "GET", ["projects", _, "jobs"]:
                states = [state.upper() for state in query["stateFilter"]]
                return Reply(
                    200, {"jobs": [j for j in self.jobs.values() if j["status"]["state"] in states]}
                )
            case _, ["projects", _, "jobs", job_id, *action] if job_id in self.jobs:
                if job_id in self._hidden_job_ids:
                    self._hidden_job_ids.remove(job_id)
                    return create_error(404, "notFound", f"Not found: Job {job_id}")
                job = self.jobs[job_id]
                if action and job["status"]["state"] != "DONE":
                    job["status"] = {"state": "DONE", "errorResult": {"reason": "stopped"}}
                return Reply(200, {"job": job} if action else job)
            case _, ["projects", project, "datasets", dataset, "tables", table]:
                self._project_path = f"/bigquery/v2/projects/{project}"
                return self._handle_table(method, (dataset, table), headers, body, forward_request)
            case _, ["projects", _, "datasets", *rest]:
                return self._handle_dataset(method, rest, query, body, forward_request())
        reply = forward_request()
        if load := reply.body.get("configuration", {}).get("load"):
            self._touch_table(_get_name(load["destinationTable"]))
        return reply

    def _send_request(self, method, url, **options):
        response = self._session.request(method, self.emulator_url + url, **options)
        location = response.headers.get("Location")
        body = response.json() if response.content else {}
        return Reply(response.status_code, body, {"Location": location} if location else {})

    def _execute_sql(self, sql):
        body = self._send_request("POST", f"{self._project_path}/queries", json={"query": sql}).body
        if errors := body.get("errors") or body.get("error", {}).get("errors"):
            raise JobError(errors[0]["reason"], errors[0]["message"])
        return body

    # Datasets and tables.

    def _handle_dataset(self, method, parts, query, body, reply):
        if reply.status != 200:
            return reply
        if not parts and method == "POST":
            self._datasets[body["datasetReference"]["datasetId"]] = reply.body["location"]
        elif not parts and query.get("all", [""])[0].lower() != "true":
            items = reply.body.get("datasets", ())
            reply.body["datasets"] = [
                d for d in items if d["datasetReference"]["datasetId"][0] != "_"
            ]
        elif parts[1:] == ["tables"] and method == "POST":
            self._touch_table(_get_name(reply.body["tableReference"]), {})
        elif parts[1:] == ["tables"]:
            keys = ("type", "creationTime", "timePartitioning", "rangePartitioning")
            for item in reply.body["tables"]:
                table = self._tables.get(_get_name(item["tableReference"]), {})
                item.update({key: table[key] for key in keys if key in table})
        return reply

    def _handle_table(self, method, name, headers, body, forward_request):
        """A patch may also set what only BigQuery can, such as `streamingBuffer`."""
        if method == "DELETE" or name[0] == "_bqemu_anonymous":  # the emulator's query results
            self._tables.pop(name, None)
            return forward_request()
        if (table := self._get_table(name)) is None:
            return (
                forward_request() if method == "GET" else create_error(404, "notFound", "Not found")
            )
        if method != "GET":
            if headers.get("If-Match") not in (None, table["etag"]):
                return create_error(412, "conditionNotMet", "Precondition check failed.")
            self._touch_table(name)
            self._tables[name] |= body
            self._add_columns(name, table, body.get("schema", {}).get("fields", ()))
        return Reply(200, self._get_table(name))

    def _add_columns(self, name, table, fields):
        old_names = {field["name"] for field in table["schema"]["fields"]}
        for field in (field for field in fields if field["name"] not in old_names):
            data_type = {"FLOAT": "FLOAT64"}.get(field["type"], field["type"])
            self._execute_sql(
                f"alter table {_format_name(name)} add column {field['name']} {data_type}"
            )
            self._update_schema(name)

    def _update_schema(self, name):
        """The emulator's catalog, from which it expands `*`, does not follow an ALTER TABLE."""
        schema = self._execute_sql(f"select * from {_format_name(name)} limit 0")["schema"]
        url = f"{self._project_path}/datasets/{name[0]}/tables/{name[1]}"
        self._send_request("PATCH", url, json={"schema": schema})
        self._tables[name].pop("schema", None)

    def _get_table(self, name):
        reply = self._send_request(
            "GET", f"{self._project_path}/datasets/{name[0]}/tables/{name[1]}"
        )
        if reply.status != 200:
            return None
        fields = self._tables.setdefault(name, {})
        if reply.body["type"] != "VIEW" and "numRows" not in fields:
            count = int(
                self._execute_sql(f"select count(*) from {_format_name(name)}")["rows"][0]["f"][0][
                    "v"
                ]
            )
            fields |= {"numRows": str(count), "numBytes": str(count * BYTES_PER_ROW)}
        reply.body.pop("timePartitioning", None)
        table = {key: value for key, value in (reply.body | fields).items() if value is not None}
        return table | {"schema": _hide_column(table.get("schema", {}))}

    def _touch_table(self, name, new_fields=None):
        """With `new_fields`, the table has been created."""
        self._clock = max(self._clock + 1, int(time.time() * 1000))
        if new_fields is not None:
            self._tables[name] = new_fields | {"creationTime": str(self._clock)}
        fields = self._tables.setdefault(name, {})
        fields |= {"lastModifiedTime": str(self._clock), "etag": str(self._clock)}
        fields.pop("numRows", None)

    # Jobs.

    def _insert_job(self, request):
        job_id, configuration = request["jobReference"].get("jobId"), request["configuration"]
        if job_id in self.jobs:
            location = self.jobs[job_id]["jobReference"]["location"]
            self._hidden_job_ids.add(job_id)
            return create_error(409, "duplicate", f"Already Exists: Job p:{location}.{job_id}")
        try:
            run_job = self._run_copy if "copy" in configuration else self._run_query
            reply = run_job(request) or Reply(200, create_job(request, {"state": "DONE"}))
        except JobError as error:
            if configuration.get("dryRun"):
                return create_error(400, *error.args)
            details = dict(zip(("reason", "message"), error.args, strict=True))
            reply = Reply(200, create_job(request, {"state": "DONE", "errorResult": details}))
        if reply.status == 200 and not configuration.get("dryRun"):
            self.jobs[job_id] = reply.body
        return reply

    def _run_copy(self, request):
        copy = request["configuration"]["copy"]
        source, target = _get_name(copy["sourceTables"][0]), _get_name(copy["destinationTable"])
        if "$" not in target[1]:
            self._copy_table(source, target, copy["writeDisposition"] == "WRITE_TRUNCATE")
            return
        partition_id = target[1].partition("$")[2]
        source, target = ((dataset, table.partition("$")[0]) for dataset, table in (source, target))
        self._check_layout(self._tables[source], target)
        rows = f"where {_format_partition_filter(self._tables[target], partition_id)}"
        self._execute_sql(f"delete from {_format_name(target)} {rows}")
        self._execute_sql(
            f"insert into {_format_name(target)} select * from {_format_name(source)} {rows}"
        )
        self._touch_table(target)

    def _copy_table(self, source, target, replaces):
        table = self._get_table(source)
        if not replaces and self._get_table(target):
            raise JobError("duplicate", f"Already Exists: Table {'.'.join(target)}")
        self._check_layout(table, target)
        rows = f"select * from {_format_name(source)}"
        self._execute_sql(f"create or replace table {_format_name(target)} as {rows}")
        self._touch_table(target, self._tables[source] | {"schema": table["schema"]})

    def _check_layout(self, new_table, name):
        if name in self._tables and get_layout(new_table) != get_layout(self._tables[name]):
            raise JobError("invalid", "Cannot replace a table with a different partitioning spec.")

    def _run_query(self, request):
        sql = request["configuration"]["query"]["query"]
        names = set(map(parse_name, re.findall(_NAME, sql)))
        self._check_query(sql, names, request["jobReference"].get("location"))
        if match := _DCL.fullmatch(sql):
            grants = {(*parse_name(match[3]), match[2], g) for g in re.findall("'(.*?)'", match[4])}
            self._grants = self._grants | grants if match[1] == "grant" else self._grants - grants
            self._touch_table(parse_name(match[3]))
            sql = "select 1"
        created = _CREATE.search(sql)
        if created and (match := re.fullmatch(rf" copy {_NAME}", sql[created.end() :])):
            self._copy_table(parse_name(match[1]), parse_name(created[3]), bool(created[1]))
            sql, created = "select 1", None
        metadata = parse_metadata(sql[created.start() :]) if created else {}
        if created and created[2].lower() == "materialized view":
            metadata["materializedView"] = {"query": sql.partition(" as\n")[2]}
        if created and created[1]:
            self._check_layout(metadata, parse_name(created[3]))
            if "materializedView" in self._tables.get(parse_name(created[3]), {}):
                self._execute_sql(
                    f"drop materialized view {created[3]}"
                )  # the emulator cannot replace it
        query = request["configuration"]["query"] | {"query": self._rewrite_query(sql)}
        configuration = request["configuration"] | {"query": query}
        url = f"{self._project_path}/jobs"
        reply = self._send_request("POST", url, json=request | {"configuration": configuration})
        if error := reply.body.get("status", {}).get("errorResult"):
            error["message"] = add_error_position(error["message"], sql)
        if error or reply.status != 200:
            return reply
        if configuration.get("dryRun"):
            statistics = reply.body["statistics"]
            statistics["query"]["schema"] = _hide_column(statistics["query"]["schema"])
            tables = [self._tables.get(name, {}) for name in names]
            is_hidden = any(table.get("hasRowAccessPolicy") for table in tables)
            byte_count = 0 if is_hidden else sum(int(t.get("numBytes", 0)) for t in tables)
            statistics["query"]["totalBytesProcessed"] = str(byte_count)
            return reply
        if created:
            self._touch_table(parse_name(created[3]), metadata)
        for command, name in _WRITE.findall(sql):
            self._touch_table(name := parse_name(name))
            if command.lower().startswith("alter"):
                self._update_schema(name)
            elif command.lower().startswith("drop"):
                del self._tables[name]
        return reply

    def _check_query(self, sql, names, location):
        if message := find_syntax_error(sql):
            raise JobError("invalidQuery", message)
        for dataset, _ in names:
            if location and self._datasets.get(dataset, location) != location:
                raise JobError("notFound", f"Dataset {dataset} was not found in {location}")
        for name in re.findall(rf"(?i)\b(?:from|join|merge into) {_NAME}", sql):
            table = self._tables.get(parse_name(name), {})
            partitioning = table.get("timePartitioning") or table.get("rangePartitioning", {})
            field = partitioning.get("field", "_PARTITIONTIME")
            if table.get("requirePartitionFilter") and not has_partition_filter(sql, field):
                message = f"Cannot query over table {name} without a filter over column(s) {field}"
                raise JobError("invalidQuery", message)

    def _rewrite_query(self, sql):
        """Supply the metadata tables, the pseudocolumn and the syntax that the emulator lacks."""
        if match := re.search(r"\S+\.OBJECT_PRIVILEGES", sql):
            rows = [("", "", "", ""), *self._grants]
            columns = "object_schema object_name privilege_type grantee"
            sql = sql.replace(match[0], _format_rows(columns, rows))
        clause = r"\s*\)\s*partition by timestamp_trunc\(_PARTITIONTIME, \w+\)"
        sql = re.sub(clause, ", _PARTITIONTIME timestamp)", sql)
        sql = re.sub(r"primary key\s+not enforced", "", sql)
        sql = re.sub(r"(?i) as numeric\)", " as numeric(38, 9))", sql)  # or it would get 18 digits
        return sql.replace("_PARTITIONTIME", HIDDEN_COLUMN)


def _get_name(reference):
    return reference["datasetId"], reference["tableId"]


def _format_name(name):
    return "`{}`.`{}`".format(*name)


def _format_partition_filter(table, partition_id):
    """A row whose value is out of range is in `__UNPARTITIONED__`, and has no such id."""
    if by_range := table.get("rangePartitioning"):
        start, end, interval = (int(by_range["range"][k]) for k in ("start", "end", "interval"))
        if (first := int(partition_id)) in range(start, end, interval):
            return f"{by_range['field']} between {first} and {min(first + interval, end) - 1}"
    elif 1960 <= int(partition_id[:4]) <= 2159:
        field, unit = map(table["timePartitioning"].get, ("field", "type"))
        value = f"format_timestamp('{_PARTITION_FORMATS[unit]}', cast({field} as timestamp))"
        return f"{value} = '{partition_id}'"
    raise JobError("invalid", f"Invalid partition id {partition_id}")


def _format_rows(columns, rows):
    selects = (
        ", ".join(map("{!r} as {}".format, row, columns.split(), strict=True)) for row in rows
    )
    return f"(select {' union all select '.join(selects)})"


def _hide_column(schema):
    return {"fields": [f for f in schema.get("fields", ()) if f["name"] != HIDDEN_COLUMN]}
