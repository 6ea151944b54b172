"""Defines `Progress`, by which a long computation reports to its caller. The command line shows that as a bar."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Takes the title of some work and the number of its steps, if that is known. While the work lasts, the context gives
# the function `advance(steps, remark="")`.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[..., None]]]


@contextmanager
def no_progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A `Progress` that shows nothing."""
    yield lambda steps, remark="": None
