"""A real Trino cluster. MKGEN_TRINO_HOME names an installation; MKGEN_TRINO_WORKERS adds nodes."""

import contextlib
import hashlib
import json
import os
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

lazy import psycopg
lazy from trino.dbapi import connect

from support.engines.harness import EngineHarness
from support.engines.postgres import find_postgres_binaries, start_postgres
from support.engines.processes import (
    HOST,
    find_free_port,
    install_package,
    run_process,
    wait_for_startup,
)


class TrinoHarness(EngineHarness):
    dbt_requirements = ("dbt-trino",)
    is_slow = True
    table_comment_sql = (
        "select comment from system.metadata.table_comments"
        " where catalog_name = current_catalog and schema_name = '@'"
    )

    def install_server(self):
        find_postgres_binaries()
        return install_package("trino-server=434", "MKGEN_TRINO_HOME")

    def start_server(self):
        return start_trino(self.install_server(), int(os.environ.get("MKGEN_TRINO_WORKERS", 0)))

    def connect(self, project):
        address = {key: project.output[key] for key in ("host", "port", "user")}
        return connect(**address, catalog=project.output["database"])

    def fetch_rows(self, cursor):
        return [tuple(row) for row in cursor.fetchall()]  # this also waits for a write


HARNESS = TrinoHarness()


@contextlib.contextmanager
def start_trino(home, worker_count):
    """Start a cluster, and yield a profile output whose `tls` key has the password login settings.

    If `worker_count` is 0, the coordinator executes queries. The user `guest` is read-only.
    """
    port = find_free_port()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mkgen-trino-")))
        nodes, secret = [], secrets.token_hex(32)
        catalogs = _list_catalogs(directory, stack.enter_context(start_postgres()))
        for node_index in range(worker_count + 1):
            settings = {
                "coordinator": json.dumps(node_index == 0),
                "http-server.http.port": find_free_port() if node_index else port,
                "discovery.uri": f"http://{HOST}:{port}",
                "internal-communication.shared-secret": secret,
            }
            node = directory / f"node{node_index}"
            (node / "etc/catalog").mkdir(parents=True)
            if node_index == 0:
                security_settings, login = _configure_trino_security(home, node / "etc")
                settings |= security_settings
                settings["node-scheduler.include-coordinator"] = json.dumps(not worker_count)
            command = _configure_trino_node(home, node, catalogs, settings)
            log = node / "log"
            process = stack.enter_context(run_process(command, log, signal.SIGKILL, cwd=node))
            nodes.append((process, log))
        for process, log in nodes:
            wait_for_startup(lambda log=log: "SERVER STARTED" in log.read_text(), process, log)
        wait_for_startup(lambda: _count_trino_nodes(port) > worker_count, *nodes[0])
        address = {"type": "trino", "host": HOST, "port": port, "database": "lake"}
        yield address | {"user": "mkgen", "tls": login}


def _configure_trino_security(home, etc):
    """Return the coordinator settings and the profile settings for TLS and password login."""
    password, salt, port = secrets.token_hex(12), secrets.token_bytes(16), find_free_port()
    keytool = [home / "bin/keytool", "-keystore", etc / "key.p12", "-storepass", password]
    for arguments in (
        ["-genkeypair", "-keyalg", "EC", "-dname", "CN=trino", "-ext", f"SAN=IP:{HOST}"],
        ["-exportcert", "-rfc", "-file", etc / "cert.pem"],
    ):
        subprocess.run([*keytool, *arguments], check=True, capture_output=True)
    hashed = hashlib.pbkdf2_hmac("sha1", password.encode(), salt, 1000).hex()
    rules = {
        "catalogs": [{"user": "guest", "allow": "read-only"}, {"allow": "all"}],
        "procedures": [{"privileges": ["EXECUTE"]}],
    }
    for name, text in {
        "passwords": f"mkgen:1000:{salt.hex()}:{hashed}",
        "password-authenticator.properties": (
            "password-authenticator.name=file\nfile.password-file=etc/passwords"
        ),
        "rules": json.dumps(rules),
        "access-control.properties": "access-control.name=file\nsecurity.config-file=etc/rules",
    }.items():
        (etc / name).write_text(text)
    settings = {
        "https.enabled": "true",
        "https.port": port,
        "https.keystore.path": etc / "key.p12",
        "https.keystore.key": password,
        "authentication.type": "PASSWORD",
        "authentication.allow-insecure-over-http": "true",
    }
    login = {"method": "ldap", "port": port, "password": password, "cert": str(etc / "cert.pem")}
    return {f"http-server.{key}": value for key, value in settings.items()}, login


def _list_catalogs(directory, postgres):
    """Return each catalog's properties. `viewless` is a JDBC catalog, which cannot store views."""
    login = {key: postgres[key] for key in ("host", "port", "user", "password")}
    names = "catalog_name text, table_namespace text, table_name text"
    with psycopg.connect(**login, autocommit=True) as connection:
        connection.execute(
            f"create table iceberg_tables ({names}, metadata_location text,"
            " previous_metadata_location text, unique (catalog_name, table_namespace, table_name));"
            " create table iceberg_namespace_properties"
            " (catalog_name text, namespace text, property_key text, property_value text)"
        )
    jdbc_settings = {
        "catalog-name": "viewless",
        "driver-class": "org.postgresql.Driver",
        "connection-url": f"jdbc:postgresql://{HOST}:{postgres['port']}/postgres",
        "connection-user": postgres["user"],
        "connection-password": postgres["password"],
        "default-warehouse-dir": f"file://{directory}/viewless",
    }
    (directory / "lake").mkdir()
    return {
        "memory": {"connector.name": "memory"},
        "lake": {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "TESTING_FILE_METASTORE",
            "hive.metastore.catalog.dir": f"file://{directory}/lake",
        },
        "viewless": {"connector.name": "iceberg", "iceberg.catalog.type": "JDBC"}
        | {f"iceberg.jdbc-catalog.{key}": value for key, value in jdbc_settings.items()},
    }


def _configure_trino_node(home, node, catalogs, settings):
    """Write one node's configuration, and return the command that starts it."""
    server = home / "opt/trino-server"
    (node / "plugin").mkdir()
    for plugin in ("iceberg", "memory", "password-authenticators"):  # loading all takes a minute
        (node / "plugin" / plugin).symlink_to(server / "plugin" / plugin)
    location = {"node.environment": "test", "node.id": node.name}
    location |= {"node.bind-ip": HOST, "node.internal-address": HOST}
    files = {f"catalog/{name}": properties for name, properties in catalogs.items()}
    files["config"] = settings | location | {"http-server.log.enabled": "false"}
    for name, content in files.items():
        lines = "".join(f"{key}={value}\n" for key, value in content.items())
        (node / f"etc/{name}.properties").write_text(lines)
    # Only the C1 compiler: these servers live for minutes, and their queries are tiny.
    java = "-Xmx2G -XX:+UseG1GC -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256M"
    java += " -Djdk.attach.allowAttachSelf=true -Dconfig=etc/config.properties"
    return [
        home / "bin/java",
        *java.split(),
        "-cp",
        server / "lib/*",
        "io.trino.server.TrinoServer",
    ]


def _count_trino_nodes(port):
    with connect(host=HOST, port=port, user="mkgen") as connection:
        sql = "select count(*) from system.runtime.nodes where state = 'active'"
        return connection.cursor().execute(sql).fetchone()[0]
