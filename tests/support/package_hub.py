"""A fake package hub on the loopback address, and git repositories on disk."""

import io
import json
import subprocess
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        response = self.server.responses.get(self.path, 404)
        if isinstance(response, list):
            response = response.pop(0)
        body = response if isinstance(response, bytes) else b""
        self.send_response({bytes: 200, str: 302}.get(type(response), response))
        if isinstance(response, str):
            self.send_header("Location", response)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class FakeHub(HTTPServer):
    """Each of `responses` is a body, a redirect location, a status, or a list to serve in order."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses, self.requests = {}, []

    def publish_release(self, name, version, dependencies=(), dbt_range=(), **metadata):
        path, tarball = f"/api/v1/acme/{name}.json", f"/{name}-{version}.tar.gz"
        self.responses[tarball] = create_tarball(
            {"top/dbt_project.yml": f"name: {name}", "top/version.txt": version}
        )
        versions = json.loads(self.responses.get(path, "{}")).get("versions", {})
        versions[version] = {
            "name": name,
            "version": version,
            "packages": list(dependencies),
            "require_dbt_version": list(dbt_range),
            "downloads": {"tarball": self.url + tarball, "format": "tgz"},
        }
        metadata |= {"name": name, "namespace": "acme", "versions": versions}
        self.responses[path] = json.dumps(metadata).encode()


def create_tarball(files):
    """Return a .tar.gz of `files`. A value that starts with `-> ` creates a symlink."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            if text.startswith("-> "):
                member.type, member.linkname = tarfile.SYMTYPE, text[3:]
            else:
                member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def write_files(directory, files):
    for name, text in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)


def commit_files(directory, files, tag=None):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True)

    write_files(directory, files)
    run_git("init", "-q", "-b", "main")
    run_git("add", ".")
    run_git("commit", "-qm", "change")
    if tag:
        run_git("tag", "-am", tag, tag)
    return run_git("rev-parse", "HEAD").strip()
