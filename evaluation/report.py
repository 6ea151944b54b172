"""Builds the HTML page of `ocgl evaluate --report`. Its figures are embedded, so it needs no other file."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ocgl.evaluation import plots
from ocgl.evaluation.experiment import Row
from ocgl.evaluation.table import caption, table

# Every report starts with this, which is how `is_replaceable` recognises one.
_OPENING = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
)
_PLOT_STYLE: Any = {
    "text.parse_math": False,  # a learner's name may contain a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #1c2430 }
h2 { margin-top: 2.5rem } h3 { margin: 2rem 0 0 } img { max-width: 100% } p { color: #4a5568; margin-top: .3rem }
div { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #dde2ea }
th:first-child, td:first-child { text-align: left }
"""
_STUDIES: dict[
    str, tuple[str, str, Callable[[Any], Figure]]
] = {  # the heading, the caption and the plot of each result of `studies.studies`
    "expansion": (
        "Neighbourhood expansion",
        "What a network of one to three layers reads for one batch.",
        plots.expansion,
    ),
    "distortion": (
        "Distortion",
        "A straight line means that the embeddings keep distances in the graph.",
        plots.distortion,
    ),
    "dependency": (
        "Structural dependency",
        "Fine-tuning: the cost of the new nodes, and of learning them.",
        plots.dependency,
    ),
    "buffer": ("Buffer size", "The forgetting of sea-er; nearer to zero is better.", plots.buffer_sizes),
}


def page(rows: Sequence[Row], studies: dict[str, Any]) -> str:
    """Returns the page: the table, the anytime curves, the studies' figures, and each row's accuracy by task."""
    title = f"ocgl evaluate: {rows[0]['settings']['dataset']}"
    headings, *lines = table(rows)
    body = "".join(f"<tr>{''.join(_tag('td', text) for text in line)}</tr>" for line in lines)
    parts = [
        _OPENING,
        f"{_tag('title', title)}<style>{_STYLE}</style>{_tag('h1', title)}{_tag('p', caption(rows))}",
        f"<div><table><tr>{''.join(_tag('th', text) for text in headings)}</tr>{body}</table></div>",
    ]
    with matplotlib.rc_context(_PLOT_STYLE):
        curves = [row for row in rows if row["aaa"] is not None]
        for size in dict.fromkeys(row["settings"]["batch_size"] for row in curves):
            heading = f"Anytime accuracy, batches of {size}"
            same = [row for row in curves if row["settings"]["batch_size"] == size]
            parts += [_tag("h2", heading), _image(plots.anytime(same), heading)]
        for name, study in studies.items():
            heading, text, plot = _STUDIES[name]
            parts += [_tag("h2", heading), _tag("p", text), _image(plot(study), heading)]
        parts.append(_tag("h2", "Accuracy by task, and the performance matrix"))
        for row in rows:
            size, options = row["settings"]["batch_size"], row["settings"]["options"]
            heading = row["learner"] + (f", batches of {size}" if size else "")
            settings = ", ".join(f"{name} = {value}" for name, value in options.items())
            parts += [_tag("h3", heading), _tag("p", settings), _image(plots.by_task(row), heading)]
    return "\n".join([*parts, "</html>\n"])


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _image(figure: Figure, description: str) -> str:
    """Returns an `img` tag that holds the figure as SVG. No date is written, so equal results give equal pages."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}">'


def is_replaceable(path: Path) -> bool:
    """Returns whether an existing file is empty or an earlier report, so that overwriting it loses nothing else."""
    if not path.is_file():  # reading a device or a pipe could block
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (_OPENING.encode(), b"")
