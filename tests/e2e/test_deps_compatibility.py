"""`mkgen deps` reads the same settings, lock files and kinds of package as dbt 1.12."""

import hashlib
import json
import ssl
import subprocess
import threading

import pytest
import yaml
from support.package_hub import FakeHub, commit_files

UTILS_PACKAGES_YAML = "packages: [{package: acme/utils, version: '>=1.0.0'}]"


@pytest.fixture
def start_hub():
    servers = []

    def start_server(context=None):
        servers.append(server := FakeHub())
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


def run_deps(shop, hub, arguments="", ok=True, **variables):
    defaults = {"DBT_PACKAGE_HUB_URL": hub.url, "no_proxy": "127.0.0.1"}
    defaults |= {"REQUESTS_CA_BUNDLE": "", "CURL_CA_BUNDLE": ""}
    return shop.run_command(f"mkgen deps {arguments}", ok, defaults | variables).output


def read_installed_version(shop):
    return (shop.root / "dbt_packages/utils/version.txt").read_text()


def create_tls_context(directory):
    """A server context for 127.0.0.1, signed by the new CA in `directory`/ca.pem."""
    base_command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    for arguments in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
        "-subj /CN=hub -keyout hub.key -out hub.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false",
    ):
        subprocess.run(f"{base_command} {arguments}".split(), cwd=directory, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "hub.pem", directory / "hub.key")
    return context


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_private_ca_is_trusted_only_if_configured(shop, start_hub, variable):
    hub = start_hub(create_tls_context(shop.root))
    hub.publish_release("utils", "1.0.0")
    shop.write_files({"packages.yml": UTILS_PACKAGES_YAML})
    assert "set REQUESTS_CA_BUNDLE" in run_deps(shop, hub, ok=False)
    run_deps(shop, hub, **{variable: str(shop.root / "ca.pem")})
    assert read_installed_version(shop) == "1.0.0"


def test_missing_ca_bundle_error_names_the_path(shop, start_hub):
    shop.write_files({"packages.yml": UTILS_PACKAGES_YAML})
    output = run_deps(shop, start_hub(), ok=False, CURL_CA_BUNDLE="missing.pem")
    assert "CURL_CA_BUNDLE is 'missing.pem', which does not exist" in output


def test_proxy_is_used_unless_no_proxy_matches(shop, start_hub):
    hub, proxy = start_hub(), start_hub()
    hub.publish_release("utils", "1.0.0")
    proxy.responses = {hub.url + path: response for path, response in hub.responses.items()}
    shop.write_files({"packages.yml": UTILS_PACKAGES_YAML})
    run_deps(shop, hub, http_proxy=proxy.url, no_proxy="", NO_PROXY="")
    assert (len(proxy.requests), len(hub.requests)) == (2, 0)
    run_deps(shop, hub, http_proxy=proxy.url, no_proxy="127.0.0.0/8")
    assert (len(proxy.requests), len(hub.requests)) == (2, 2)


def test_any_dbt_1_12_patch_is_compatible_and_locked_version_skips_the_check(shop, start_hub):
    hub = start_hub()
    hub.publish_release("utils", "1.0.0", dbt_range=[">=1.11.0"])
    hub.publish_release("utils", "1.1.0", dbt_range=[">=1.12.3", "<2.0.0"])
    hub.publish_release("utils", "1.2.0", dbt_range=[">=1.13.0"])
    shop.write_files({"packages.yml": UTILS_PACKAGES_YAML})
    assert "1.2.0 requires dbt >=1.13.0" in run_deps(shop, hub, "--quiet")
    assert read_installed_version(shop) == "1.1.0"
    run_deps(shop, hub, "--upgrade --lock --no-version-check")
    assert "warning" in run_deps(shop, hub)
    assert read_installed_version(shop) == "1.2.0"


def test_integer_revision_is_hashed_as_a_string(shop):
    commit_files(shop.root / "repository", {"dbt_project.yml": "name: utils"}, tag="2")
    entry = {"git": str(shop.root / "repository"), "revision": 2}
    shop.write_files({"packages.yml": json.dumps({"packages": [entry]})})
    shop.run_command("mkgen deps")
    # What dbt 1.12 serializes for this entry.
    fields = entry | {"revision": "2", "subdirectory": None, "warn-unpinned": None}
    serialized = json.dumps(fields | {"unrendered": entry}, sort_keys=True)
    lock = yaml.safe_load((shop.root / "package-lock.yml").read_text())
    assert lock["sha1_hash"] == hashlib.sha1(serialized.encode()).hexdigest()


def test_private_package_is_fetched_from_the_ssh_url_of_its_provider(shop):
    files = {"dbt_project.yml": "name: utils", "version.txt": "1"}
    revision = commit_files(shop.root / "remote/acme/utils.git", files, tag="v1")
    shop.write_files(
        {"packages.yml": "packages: [{private: acme/utils, provider: gitlab, revision: v1}]"}
    )
    # git rewrites the URL to a local path, and may use no network protocol.
    variables = {"GIT_ALLOW_PROTOCOL": "file", "GIT_CONFIG_COUNT": "1"}
    variables["GIT_CONFIG_KEY_0"] = f"url.{shop.root}/remote/.insteadOf"
    variables["GIT_CONFIG_VALUE_0"] = "git@gitlab.com:"
    shop.run_command("mkgen deps && rm -r dbt_packages && mkgen deps", env=variables)
    assert read_installed_version(shop) == "1"
    assert yaml.safe_load((shop.root / "package-lock.yml").read_text())["packages"] == [
        {"name": "utils", "private": "acme/utils", "provider": "gitlab", "revision": revision}
    ]
