"""Render figures and tables as a self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import Template
from matplotlib.figure import Figure

TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em;
  color: #222; background: white; overflow-wrap: break-word }
h2 { margin: 2em 0 0 } p { margin: .3em 0 1em } img { max-width: 100% }
pre { padding: .8em; background: #f3f3f3; white-space: pre-wrap; user-select: all }
div { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .25em .9em; border-bottom: 1px solid #ddd; text-align: left }
th { white-space: nowrap } tr > :first-child { padding-left: 0 }
</style>
<h1>{{ title }}</h1>
{% for section in sections %}
<h2>{{ section.title }}</h2>
{% for paragraph in section.text.splitlines() %}<p>{{ paragraph }}</p>{% endfor %}
{% if section.command %}<pre>{{ section.command }}</pre>{% endif %}
{% if section.figure %}
<img alt="{{ section.title }}" src="{{ encode_data_url(section.figure) }}">{% endif %}
{% if section.rows %}<div><table>
<tr>{% for name in section.rows[0] %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in section.rows %}<tr>{% for value in row.values() %}
<td>{{ "%.1f" % value if value is float else "" if value is none else value }}</td>{% endfor %}</tr>
{% endfor %}</table></div>{% endif %}
{% endfor %}
</html>
"""


class Section(NamedTuple):
    """One section of the page.

    Attributes:
        title: The heading.
        text: The paragraphs below the heading, one per line.
        figure: A figure, which is embedded as a PNG image.
        rows: Table rows, each of which maps column names to values.
        command: A shell command, which follows the text.
    """

    title: str
    text: str
    figure: Figure | None = None
    rows: Sequence[Mapping[str, Any]] = ()
    command: str = ""


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render_page(title: str, sections: Sequence[Section]) -> str:
    """Render a page that references no external resources.

    Args:
        title: The page title.
        sections: The sections, in order. All of their text is HTML-escaped.

    Returns:
        The HTML document.
    """
    template = Template(TEMPLATE, autoescape=True)
    return template.render(title=title, sections=sections, encode_data_url=_encode_data_url)
