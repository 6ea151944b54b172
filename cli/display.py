"""Results for standard output, and progress for standard error. Users' text is never markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_LINE_SECONDS = 5


def printable(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def some(texts: Iterable[str], most: int = 5) -> str:
    listed = list(texts)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest or "none yet"


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


@contextmanager
def progress(title: str, total: int | None = None, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Gives `advance(count, remark)`. A terminal gets a bar, and a log gets a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    on_terminal, logged = sys.stderr.isatty(), time.monotonic()
    console, hidden = Console(stderr=True), not (shown and on_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=total, remark="")

        def advance(count: int, remark: str = "") -> None:
            nonlocal logged
            bar.update(task, advance=count, remark=remark)
            if not on_terminal and time.monotonic() > logged + _LINE_SECONDS:
                logged = time.monotonic()
                of_total = f" of {total:,}" if total else ""
                note(f"{title}: {bar.tasks[0].completed:,.0f}{of_total}  {remark}".rstrip())

        yield advance


def held_nodes(count: int, graph: str) -> str:
    """Says that a graph holds nodes, and how to let them go."""
    return (
        f"{count:,} nodes are kept from expiring, since a large part of the graph would have gone at once; "
        f"`ocgl graphs resume {graph}` lets them go"
    )
