"""The shell commands of each tool, by benchmark action."""

import os
import shlex
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import peers
from bench.projects import LEAF_MODEL

PEER_LABELS = {
    "dbt2": "dbt 2.0",
    "dbt1": "dbt 1.12",
    "sqlmesh": "SQLMesh",
    "floor": "floor",
    "manual": "dbt 2.0 with incremental models",
    "full": "mkgen with `refresh_mode: full`",
}
SQLMESH_CONFIG = "model_defaults: {start: 2026-01-01}"


@dataclass(frozen=True)
class Tool:
    name: str
    version: str
    # Shell commands by action. $THREADS holds the thread count.
    commands: dict[str, str]
    # Untimed: the first runs on each new copy of a project, the second before a warm case.
    setup_command: str
    first_build_command: str
    has_thread_option: bool = True
    variables: dict[str, str] = field(default_factory=dict)


def load_tool(name: str) -> Tool:
    """Install and byte-compile a tool, or raise `ToolUnavailableError`."""
    loaders = {
        "mkgen": _load_mkgen,
        "dbt1": _load_dbt1,
        "dbt2": _load_dbt2,
        "sqlmesh": _load_sqlmesh,
        "floor": _load_baseline,
        "manual": _load_dbt2_with_manual_models,
        "full": _load_mkgen_without_refresh,
    }
    return loaders[name]()


def _get_checkout_variables() -> dict[str, str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "PYTHONPATH": str(peers.REPOSITORY)}


def _load_mkgen() -> Tool:
    peers.byte_compile(Path(sys.prefix), peers.REPOSITORY / "mkgen")
    commands = {
        "cold": "mkgen > Makefile && make -j8",
        "just": "mkgen --format just > justfile && just",
        "build": "make -j8",
        "leaf": "make",
        "why": "mkgen why",
        "ls": "mkgen ls",
        "compile": "mkgen compile",
        "show": f"mkgen show {LEAF_MODEL}",
        "docs": "make docs",
    }
    version = peers.format_versions(Path(sys.prefix), "mkgen", "duckdb")
    return Tool("mkgen", version, commands, "", commands["cold"], False, _get_checkout_variables())


def _load_mkgen_without_refresh() -> Tool:
    config = "\\nmodels: {+materialized: table, +meta: {mkgen: {refresh_mode: full}}}\\n"
    command = f"sed -i.old '/^models:/,$d' dbt_project.yml && printf '{config}' >> dbt_project.yml"
    return replace(_load_mkgen(), name="full", setup_command=command)


def _create_dbt_tool(name: str, version: str, dbt: str, variables: dict[str, str]) -> Tool:
    build = f"{dbt} build --threads $THREADS"
    commands = {
        "cold": build,
        "just": build,
        "build": build,
        "leaf": f"{build} -s {LEAF_MODEL}",
        "why": f"{dbt} ls -s state:modified+ --state built",
        "ls": f"{dbt} ls",
        "compile": f"{dbt} compile --threads $THREADS",
        "show": f"{dbt} show -s {LEAF_MODEL}",
        "docs": f"{dbt} docs generate --threads $THREADS",
    }
    setup_command = f"if [ -f packages.yml ] && [ ! -d dbt_packages ]; then {dbt} deps; fi"
    first_build_command = f"{build} && mkdir built && cp target/manifest.json built/"
    return Tool(name, version, commands, setup_command, first_build_command, variables=variables)


def _load_dbt1() -> Tool:
    prefix = peers.install_environment("dbt1")
    version = peers.format_versions(prefix, "dbt-core", "dbt-duckdb", "duckdb")
    peers.byte_compile(prefix)
    return _create_dbt_tool("dbt1", version, shlex.quote(f"{prefix}/bin/dbt"), {})


def _load_dbt2() -> Tool:
    # Without a network, dbt 2.0 neither waits for a driver download nor sends telemetry.
    unshare_command = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
    peers.read_output([*unshare_command, "true"])
    prefix, library = peers.install_environment("dbt2"), peers.install_environment("libduckdb")
    drivers = [path.name.split("-")[1] for path in library.glob("conda-meta/libduckdb-[0-9]*")]
    version = f"{peers.format_versions(prefix, 'dbt-core')}, libduckdb {' '.join(drivers)}"
    dbt = shlex.join([*unshare_command, f"{prefix}/bin/dbt"])
    tool = _create_dbt_tool("dbt2", version, dbt, {"LD_LIBRARY_PATH": f"{library}/lib"})
    use_own_profile = "if [ -f profiles.dbt2.yml ]; then cp profiles.dbt2.yml profiles.yml; fi"
    return replace(tool, setup_command=f"{use_own_profile}; {tool.setup_command}")


def _load_dbt2_with_manual_models() -> Tool:
    tool = _load_dbt2()
    setup_command = f"cp manual/models/* models; {tool.setup_command}"
    return replace(tool, name="manual", setup_command=setup_command)


def _load_sqlmesh() -> Tool:
    prefix = peers.install_environment("sqlmesh")
    version = peers.format_versions(prefix, "sqlmesh", "duckdb")
    peers.byte_compile(prefix)
    sqlmesh = shlex.quote(f"{prefix}/bin/sqlmesh")
    # SQLMesh reads its thread count from the dbt profile.
    set_threads_command = 'sed -i.old "s/threads: [0-9]*/threads: $THREADS/" profiles.yml'
    plan = f"{set_threads_command} && {sqlmesh} plan --auto-apply --no-prompts"
    setup_command = f"echo '{SQLMESH_CONFIG}' > sqlmesh.yaml"
    commands = dict.fromkeys(("cold", "build", "leaf"), plan)
    variables = {"SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true"}
    return Tool("sqlmesh", version, commands, setup_command, plan, variables=variables)


def _load_baseline() -> Tool:
    script = shlex.join([sys.executable, str(Path(__file__).with_name("baseline.py"))])
    prepare = f"mkgen compile && {script} prepare"
    commands = dict.fromkeys(("cold", "build"), f"{script} $THREADS")
    setup_command = f"mkgen seed && {prepare} && rm *.duckdb"
    # Compiled again after the build, an incremental model selects only its new rows.
    first_build_command = f"mkgen build && {prepare}"
    version = peers.format_versions(Path(sys.prefix), "duckdb")
    return Tool(
        "floor",
        version,
        commands,
        setup_command,
        first_build_command,
        variables=_get_checkout_variables(),
    )
