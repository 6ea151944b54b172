"""`ocgl sample`: a table to try the other commands on."""

import sys
from typing import Annotated

from typer import Option


def sample(
    days: Annotated[int, Option(min=1, max=36_500)] = 365,
    per_day: Annotated[int, Option(min=1, max=1_000_000, help="Orders a day.")] = 40,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Print a made-up shop's orders up to today as CSV, to try `load` and `replay` on."""
    from ocgl.streams.orders import write_orders

    write_orders(sys.stdout, days, per_day, seed)
