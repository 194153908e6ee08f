"""Renders descriptions as HTML that runs no script and makes no request."""

import base64
import contextlib
import html
import mimetypes
import re
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from mkgen.planning.loaded_project import LoadedProject
from mkgen.query.redactor import Redactor

_MAX_IMAGE_BYTES = 2_000_000
_URL_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]*):", re.IGNORECASE)


class MarkdownRenderer(MarkdownIt):
    def __init__(self, project: LoadedProject, redactor: Redactor) -> None:
        super().__init__("js-default", {"html": False})
        self._cache, self._redact = project.parse_cache, redactor.redact
        paths = (Path(p).resolve() for p in project.plan.project.settings.get("asset-paths") or ())
        self._asset_directories = [p for p in paths if p.is_relative_to(Path.cwd().resolve())]
        self.add_render_rule("image", lambda _, tokens, i, *rest: self._render_image(tokens[i]))

    def validateLink(self, url: str) -> bool:
        scheme = _URL_SCHEME.match(url)
        return scheme is None or scheme[1].lower() in ("http", "https", "mailto")

    def render_description(self, description: object) -> str:
        text = self._redact(str(description or ""))
        if "![" in text:  # not cached: an image file may change while the text does not
            return str(self.render(text)).strip()
        return text and str(self._cache.get_or_compute("markdown", text, self.render)).strip()

    def _render_image(self, token: Token) -> str:
        """Embed an image from the project's `asset-paths`, and link to any other."""
        url = str(token.attrs["src"])
        label = html.escape(token.content or "image")
        if (media_type := mimetypes.guess_type(url)[0] or "").startswith("image/"):
            with contextlib.suppress(OSError, ValueError):
                path = Path(unquote(url)).resolve()
                is_asset = any(map(path.is_relative_to, self._asset_directories))
                if is_asset and 0 < path.stat().st_size <= _MAX_IMAGE_BYTES:
                    content = base64.b64encode(path.read_bytes()).decode()
                    return f'<img alt="{label}" src="data:{media_type};base64,{content}">'
        return f'<a href="{html.escape(url)}">{label}</a>'
