"""Fills the templates. Every value is escaped, and the page may run only its own script."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from overt.analysis import formatting
from overt.settings.layers import show

_PACKAGE = "overt.analysis.report"


def render(template: str, **values: Any) -> str:
    """Render a page. Lone surrogates are escaped, so that it can be written as UTF-8."""
    page = _environment().get_template(template).render(values)
    return page.encode(errors="backslashreplace").decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=formatting.percent,
        points=formatting.points,
        counted=formatting.counted,
        score_label=formatting.score_label,
        judgement=formatting.judgement,
        show=show,
        around_flags=re.compile(r"(--\w+)").split,
        thousands="{:,}".format,
        share="{:.2%}".format,
    )
    script = _asset("highlight.js") + _asset("problems.js")
    environment.globals.update(
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return environment


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text(encoding="utf-8")
