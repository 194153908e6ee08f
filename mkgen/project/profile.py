"""Finds profiles.yml in dbt's search order, and selects and renders one target."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from mkgen import errors
from mkgen.engines import get_engine_type
from mkgen.engines.profiles import Target, format_public_names
from mkgen.errors import MkgenError, register_secret, suggest_name
from mkgen.model.node import JsonDict
from mkgen.model.request import ProjectOptions
from mkgen.project.files import ProjectFiles, read_yaml, require_type
from mkgen.render.values import ValueRenderer
from mkgen.util.redaction import CREDENTIAL_NAME, MASK, SECRET_PREFIX, find_embedded_credentials

USER_PROFILES_PATH = "~/.dbt/profiles.yml"
# The keys that Jinja's `target` exposes, which may be cached. Other keys may have credentials.
PUBLIC_KEYS = frozenset(
    {"type", "threads", "database", "dbname", "catalog", "schema", "path", "external_root"}
    | {"host", "port", "user", "role", "extensions", "search_path", "sslmode"}
    | {"project", "dataset", "execution_project", "location", "priority", "maximum_bytes_billed"}
    | {"account", "warehouse", "query_tag", "authenticator"}
)
RELATION_NAME_KEYS = ("database", "dbname", "catalog", "schema", "path")
CREDENTIAL_KEY = re.compile(rf"pass|secret|token|authorization|cookie|{CREDENTIAL_NAME}", re.I)
# The flags under the deprecated `config:` key that affect a run's result.
RESULT_FLAGS = frozenset({"fail_fast", "indirect_selection", "warn_error", "warn_error_options"})


class Profile(NamedTuple):
    output: JsonDict  # all connection settings, which the engine has validated
    target: Target
    notice: str | None = None  # set if the default profile is used

    @property
    def is_public(self) -> bool:
        return all(self.target.get(key) == value for key, value in self.output.items())


def load_profile(
    files: ProjectFiles, project: JsonDict, options: ProjectOptions, cli_vars: JsonDict
) -> Profile:
    renderer = ValueRenderer(files.track_input, cli_vars, allow_secrets=True)
    project_name = renderer.render_value(project["name"], "dbt_project.yml")
    name = options.profile or files.get_env("DBT_PROFILE") or project.get("profile")
    name = str(renderer.render_value(name, "dbt_project.yml") or project_name)
    target_name = options.target or files.get_env("DBT_TARGET")
    path = find_profiles_file(files, options)
    profiles = _read_profiles(path) if path else {}
    if isinstance(flags := profiles.get("config"), dict) and (names := RESULT_FLAGS & flags.keys()):
        hint = "move it under `flags:` in dbt_project.yml"
        raise MkgenError(f"`config: {min(names)}` is not supported here", path=path, hint=hint)
    if path is None or (name not in profiles and path == os.path.expanduser(USER_PROFILES_PATH)):
        if target_name not in (None, "dev"):
            raise MkgenError(f"there is no profile '{name}' for the target '{target_name}'")
        output = {"type": "duckdb", "path": f"{project_name}.duckdb"}
        notice = f"no profile '{name}' was found, so the database is {output['path']}"
        return _create_profile(output, output, name, "dev")._replace(notice=notice)
    profile = _get_mapping(profiles, name, "profile", path)
    target_name = target_name or str(renderer.render_value(profile.get("target", "default"), path))
    outputs = _get_mapping(profile, "outputs", "key", path)
    unrendered = _get_mapping(outputs, target_name, "target", path)
    try:
        output = _render_output(renderer, unrendered, path)
        errors.register_named_value("", cli_vars, format_public_names(output))
        return _create_profile(output, unrendered, name, target_name)
    except MkgenError as error:
        raise error.attach_location(path) from None


def _read_profiles(path: str) -> JsonDict:
    try:
        return require_type(read_yaml(path), dict, "the top level", path)
    except MkgenError as error:
        # YAML quotes the tag, alias or character that it rejects, which may be a password.
        error.message = re.sub(r"""(?<=\s)(['"]).*\1|(?<=alias )\*\S+""", MASK, error.message)
        raise


def _render_output(renderer: ValueRenderer, unrendered: JsonDict, path: str) -> JsonDict:
    try:
        return dict(renderer.render_value(unrendered, path))
    except MkgenError as error:
        # Jinja's message may quote part of a password, or the variable that a filter rejected.
        for credential in _find_credentials(unrendered, ""):
            if "var(" not in credential:
                register_secret(credential)
                error.hint = error.hint or "if a password contains {{, {% or {#, use env_var()"
            for name in re.findall(r"""env_var\(\s*['"](\w+)""", credential):
                register_secret(os.environ.get(name, ""))
        raise


def find_profiles_file(files: ProjectFiles, options: ProjectOptions) -> str | None:
    if directory := options.profiles_dir or files.get_env("DBT_PROFILES_DIR"):
        path = os.path.join(os.path.expanduser(directory), "profiles.yml")
        if not files.has_file(path):
            raise MkgenError(f"there is no profiles.yml in the profiles directory '{directory}'")
        return path
    if files.has_file("profiles.yml"):
        return "profiles.yml"
    files.get_env("HOME")  # tracked because the path depends on it
    return path if files.has_file(path := os.path.expanduser(USER_PROFILES_PATH)) else None


def _get_mapping(parent: JsonDict, name: str, label: str, path: str) -> JsonDict:
    if name not in parent:
        names = [str(key) for key in parent]
        hint = suggest_name(name, names) or f"available: {', '.join(names) or 'none'}"
        raise MkgenError(f"has no {label} named '{name}'", path=path, hint=hint)
    if not isinstance(mapping := parent[name], dict):
        raise MkgenError(f"the {label} '{name}' must be a mapping", path=path)
    return mapping


def _create_profile(
    output: JsonDict, unrendered: JsonDict, profile_name: str, target_name: str
) -> Profile:
    public_names = format_public_names(output)
    for credential in _find_credentials(output, ""):
        if credential not in public_names:
            register_secret(credential)
    output = {"threads": 1} | get_engine_type(str(output.get("type"))).complete_profile(output)
    try:
        output["threads"] = max(int(output["threads"]), 1)
    except TypeError, ValueError:
        raise MkgenError("`threads` must be an integer") from None
    target = Target({key: value for key, value in output.items() if key in PUBLIC_KEYS})
    target.masked_values = {
        key: errors.redact_secrets(value)
        for key, value in target.items()
        if isinstance(value, str) and key not in ("database", "schema")
        if key == "path" or _contains_secret(value)
    }
    # A literal name in the profile is not a secret, even if a password equals it.
    has_secret_name = SECRET_PREFIX in str([unrendered.get(key) for key in RELATION_NAME_KEYS])
    if has_secret_name and _contains_secret(f"{target['database']} {target['schema']}"):
        message = "a database or schema cannot be named by a secret: it would appear in all SQL"
        hint = f"use a variable whose name does not start with {SECRET_PREFIX}"
        raise MkgenError(message, hint=hint)
    target |= {"name": target_name, "target_name": target_name, "profile_name": profile_name}
    return Profile(output, target)


def _contains_secret(text: str) -> bool:
    secrets = (value for name, value in os.environ.items() if name.startswith(SECRET_PREFIX))
    return any(secret and secret in text for secret in secrets)


def _find_credentials(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for child_key, child in value.items():
            yield from _find_credentials(child, str(child_key))
    elif isinstance(value, list):
        for child in value:
            yield from _find_credentials(child, key)
    elif CREDENTIAL_KEY.search(key) and value and not isinstance(value, bool):
        yield str(value)
    elif isinstance(value, str):
        yield from find_embedded_credentials(value)
