"""Prints results to standard output and progress to standard error. A user's text is never taken as markup."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ocgl.schema.errors import printable

_LOG_INTERVAL_SECONDS = 5  # between progress lines in a log; often enough to show that a command is alive


def note(text: str) -> None:
    """Prints a line to standard error."""
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Prints each of Python's warnings as one line, without the place in the code that raised it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place, **more: note(f"Warning: {message}")
        yield


def counted(count: int, noun: str, plural: str = "") -> str:
    """Returns a count with its noun, as in `1 label` or `1,200 labels`. `plural` is for a form that adds no `s`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def short_list(texts: Iterable[str], most: int = 5) -> str:
    """Joins the first few texts and counts the rest, as in `a, b, c and 12 more`."""
    listed = list(texts)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest or "none yet"


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Prints rows to standard output, in left-aligned columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


@contextmanager
def progress(title: str, total: int | None = None, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Shows progress on standard error, and yields the function `advance(count, remark="")`.

    A terminal gets a bar, unless `shown` is false. Anything else, such as a log, gets a line every few seconds.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    on_terminal = sys.stderr.isatty()
    hidden = not (shown and on_terminal)
    console = Console(stderr=True)
    last_logged = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=total, remark="")

        def advance(count: int, remark: str = "") -> None:
            nonlocal last_logged
            bar.update(task, advance=count, remark=remark)
            if not on_terminal and time.monotonic() > last_logged + _LOG_INTERVAL_SECONDS:
                last_logged = time.monotonic()
                of_total = f" of {total:,}" if total else ""
                note(f"{title}: {bar.tasks[0].completed:,.0f}{of_total}  {remark}".rstrip())

        yield advance


def describe_held_nodes(count: int, graph: str) -> str:
    """Returns the sentence that says why a graph keeps nodes past their retention, and how to let them expire."""
    return (
        f"{counted(count, 'node is', 'nodes are')} kept from expiring, since a large part of the graph would have "
        f"gone at once; `ocgl graphs resume {graph}` lets them go"
    )
