"""Bundles templates/site/ into single HTML files whose security policy forbids all requests."""

import base64
import hashlib
import json
from pathlib import Path

import jinja2

from mkgen.model.node import JsonDict
from mkgen.util.resources import TEMPLATE_DIRECTORY

_DIRECTORY = Path(TEMPLATE_DIRECTORY, "site")
_STYLES = {"index": ("theme", "layout", "graph", "pages"), "report": ("theme", "report")}
_INDEX_SCRIPTS = (
    *("dom", "theme", "project", "selector", "layout", "canvas", "graph", "highlight"),
    *("sidebar", "graph_view", "lineage", "node_view", "timeline", "app"),
)
_SCRIPTS = {"index": _INDEX_SCRIPTS, "report": ("dom", "theme", "report")}


def render_site_page(content: JsonDict) -> bytes:
    # Escaping `<` prevents any value from closing the script element that holds the data.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return render_page("index", project=content["project"], data=data)


def render_page(name: str, **variables: object) -> bytes:
    style = "\n".join((_DIRECTORY / f"{stem}.css").read_text("utf-8") for stem in _STYLES[name])
    scripts = ((_DIRECTORY / f"{stem}.js").read_text("utf-8") for stem in _SCRIPTS[name])
    script = "\n".join(['"use strict";', *scripts])
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'unsafe-inline';"
        " img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_DIRECTORY),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    template = environment.get_template(f"{name}.html")
    page = template.render(variables, policy=policy, style=style, script=script)
    return page.encode(errors="replace")
