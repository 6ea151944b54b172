"""Asks the user before a command deletes or overwrites what a graph has stored."""

import sys
from typing import Annotated, Any

from typer import Option

from ocgl.schema.errors import Refused, printable

_ROUTINE_COUNT = 10  # nodes; changing so few is everyday work, even in a small graph
_ROUTINE_SHARE = 0.1  # the same share at which the service holds nodes that would expire at once


def destructive_option(*names: str, help: str) -> Any:
    """Declares an option that can destroy data. It is never read from the environment, where it may be forgotten."""
    return Option(*names, help=help, allow_from_autoenv=False)


Yes = Annotated[bool, destructive_option("--yes", help="Go ahead without asking.")]


def is_large_part(count: int, total: int) -> bool:
    """Whether changing `count` of `total` nodes is more than routine, so that the user should be asked."""
    return count > max(_ROUTINE_COUNT, _ROUTINE_SHARE * total)


def confirm(consequence: str, yes: bool) -> None:
    """Asks about a consequence that the user may not expect. Without a terminal or `--yes`, it refuses."""
    if not (yes or sys.stdin.isatty()):
        raise Refused(f"{printable(consequence)} Nothing was changed; pass --yes to go ahead.")
    confirm_on_terminal(consequence, yes)


def confirm_on_terminal(consequence: str, yes: bool) -> None:
    """Asks only if there is a terminal. This suits a command whose purpose is to delete: a script goes ahead."""
    if yes or not sys.stdin.isatty():
        return
    print(f"{printable(consequence)} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused("Nothing was changed.")
