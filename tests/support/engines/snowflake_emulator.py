"""fakesnow, with the documented behavior that it lacks. Run by fakesnow's own interpreter.

    python snowflake_emulator.py HOST PORT

It adds the change token, creation times, GET_DDL, table kinds, SWAP WITH, grants, named
transactions, cancellation, HASH and OAuth's token endpoint. It rejects some SQL that DuckDB accepts
and Snowflake does not. `emulate NAME FIELD = JSON` sets a field of a relation's `Metadata`.
The account named `consistent` has READ_CONSISTENCY_MODE = GLOBAL.
"""

import base64
import copy
import itertools
import json
import re
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import parse_qs, unquote_plus

import uvicorn
from fakesnow.dialect import parse_one
from fakesnow.engine import FakeSnow, Session
from fakesnow.types import Column, QueryResult, SnowflakeType, StatementType, TypeKind
from fakesnow.wire.connector_api import ConnectorApi, ServerError, _read_json_body, _to_token
from snowflake.connector.errors import ProgrammingError
from sqlglot import exp
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

IDENTIFIER = r'(?:"(?:[^"]|"")+"|[\w$]+)'
NAME = rf"{IDENTIFIER}(?:\.{IDENTIFIER}){{0,2}}"
STRING = r"'(?:[^'\\]|\\.|'')*'"
LEADING_COMMENT = re.compile(r"(?s)\A(\s|/\*.*?\*/|--[^\n]*)+|(\s|;|/\*[^\n]*\*/)+\Z")
INVALID_SQL = re.compile(
    r"(?i)\b(except all|intersect all|savepoint|filter \(where|row_number\(\) over \(\)"
    r"|trim\(trailing|array\[|now\(\)|count\(distinct \([^()]*,|interval '\d+' day|string_agg"
    r"|version\(\)|copy (grants|tags)\s+change_tracking)"
)
CLAUSES = re.compile(
    rf"(?is)\bcopy (grants|tags)\b|\bchange_tracking = \w+|\bwith tag \([^)]*\)"
    rf"|\bwith row access policy {NAME} on \([^)]*\)"
)
INTEGER_TYPE = re.compile(r"\AU?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)\Z")
HANDLERS = []


@dataclass
class Metadata:
    kind: str = "TABLE"  # as GET_DDL spells it
    created_on: datetime = field(default_factory=lambda: datetime.now(UTC))
    token: int | None = field(default_factory=time.time_ns)
    owner: str = "TRANSFORMER"  # empty for a shared or secure object of another role
    clauses: str = ""  # policies, tags and change tracking
    cluster_by: str = ""
    comments: list = field(default_factory=list)  # statements, with {} for the name
    grants: set = field(default_factory=set)
    byte_count: int = 1024
    definition: str = ""  # of a view


class Account:
    def __init__(self):
        self.lock = threading.RLock()  # DuckDB aborts concurrent changes of its catalog
        self.relations = {}
        self.sessions = {}
        self.functions = []
        self.events = defaultdict(list)  # by the schema of the login


ACCOUNT = Account()


def handle_statement(pattern):
    def register_handler(method):
        HANDLERS.append((re.compile(pattern, re.IGNORECASE | re.DOTALL), method))
        return method

    return register_handler


def create_error(message, errno=1003):
    return ProgrammingError(msg=f"SQL compilation error: {message}", errno=errno, sqlstate="42000")


def parse_identifier(text):
    return text[1:-1].replace('""', '"') if text[0] == '"' else text.upper()


def parse_string(text):
    return parse_one(f"select {text}").expressions[0].name


def quote_string(text):
    return exp.Literal.string(text).sql("snowflake")


def format_name(parts):
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def create_result(names, rows):
    types = {int: SnowflakeType.fixed(38, 0), datetime: SnowflakeType(TypeKind.TIMESTAMP_LTZ, 0, 9)}
    samples = rows[0] if rows else names
    columns = [
        Column(name, types.get(type(value), SnowflakeType.text()))
        for name, value in zip(names, samples, strict=True)
    ]
    return QueryResult.from_rows(columns, rows, statement_type=StatementType.SHOW)


def rewrite_functions(node):
    """Replace the functions that fakesnow lacks by DuckDB expressions with the same contract."""
    name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
    if isinstance(node, exp.TryCast) and not node.this.is_string:
        raise create_error("TRY_CAST cannot be used with an argument that is not text")
    if name != "hash" and not isinstance(node, exp.MD5NumberLower64):
        return node
    arguments = [e.transform(rewrite_functions) for e in node.expressions or [node.this]]
    texts = [f"coalesce('v' || cast({e.sql('snowflake')} as varchar), 'null')" for e in arguments]
    return parse_one(f"select cast(hash({" || '|' || ".join(texts)}) as number)").expressions[0]


class ExtendedSession(Session):
    def initialize_state(self, session_id, warehouse, events):
        self.id, self.warehouse, self.events = session_id, warehouse, events
        self.transaction_name = None
        self.modified_tables = set()
        self.temporary_tables = set()
        self.query_tag = None
        self.statement_tag = None
        self.read_consistency_mode = "SESSION"
        self.cancellation = threading.Event()
        ACCOUNT.sessions[session_id] = self

    def close(self):
        with ACCOUNT.lock:
            ACCOUNT.sessions.pop(self.id, None)
            super().close()

    def resolve_name(self, text):
        parts = [parse_identifier(part) for part in re.findall(IDENTIFIER, text)]
        return (*(self.database, self.schema)[: 3 - len(parts)], *parts)

    def get_metadata(self, text):
        if (name := self.resolve_name(text)) not in ACCOUNT.relations:
            raise create_error(f"Object '{text}' does not exist or not authorized.", 2003)
        return ACCOUNT.relations[name]

    def run(self, sql):
        """Pass `sql` to fakesnow."""
        tree = parse_one(sql)
        if re.search(r"(?i)hash\(|try_cast|md5_number", sql):
            tree = tree.transform(rewrite_functions)
        return self._execute_parsed(tree)

    def fetch_records(self, sql):
        return self.run(sql).table.to_pylist()

    def describe(self, command):
        self.events.append({"sql": command, "is_describe": True, "warehouse": self.warehouse})
        with ACCOUNT.lock:
            result = self._execute_checked(f"select * from (\n{command}\n) limit 0")
        described = super().describe("select 1")
        return replace(described, columns=result.columns)

    def execute(self, command, params=None):
        tag = self.statement_tag or self.query_tag
        state = {"warehouse": self.warehouse, "query_tag": tag, "session_id": self.id}
        self.events.append({"sql": command, **state})
        sql = LEADING_COMMENT.sub("", command)
        if match := re.search(r"(?i)system\$wait\((\d+)\)", sql):
            if self.cancellation.wait(int(match[1])):
                raise ProgrammingError(msg="SQL execution canceled", errno=604, sqlstate="57014")
            sql = sql.replace(match[0], "'waited'")
        with ACCOUNT.lock:
            return self._cache(self._execute_checked(sql))

    def _execute_checked(self, sql):
        if match := INVALID_SQL.search(re.sub(r"'[^']{4,}'", "''", sql)):
            raise create_error(f"syntax error, unexpected '{match[0]}'")
        try:
            for pattern, method in HANDLERS:
                if match := pattern.fullmatch(sql):
                    return method(self, *match.groups())
            return self.run(sql)
        except ProgrammingError as error:
            column = re.search(
                r"""(?:invalid identifier '|Referenced column ")(\w+)""", error.raw_msg
            )
            if column and (offset := sql.lower().find(column[1].lower())) >= 0:
                line = sql.count("\n", 0, offset) + 1
                message = f"error line {line} at position 0\ninvalid identifier '{column[1]}'"
                raise create_error(message, 904) from None
            raise
        except Exception as error:  # fakesnow would answer with a status that the connector retries
            raise create_error(f"the emulator failed: {error!r}") from None

    def _commit_if_active(self):
        super()._commit_if_active()
        self.publish_tokens()

    def publish_tokens(self):
        for name in self.modified_tables & ACCOUNT.relations.keys():
            metadata = ACCOUNT.relations[name]
            if metadata.token and metadata.kind in ("TABLE", "TRANSIENT TABLE"):
                metadata.token = time.time_ns()
        self.modified_tables, self.transaction_name = set(), None

    @handle_statement(rf"emulate ({NAME}) (\w+) = (.+)")
    def set_metadata(self, name, field_name, value):
        setattr(self.get_metadata(name), field_name, json.loads(value))
        return QueryResult.status()

    # Sessions and transactions.

    @handle_statement(r"begin(?: transaction)?(?: name (\w+))?")
    def begin_transaction(self, name):
        self.transaction_name = name.upper() if name else "unnamed"
        return self.run("begin")

    @handle_statement(r"(commit|rollback)")
    def end_transaction(self, command):
        result = self.run(command)
        if command.lower() == "rollback":
            self.modified_tables.clear()
        self.publish_tokens()
        return result

    @handle_statement(r"show transactions")
    def show_transactions(self):
        sessions = [s for s in ACCOUNT.sessions.values() if s.transaction_name]
        return create_result(
            ["id", "session", "name"], [(s.id, s.id, s.transaction_name) for s in sessions]
        )

    @handle_statement(r"select system\$(abort_transaction|cancel_all_queries)\((\d+)\)")
    def stop_session(self, function, session_id):
        session = ACCOUNT.sessions[int(session_id)]
        session.cancellation.set()
        if function.lower() == "abort_transaction":
            session.end_transaction("rollback")
        return QueryResult.status()

    @handle_statement(rf"use warehouse ({IDENTIFIER})")
    def use_warehouse(self, name):
        self.warehouse = parse_identifier(name)
        return QueryResult.status()

    @handle_statement(rf"alter session (?:un)?set (\w+)(?: ?= ?({STRING}|\w+))?")
    def alter_session(self, name, value):
        if name.lower() == "query_tag":
            self.query_tag = parse_string(value) if value else None
        return QueryResult.status()

    @handle_statement(r"show parameters like 'READ_CONSISTENCY_MODE' in account")
    def show_read_consistency_mode(self):
        row = ("READ_CONSISTENCY_MODE", self.read_consistency_mode, "SESSION")
        return create_result(["key", "value", "default"], [row])

    # Writes.

    @handle_statement(
        r"((?:insert(?: overwrite)? into|update|delete from|merge into|truncate table)"
        rf"\s+({NAME}).*)"
    )
    def write_rows(self, sql, name):
        result = self.run(sql)
        self.modified_tables.add(self.resolve_name(name))
        if not self._in_transaction:
            self.publish_tokens()
        return result

    @handle_statement(
        rf"create\s+(or replace\s+)?(?:(transient|temporary|secure)\s+)?(table|view)\s+"
        rf"(if not exists\s+)?({NAME})(.*)"
    )
    def create_relation(self, or_replace, modifier, keyword, if_not_exists, name_sql, body):
        name, modifier = self.resolve_name(name_sql), (modifier or "").upper()
        old = ACCOUNT.relations.get(name)
        if old and if_not_exists:
            return QueryResult.status()
        if old and not (or_replace and old.kind.endswith(keyword.upper())):
            raise create_error(f"Object '{name_sql}' already exists.", 2002)
        metadata = Metadata(f"{modifier} {keyword.upper()}".strip())
        head, *query = re.split(r"(?is)(\bas\s+(?:\(|select\b|with\b).*)", body, maxsplit=1)
        clauses = [match[0] for match in CLAUSES.finditer(head)]
        head = CLAUSES.sub("", head)
        source = old
        if match := re.match(rf"(?i)\s*(clone|like) ({NAME})", head):
            # The documentation leaves open which grants a clone copies when it replaces a table.
            source = self.get_metadata(match[2])
            metadata.clauses, metadata.comments = source.clauses, list(source.comments)
            if match[1].lower() == "clone":
                metadata.token, metadata.byte_count = source.token, source.byte_count
                if source.kind in ("TEMPORARY TABLE", "TRANSIENT TABLE") and not modifier:
                    raise create_error("A transient object cannot be cloned to a permanent object.")
            head = self.copy_column_definitions(match[2])
            rows_sql = f"insert into {name_sql} select * from {match[2]}"
        metadata.clauses += " ".join(c for c in clauses if not c.lower().startswith("copy"))
        if source and "copy grants" in map(str.lower, clauses):
            metadata.grants = copy.copy(source.grants)
        if keyword.lower() == "view":
            metadata.definition = f"create or replace view {name_sql}{body}"
            head = re.sub(rf"(?i) comment ({STRING}|\$\$.*?\$\$)", "", head)
        temporary = "temporary" if modifier == "TEMPORARY" else ""
        result = self.run(
            f"create {or_replace or ''}{temporary} {keyword} {name_sql} {head} {''.join(query)}"
        )
        if match and match[1].lower() == "clone":
            self.run(rows_sql)
        for template in metadata.comments:
            self.run(template.replace("{}", name_sql, 1))
        if temporary:
            self.temporary_tables.add(name)
        ACCOUNT.relations[name] = metadata
        return result

    def copy_column_definitions(self, name):
        """fakesnow's CLONE loses lengths and NOT NULL."""
        columns = [
            f"{format_name([row['name']])} {row['type']}{' not null' * (row['null?'] == 'N')}"
            for row in self.fetch_records(f"describe table {name}")
        ]
        return f"({', '.join(columns)})"

    @handle_statement(rf"drop (dynamic table|table|view) (?:if exists )?({NAME})\s*(?:cascade)?")
    def drop_relation(self, keyword, name):
        result = self.run(f"drop {keyword.split()[-1]} if exists {name}")
        ACCOUNT.relations.pop(self.resolve_name(name), None)
        return result

    @handle_statement(rf"alter (dynamic table|table|view) ({NAME}) rename to ({NAME})")
    def rename_relation(self, keyword, name, new_name):
        metadata, new_parts = self.get_metadata(name), self.resolve_name(new_name)
        if new_parts in ACCOUNT.relations:
            raise create_error(f"Object '{new_name}' already exists.", 2002)
        result = self.run(f"alter {keyword.split()[-1]} {name} rename to {new_name}")
        del ACCOUNT.relations[self.resolve_name(name)]
        ACCOUNT.relations[new_parts] = metadata
        return result

    @handle_statement(rf"alter table ({NAME}) swap with ({NAME})")
    def swap_tables(self, first, second):
        if "TEMPORARY TABLE" in (self.get_metadata(first).kind, self.get_metadata(second).kind):
            raise create_error("A temporary table cannot be swapped with another kind.")
        spare = format_name((*self.resolve_name(first)[:2], "EMULATOR_SWAP"))
        for name, new_name in ((first, spare), (second, first), (spare, second)):
            result = self.rename_relation("table", name, new_name)
        return result

    @handle_statement(rf"alter table ({NAME}) (cluster by \(.*\)|resume recluster)")
    def cluster_table(self, name, action):
        self._commit_if_active()
        self.get_metadata(name).cluster_by += f" {action}"
        return QueryResult.status()

    @handle_statement(
        rf"alter (?:table|view) ({NAME}) (?:add|modify column \w+ set) (.* policy .*)"
    )
    def add_policy(self, name, policy):
        self._commit_if_active()
        self.get_metadata(name).clauses += f" with {policy}"
        return QueryResult.status()

    @handle_statement(rf"(comment on (?:table|view) )({NAME})( is .*)")
    def comment_on_relation(self, command, name, text):
        self.get_metadata(name).comments.append(f"{command}{{}}{text}")
        return self.run(command + name + text)

    @handle_statement(rf"alter table ({NAME}) alter\s+({IDENTIFIER} comment .*)")
    def comment_on_columns(self, name, changes):
        self._commit_if_active()
        self.get_metadata(name).clauses += f" {changes}"
        return QueryResult.status()

    @handle_statement(rf"create (?:or replace )?function (?:{IDENTIFIER}\.)*(\w+)\(.*")
    def create_function(self, name):
        ACCOUNT.functions.append((name.upper(),))
        return QueryResult.status()

    @handle_statement(
        rf"(grant|revoke) (\w+) on (?:table |view )?({NAME}) (?:to|from) (?:role )?({IDENTIFIER})"
    )
    def change_grant(self, command, privilege, name, grantee):
        self._commit_if_active()
        grants = self.get_metadata(name).grants
        change = grants.add if command.lower() == "grant" else grants.discard
        change((privilege.upper(), parse_identifier(grantee)))
        return QueryResult.status()

    # Metadata.

    @handle_statement(rf"show grants on (?:table |view )?({NAME})")
    def show_grants(self, name):
        metadata = self.get_metadata(name)
        grants = [("OWNERSHIP", metadata.owner), *sorted(metadata.grants)]
        rows = [(privilege, "ROLE", grantee) for privilege, grantee in grants]
        return create_result(["privilege", "granted_to", "grantee_name"], rows)

    @handle_statement(rf"describe table ({NAME})")
    def describe_table(self, name):
        """fakesnow reports DuckDB's names for the integer types that a query produces."""
        rows = [
            (row["name"], INTEGER_TYPE.sub("NUMBER(38,0)", row["type"]), row["kind"], row["null?"])
            for row in self.fetch_records(f"describe table {name}")
        ]
        return create_result(["name", "type", "kind", "null?"], rows)

    @handle_statement(r"show user functions in database .*")
    def show_functions(self):
        return create_result(["name"], ACCOUNT.functions)

    @handle_statement(
        rf"show (?:terse )?(objects|views) in (?:schema )?({NAME})(?: starts with ({STRING}))?"
        rf"\s*(?:limit (\d+))?\s*(?:from ({STRING}))?"
    )
    def show_relations(self, kind, schema_sql, prefix, limit, start):
        schema = self.resolve_name(f"{schema_sql}.x")[:2]
        schemas = self.fetch_records(f"show terse schemas in database {format_name(schema[:1])}")
        if schema[1] not in [row["name"] for row in schemas]:
            raise create_error(
                "Object does not exist, or operation cannot be performed.", 2043
            ) from None
        prefix, start = (parse_string(text) if text else "" for text in (prefix, start))
        rows = []
        for name, metadata in sorted(ACCOUNT.relations.items()):
            is_view = metadata.kind.endswith("VIEW")
            is_visible = metadata.kind != "TEMPORARY TABLE" or name in self.temporary_tables
            is_selected = name[:2] == schema and name[2].startswith(prefix) and name[2] > start
            if is_visible and is_selected and (is_view or kind.lower() == "objects"):
                row = {"created_on": metadata.created_on, "name": name[2]}
                row |= {"database_name": name[0], "schema_name": name[1], "owner": metadata.owner}
                if kind.lower() == "views":
                    row["text"] = metadata.definition if metadata.owner else ""
                else:
                    row["kind"] = "VIEW" if is_view else "TABLE"
                    row |= {
                        "rows": 0 if is_view else self.count_rows(name),
                        "bytes": metadata.byte_count,
                    }
                    row["is_dynamic"] = "Y" if metadata.kind == "DYNAMIC TABLE" else "N"
                    row["is_iceberg"] = "Y" if metadata.kind == "ICEBERG TABLE" else "N"
                rows.append(row)
        rows = rows[: int(limit or 10_000)]
        names = [
            "created_on",
            "name",
            "database_name",
            "schema_name",
            "kind",
            "is_dynamic",
            "is_iceberg",
        ]
        return create_result(list(rows[0]) if rows else names, [tuple(r.values()) for r in rows])

    def count_rows(self, name):
        return int(self.fetch_records(f"select count(*) as n from {format_name(name)}")[0]["N"])

    @handle_statement(r"select ((?:get_ddl|system\$last_change_commit_time)\(.*)")
    def select_metadata(self, calls):
        values = []
        for function, name in re.findall(rf"(?i)(get_ddl|time)\((?:'\w+', )?({STRING})\)", calls):
            name = parse_string(name)
            values.append(
                self.get_metadata(name).token if function.lower() == "time" else self.get_ddl(name)
            )
        return create_result([f"C{index}" for index in range(len(values))], [tuple(values)])

    def get_ddl(self, name):
        metadata = self.get_metadata(name)
        if not metadata.owner:
            raise create_error("This operation is not supported on shared database.")
        head = (
            f"create or replace {metadata.kind} {self.resolve_name(name)[2]}{metadata.cluster_by}"
        )
        if metadata.definition:
            return f"{head} {metadata.clauses} as {metadata.definition.partition(' as ')[2]};"
        return f"{head} {self.copy_column_definitions(name)} {metadata.clauses};"


class ExtendedApi(ConnectorApi):
    session_ids = itertools.count(1)

    async def login_request(self, request):
        login = (await _read_json_body(request))["data"]
        events = ACCOUNT.events[request.query_params.get("schemaName", "").strip('"').lower()]
        session_id = next(self.session_ids)
        query = dict(request.query_params)
        events.append({"login": login, "query": query, "session_id": session_id})
        if login.get("PASSWORD", "correct-horse") != "correct-horse":
            message = "Incorrect username or password was specified."
            return JSONResponse({"code": "390100", "message": message, "success": False})
        with ACCOUNT.lock:
            reply = json.loads((await super().login_request(request)).body)
        session = self.sessions[reply["data"]["token"]].session
        session.__class__ = ExtendedSession
        warehouse = request.query_params.get("warehouse", "").upper() or None
        session.initialize_state(session_id, warehouse, events)
        if login["ACCOUNT_NAME"].lower() == "consistent":
            session.read_consistency_mode = "GLOBAL"
        session.query_tag = login["SESSION_PARAMETERS"].get("QUERY_TAG")
        reply["data"]["sessionId"] = session.id
        reply["data"]["sessionInfo"]["warehouseName"] = warehouse
        return JSONResponse(reply)

    async def query_request(self, request):
        session = self._to_session(_to_token(request)).session
        parameters = (await _read_json_body(request)).get("parameters") or {}
        session.statement_tag = parameters.get("QUERY_TAG")
        reply = json.loads((await super().query_request(request)).body)
        reply["data"]["finalWarehouseName"] = session.warehouse
        return JSONResponse(reply)


async def take_events(request):
    events = ACCOUNT.events[request.path_params["schema"]]
    return JSONResponse([events.pop(0) for _ in range(len(events))])


async def issue_access_token(request):
    form = parse_qs((await request.body()).decode())
    credentials = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
    expected_form = {"grant_type": ["refresh_token"], "refresh_token": ["valid-refresh-token"]}
    client = [unquote_plus(part) for part in credentials.split(":")]
    if form != expected_form or client != ["client-id", "client+secret/="]:
        return JSONResponse({"error": "invalid_grant"}, status_code=400)
    return JSONResponse({"access_token": "issued-access-token", "expires_in": 600})


def main(host, port):
    api = ExtendedApi(FakeSnow(create_schema_on_connect=False))
    routes = [
        *api.routes,
        Route("/emulator/events/{schema}", take_events),
        Route("/oauth/token-request", issue_access_token, methods=["POST"]),
        Route("/telemetry/send", lambda _: JSONResponse({"success": True}), methods=["POST"]),
    ]
    handlers = {ServerError: lambda _, error: error.response()}
    application = Starlette(routes=routes, exception_handlers=handlers)
    uvicorn.run(application, host=host, port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
