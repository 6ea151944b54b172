"""`ocgl sample`: prints a table to try the other commands on."""

import sys
from typing import Annotated

from typer import Option


def sample(
    days: Annotated[int, Option(min=1, max=36_500, help="The number of days, which end today.")] = 365,
    per_day: Annotated[int, Option(min=1, max=1_000_000, help="The number of orders on each day.")] = 40,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same orders.")] = 0,
) -> None:
    """Print a made-up shop's orders as CSV.

    One order in a hundred is fraud. To try `ocgl load`, `ocgl replay` or `ocgl evaluate` on them, pass
    `--link card --link device --time-column time --label-time-column label_time`.
    """
    from ocgl.streams.orders import write_orders

    write_orders(sys.stdout, days, per_day, seed)
