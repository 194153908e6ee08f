"""Downloads over HTTP. No message includes the URL, which may contain a token."""

import os
import ssl
import time
from functools import partial

import requests
import urllib3

from mkgen import __version__
from mkgen.errors import MkgenError

MAX_DOWNLOAD_BYTES = 256 * 2**20
TIMEOUT_SECONDS = 30
RETRY_DELAY_SECONDS = (0.2, 1.0)
# The first match applies. The text of these exceptions includes the URL.
FAILURE_MESSAGES = {
    requests.exceptions.SSLError: "TLS failed; for a private CA, set REQUESTS_CA_BUNDLE",
    requests.exceptions.ProxyError: "the proxy failed; check HTTPS_PROXY and HTTP_PROXY",
    requests.exceptions.Timeout: "the request timed out",
    requests.exceptions.TooManyRedirects: "there are too many redirects",
    requests.exceptions.RequestException: "cannot connect to the server",
}


class DownloadError(MkgenError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _Session(requests.Session):
    def should_strip_auth(self, old_url: str, new_url: str) -> bool:
        """The credentials in a URL are never forwarded on a redirect."""
        return True


def download_url(url: str) -> bytes:
    for delay in RETRY_DELAY_SECONDS:
        try:
            return _send_request(url)
        except DownloadError as error:
            if error.status is not None and error.status < 500 and error.status != 429:
                raise
        time.sleep(delay)
    return _send_request(url)


def _send_request(url: str) -> bytes:
    headers = {"User-Agent": f"mkgen/{__version__}", "Accept-Encoding": "identity"}
    try:
        with _Session() as session:
            get_url = partial(session.get, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
            with get_url(url, verify=_get_ca_bundle()) as response:
                return _read_body(response)
    except ValueError:
        raise MkgenError("the URL or its proxy is not a valid http or https URL") from None
    except requests.RequestException as error:
        reason = next(text for cls, text in FAILURE_MESSAGES.items() if isinstance(error, cls))
        raise DownloadError(f"the download failed: {reason}") from None
    except urllib3.exceptions.HTTPError:
        raise DownloadError("the download was truncated") from None


def _read_body(response: requests.Response) -> bytes:
    if not response.ok:
        raise DownloadError(f"HTTP status {response.status_code}", response.status_code)
    content = bytearray()
    for chunk in response.raw.stream(decode_content=False):
        content += chunk
        if len(content) + (response.raw.length_remaining or 0) > MAX_DOWNLOAD_BYTES:
            raise MkgenError(f"the download exceeds the limit of {MAX_DOWNLOAD_BYTES >> 20} MiB")
    return bytes(content)


def _get_ca_bundle() -> str | bool:
    """Return the CA bundle from the environment, else the system's, else True for certifi's."""
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(name):
            if not os.path.exists(path):
                raise MkgenError(f"{name} is '{path}', which does not exist")
            return path
    return ssl.get_default_verify_paths().cafile or os.environ.get("SSL_CERT_DIR") or True
