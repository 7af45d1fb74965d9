"""The page as one file that needs no network: live, or with its runs inside it as a report."""

import base64
import functools
import hashlib
import json
from pathlib import Path
from string import Template
from typing import Any

_STATIC = Path(__file__).with_name("static")
_VIEWS = ["runs", "summary", "stages", "failures", "units", "history", "workers"]
_SCRIPTS = [
    *("format.js", "elements.js", "charts.js", "failure_log.js"),
    *(f"views/{view}.js" for view in _VIEWS),
    *("server.js", "app.js"),
]


def render(runs: list[dict[str, Any]] | None) -> str:
    """Return the report of these runs, or with None the page that fetches them."""
    template, style, script = _parts()
    # With no "<" in it, nothing in the data can end its element.
    data = json.dumps(runs, separators=(",", ":")).replace("<", "\\u003c").replace(">", "\\u003e")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'"
    policy += "; img-src data:" + ("; connect-src 'self'" if runs is None else "")
    return template.substitute(policy=policy, style=style, data=data, script=script)


@functools.cache
def _parts() -> tuple[Template, str, str]:
    def read(name: str) -> str:
        return (_STATIC / name).read_text("utf-8")

    script = "\n".join(map(read, _SCRIPTS))
    return Template(read("page.html")), read("page.css"), f'"use strict";\n{script}'
