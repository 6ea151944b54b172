"""Builds the HTML of a result, for a notebook and for `ocgl evaluate --report`. Every text is escaped here."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from ocgl.evaluation.figures import Figure
from ocgl.evaluation.replay_tables import TextTable

# Every report starts with this, so that an earlier one can be told from a user's own page.
OPENING = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #1c2430 }
h2 { margin: 2.5rem 0 0 } img { max-width: 100% } p, dd { color: #4a5568; margin-top: .3rem }
dl { display: grid; grid-template-columns: max-content auto; gap: .3rem 1rem } dt { font-weight: 600 } dd { margin: 0 }
div { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #dde2ea }
th:first-child, td:first-child { text-align: left }
"""


@dataclass(frozen=True)
class Plot:
    """A figure with its heading, and the sentences that explain it."""

    title: str
    figure: Figure
    caption: str


def page(title: str, tables: Sequence[TextTable], terms: Mapping[str, str], plots: Sequence[Plot]) -> str:
    """Returns a page that needs no other file: the first table, what its `terms` mean, the others, and the figures."""
    main, *others = tables
    definitions = "".join(_tag("dt", term) + _tag("dd", meaning) for term, meaning in terms.items())
    parts = [OPENING, f"{_tag('title', title)}<style>{_STYLE}</style>{_tag('h1', title)}"]
    parts += [html_table(main), f"<dl>{definitions}</dl>"]
    parts += (_tag("h2", table.title) + html_table(table) for table in others)
    for plot in plots:
        source = f"data:image/svg+xml;base64,{b64encode(plot.figure._repr_svg_().encode()).decode()}"
        image = f'<img alt="{escape(plot.title)}" src="{source}">'
        parts += [_tag("h2", plot.title), _tag("p", plot.caption), image]
    return "\n".join([*parts, "</html>\n"])


def html_table(table: TextTable) -> str:
    """Returns a table followed by its caption."""
    headings, *lines = table.lines
    head = "".join(_tag("th", text) for text in headings)
    body = "".join(f"<tr>{''.join(_tag('td', text) for text in line)}</tr>" for line in lines)
    return f"<div><table><tr>{head}</tr>{body}</table></div>{_tag('p', table.caption)}"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
