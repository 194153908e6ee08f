"""Cancellation, the statements of a killed run, retries, and Thrift over HTTPS."""

import base64
import contextlib
import http.server
import os
import signal
import ssl
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support.engines.processes import HOST
from support.polling import wait_until
lazy from pyhive.hive import get_installed_sasl
lazy from thrift.transport.TSocket import TSocket
lazy from thrift_sasl import TSaslClientTransport

pytestmark = pytest.mark.engines("spark")

SLOW_ROW_COUNT = 2000
TOKEN = "token-of-the-cluster"


class HttpsGateway(http.server.BaseHTTPRequestHandler):
    """Forwards each request to the binary Thrift server, over one connection that stays open."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append((self.path, body))
        login = base64.b64encode(f"token:{TOKEN}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            return self.send_error(401)
        if server.faults and server.faults[0][0] in body:
            return self.send_error(503, server.faults.pop(0)[1])
        with server.lock:
            server.transport.write(body)
            server.transport.flush()
            (length,) = struct.unpack(">I", server.socket_to_spark.readAll(4))
            reply = server.socket_to_spark.readAll(length)
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def gateway(shop, tmp_path, monkeypatch):
    """Switches the project to `method: http`."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = f"openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=spark -keyout {key}"
    command += f" -out {certificate} -addext subjectAltName=IP:{HOST}"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with http.server.ThreadingHTTPServer((HOST, 0), HttpsGateway) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.faults, server.lock = [], [], threading.Lock()
        server.socket_to_spark = TSocket(HOST, shop.output["port"])
        server.transport = TSaslClientTransport(
            lambda: get_installed_sasl(HOST, "PLAIN", None, "mkgen", "x"),
            "PLAIN",
            server.socket_to_spark,
        )
        server.transport.open()
        server.settings = {"method": "http", "port": server.server_port, "cluster": "c1"}
        # The gateway forwards one request at a time, so the server must not hold a status request.
        parameters = {"set:hiveconf:hive.server2.long.polling.timeout": "20ms"}
        server.settings |= {"token": TOKEN, "server_side_parameters": parameters}
        shop.write_profile(**server.settings)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with contextlib.closing(server.transport):
            yield server
        server.shutdown()


@pytest.fixture
def count_slow_rows(shop):
    """Gives the model `orders` a hook that inserts slowly if SLOW is set. Each row adds a file."""
    directory, prefix = Path(tempfile.gettempdir()), f"mkgen-{shop.schema}-"
    calls = f"reflect('java.io.File', 'createTempFile', '{prefix}', ''),"
    calls += " reflect('java.lang.Thread', 'sleep', 50L)"
    row_count = f"{{{{ {SLOW_ROW_COUNT} if env_var('SLOW', '') else 0 }}}}"
    hook = f"insert into {shop.schema}.audit select concat({calls}) from range({row_count})"
    shop.execute_sql("create schema @", "create table @.audit (note string)")
    shop.write_model("orders", "select 1 as id", pre_hook=hook)
    shop.run_command("mkgen > Makefile")
    yield lambda: len(list(directory.glob(f"{prefix}*")))
    for path in directory.glob(f"{prefix}*"):
        path.unlink()


def assert_insert_has_stopped(shop, count_slow_rows):
    shop.run_make()
    row_count = count_slow_rows()
    assert shop.fetch_rows("audit") == []
    assert shop.list_relations() == {"audit", "orders"}
    assert count_slow_rows() == row_count < SLOW_ROW_COUNT


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_statement_of_a_stopped_run_never_commits(shop, count_slow_rows, stop_signal):
    process = shop.start_command("make", {"SLOW": "1"})
    wait_until(count_slow_rows)

    os.killpg(process.pid, stop_signal)
    process.communicate()

    assert_insert_has_stopped(shop, count_slow_rows)


def test_query_timeout_cancels_the_statement(shop, count_slow_rows):
    shop.write_profile(query_timeout=5)

    output = shop.run_make(ok=False, env={"SLOW": "1"}).output

    assert "exceeded the `query_timeout` of 5 s" in output
    shop.write_profile()
    assert_insert_has_stopped(shop, count_slow_rows)


def test_next_run_ends_the_http_session_of_a_killed_run(shop, gateway, count_slow_rows):
    """Over HTTP, the server cannot notice that its client is gone."""
    process = shop.start_command("make", {"SLOW": "1"})
    wait_until(count_slow_rows)

    shop.kill_process_group(process)

    assert_insert_has_stopped(shop, count_slow_rows)
    assert {path for path, _ in gateway.requests} == {"/sql/protocolv1/o/0/c1"}


def test_http_retries_connections_and_queries_but_no_write(shop, gateway):
    shop.write_model("orders", "select 1 as id")
    shop.write_profile(**gateway.settings, connect_retries=1, connect_timeout=0, poll_interval=0)
    gateway.faults += [(b"OpenSession", "TEMPORARILY_UNAVAILABLE"), (b"show table", "Busy")]
    gateway.faults.append((b"select 1 as id", "Busy"))

    assert "HTTP 503 Busy" in shop.run_make(ok=False).output
    assert gateway.faults == []
    assert sum(b"select 1 as id" in body for _, body in gateway.requests) == 1

    untrusted = shop.run_make(ok=False, env={"SSL_CERT_FILE": os.devnull})
    assert "CERTIFICATE_VERIFY_FAILED" in untrusted.output
    shop.write_profile(**gateway.settings | {"token": "expired-token"})
    output = shop.run_make(ok=False).output
    assert "HTTP 401" in output
    assert "expired-token" not in output


def test_run_with_nothing_to_do_sends_a_constant_number_of_statements(shop, gateway):
    for index in range(3):
        shop.write_model(f"table_{index}", f"select {index} as id")
    shop.write_model("shown", "select * from {{ ref('table_0') }}", materialized="view")
    shop.run_make("-j2")
    gateway.requests.clear()

    assert shop.run_make().built_nodes == set()

    statements = [body for _, body in gateway.requests if b"ExecuteStatement" in body]
    file_listings = [body for body in statements if b"table_" in body]
    assert len(file_listings) == (0 if shop.harness.node_config else 1)
    assert all(b"_metadata.file_path" in body for body in file_listings)
    assert len(statements) - len(file_listings) <= 7
