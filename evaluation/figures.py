"""What all figures share: their style, their colours, and their form as SVG."""

import io
from typing import Any

import matplotlib
import matplotlib.figure

COLOURS = [*matplotlib.colormaps["tab10"](range(10)), "black", "navy"]  # for the 12 rows of an OCGL preset
STYLE: Any = {  # figures are drawn within `matplotlib.rc_context(STYLE)`
    "text.parse_math": False,  # a learner's name may contain a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
}


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that a notebook shows without `pyplot`."""

    def _repr_svg_(self) -> str:
        """Returns the figure as SVG, without a date."""
        file = io.StringIO()
        with matplotlib.rc_context(STYLE):
            self.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()


def new_figure(columns: int = 1, width: float = 9.0, height: float = 3.4) -> tuple[Figure, Any]:
    """Returns a figure of a size in inches, and its axes: one, or an array of them for several columns."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(1, columns)
