"""An HTTP server in front of the emulator. It logs requests, and injects faults that tests set.

GET /control/N returns the log from entry N, and the emulator's URL. POST /control adds a fault for
the next job whose JSON matches its `pattern`. Its `action` is one of:

    fail           the job ends with the error `reason`, and has no effect
    drop_response  the job runs, and the client gets no response
    hold           the job stays RUNNING until it is cancelled
"""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.engines.bigquery_service import Reply, Service, create_job
from support.engines.processes import HOST


class ProxyServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, emulator_url):
        super().__init__((HOST, 0), ProxyHandler)
        self.service = Service(emulator_url)
        self.log, self.faults = [], []
        self.lock = threading.Lock()  # the emulator has one connection to its database

    def handle_error(self, request, client_address):
        """Tests kill clients in the middle of a request."""
        with contextlib.suppress(ConnectionError):
            raise

    def create_reply(self, method, url, headers, content):
        """Return None to close the connection instead."""
        is_json = content and "json" in headers.get("Content-Type", "")
        body = json.loads(content) if is_json else {}
        if url.startswith("/control"):
            self.faults += [body] if body else []
            start = int(url.removeprefix("/control").strip("/") or len(self.log))
            state = {"log": self.log[start:], "log_length": len(self.log)}
            return Reply(200, state | {"emulator_url": self.service.emulator_url})
        if url == "/token":  # of an OAuth server
            return Reply(200, {"access_token": "issued-token", "expires_in": 3600})
        logged_headers = {name.lower(): value for name, value in headers.items()}
        self.log.append({"method": method, "url": url, "body": body, "headers": logged_headers})
        jobs, job_id = self.service.jobs, body.get("jobReference", {}).get("jobId")
        is_new_job = job_id and job_id not in jobs and not body["configuration"].get("dryRun")
        faults = [
            f for f in self.faults if is_new_job and re.search(f["pattern"], content.decode())
        ]
        if not faults:
            return self.service.handle_request(method, url, headers, content, body)
        self.faults.remove(fault := faults[0])
        if fault["action"] == "drop_response":
            self.service.handle_request(method, url, headers, content, body)
            return None
        error = {"reason": fault.get("reason"), "message": "injected failure"}
        status = {"state": "DONE", "errorResult": error}
        jobs[job_id] = create_job(
            body, {"state": "RUNNING"} if fault["action"] == "hold" else status
        )
        return Reply(200, jobs[job_id])


class ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_method(self):
        content = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        reply = None
        if len(content) == length:
            with self.server.lock:
                reply = self.server.create_reply(self.command, self.path, self.headers, content)
                data = json.dumps(reply.body).encode() if reply and reply.status != 204 else b""
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_method

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def run_proxy(emulator_url):
    with ProxyServer(emulator_url) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
