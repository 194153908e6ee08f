"""dbt-postgres's profile: its settings, and the session setup and name lookup that follow."""

import re

from mkgen.engines import profiles
from mkgen.engines.postgres.dialect import quote_identifier, quote_string
from mkgen.engines.search_path import qualify_key
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.model.sql_analysis import NameParts

LIBPQ_KEYS = (
    *("password", "connect_timeout", "keepalives_idle", "application_name", "channel_binding"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslpassword", "sslcrl", "gssencmode"),
)


def complete_profile(output: JsonDict) -> JsonDict:
    aliases = {"dbname": "database", "pass": "password"}
    keys = {*LIBPQ_KEYS, "role", "search_path", "autocommit"}
    output = profiles.validate_output(output, aliases, keys)
    profiles.require_keys(output, ["user"])
    if (autocommit := str(output.get("autocommit", False)).lower()) not in ("true", "false"):
        raise MkgenError(f"`autocommit` must be true or false, got {output['autocommit']!r}")
    if autocommit == "true":
        output["disable_transactions"] = True
    return output | {"dbname": output["database"]}


def list_setup_statements(output: JsonDict, is_read_only: bool) -> list[str]:
    # psycopg2, and therefore dbt, forces ISO output and keeps the order of day and month.
    statements = ["set standard_conforming_strings = on", "set datestyle = 'ISO'"]
    # A pooled session is idle while other nodes run, and a transaction while its tests render.
    statements += ["set idle_session_timeout = 0", "set idle_in_transaction_session_timeout = 0"]
    if role := output.get("role"):
        is_identifier = re.fullmatch(r'\w+|".+"', str(role))
        statements.append(f"set role {role if is_identifier else quote_identifier(str(role))}")
    if path := output.get("search_path"):
        statements.append(f"select set_config('search_path', {quote_string(str(path))}, false)")
    if is_read_only:
        statements.append("set default_transaction_read_only = on")
    return statements


def list_candidate_keys(parts: NameParts, target: JsonDict, search_path: str | None) -> list[str]:
    if len(parts) > 1:
        return [qualify_key(parts, target)]
    entries = re.findall(r'"((?:[^"]|"")+)"|([^\s,]+)', search_path or "public")
    schemas = [quoted.replace('""', '"') or unquoted for quoted, unquoted in entries]
    user = str(target.get("role") or target["user"])
    return [qualify_key((user if name == "$user" else name, *parts), target) for name in schemas]
