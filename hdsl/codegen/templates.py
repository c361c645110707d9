"""Lay out files: a package's Jinja templates, and a backend's data as JSON."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2


@cache
def _environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(package: str, template: str, /, **values: Any) -> str:
    """Fill in a file from the package's `templates` folder."""
    return _environment(package).get_template(template).render(values)


def json_by_lines(entries: Mapping[str, object]) -> str:
    """A JSON object with one line for each name, so that an exported file can be read."""
    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()) + "\n}\n"
