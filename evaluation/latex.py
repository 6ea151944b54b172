"""Writes a table as LaTeX that needs no package, and that fits the text width of the class `article`."""

import re
import textwrap

from ocgl.evaluation.replay_tables import TextTable
from ocgl.schema.errors import printable

# How every table starts, so that an earlier one can be told from a user's own file.
OPENING = "% ocgl evaluate: "
_HEADING_WIDTH = 6  # characters in a line of a heading; few headings are then much wider than their numbers
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # at the start of a line, this and the next would be arguments of the line break before it
        "*": "{*}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def tabular(table: TextTable) -> str:
    """Returns a table whose lines each have a name and numbers. A comment above it has the caption.

    To save width, headings are wrapped, and deviations stand on a line of their own below their means.
    """
    headings, *rows = table.lines
    parts = [
        OPENING + printable(table.caption),
        r"{\footnotesize\setlength{\tabcolsep}{3pt}\noindent",
        rf"\begin{{tabular}}{{@{{}}l{'r' * len(headings[1:])}@{{}}}}",
        r"\hline",
        " & ".join(map(_heading, headings)) + r" \\",
        r"\hline",
    ]
    for name, *cells in rows:
        means, signs, deviations = zip(*(cell.partition(" ± ") for cell in cells), strict=True)
        parts.append(" & ".join([_text(name), *map(_number, means)]) + r" \\")
        if any(signs):
            parts.append(" & ".join(["", *(each and _text(f"±{each}") for each in deviations)]) + r" \\[2pt]")
    return "\n".join([*parts, r"\hline", "\\end{tabular}}\n"])


def _text(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _number(text: str) -> str:
    """Returns a number with a true minus sign. A hyphen alone stands for a missing number, and becomes a dash."""
    return "--" if text == "-" else re.sub(r"^-(?=\d)", "$-$", _text(text))


def _heading(text: str) -> str:
    lines = [_text(line) for line in textwrap.wrap(text, _HEADING_WIDTH, break_long_words=False)]
    stacked = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}" if len(lines) > 1 else stacked
