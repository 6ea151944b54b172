"""Defines `Progress`, by which a long computation reports to its caller. The command line shows that as a bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ocgl.schema.errors import printable

# Takes the title of some work and the number of its steps, if that is known. While the work lasts, the context gives
# the function `advance(steps, remark="")`.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[..., None]]]


@contextmanager
def no_progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A `Progress` that shows nothing."""
    yield lambda steps, remark="": None


@contextmanager
def interactive_progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A `Progress` that shows a bar on standard error in a notebook or a terminal, and nothing elsewhere."""
    if "ipykernel" not in sys.modules and not sys.stderr.isatty():
        with no_progress(title, total) as ignore:
            yield ignore
        return
    from tqdm import tqdm  # its bar is plain text, while Rich's needs a notebook to have ipywidgets

    with tqdm(desc=printable(title), total=total, unit="", leave=False) as bar:

        def advance(steps: int, remark: str = "") -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update(steps)

        yield advance
