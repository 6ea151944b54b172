"""A made-up shop's orders, of which one in a hundred is fraud.

Customers come for some months, each with a card and a device or two; a few use shared devices. Most
fraud comes from rings, which use a few devices and many stolen cards for some months. The rest looks
like a new customer. An order's own columns tell only a little.
"""

import csv
import time
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

DAY = 86_400
CHARGEBACK_DAYS = 60
FRAUD = 0.01
_STAY = 240  # the days for which a customer or a ring is about
_COUNTRIES = ("DE", "FR", "GB", "SE", "US", "BR")
_FEATURES, _LINKS = ("amount", "items", "country", "express"), ("card", "device")


def orders(days: int, per_day: int, seed: int = 0) -> Iterator[list[dict[str, Any]]]:
    """One list for each day, in the order of time, up to last midnight in UTC. All days are alike."""
    rng, start = np.random.default_rng(seed), (int(time.time()) // DAY - days) * DAY
    for day in range(days):
        when = day + np.sort(rng.random(per_day))
        fraud = rng.random(per_day) < FRAUD
        in_ring = fraud & (rng.random(per_day) < 0.85)
        since = when + _STAY * rng.random(per_day)  # who is ordering, by the day on which they will leave
        customer = (since * per_day / 6).astype(int)  # six orders each
        ring = (since * per_day * FRAUD / 25).astype(int)
        stranger = day * per_day + np.arange(per_day)
        # The remainder of a card's number by 3, and of a device's by 4, says whose it is.
        new_card = fraud | (rng.random(per_day) < 0.1)
        stolen = in_ring & (rng.random(per_day) < 0.5)
        ring_card = 3 * (8 * ring + rng.integers(8, size=per_day)) + 2
        card = np.select([stolen, new_card], [ring_card, 3 * stranger], 3 * customer + 1)
        shares = rng.random(per_day) < 0.05
        ring_device = 4 * (2 * ring + rng.integers(2, size=per_day))
        shared_device = 4 * (since * per_day / 300).astype(int) + 2
        own_device = 4 * (2 * customer + (rng.random(per_day) < 0.2)) + 3
        devices = [ring_device, 4 * stranger + 1, shared_device]
        device = np.select([in_ring, new_card, shares], devices, own_device)
        columns = {
            "id": [f"order-{number}" for number in stranger.tolist()],
            "time": start + (when * DAY).astype(int),
            "amount": np.exp(rng.normal(3.8 + 0.8 * fraud, 0.9)).round(2),
            "items": 1 + rng.poisson(1.5 - 0.6 * fraud),
            "country": _countries(rng.random(per_day) ** np.where(fraud, 0.7, 1.5)),
            "express": rng.random(per_day) < 0.2 + 0.3 * fraud,
            "card": [f"c{number}" for number in card.tolist()],
            "device": [f"d{number}" for number in device.tolist()],
            "fraud": fraud,
        }
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        yield [dict(zip(columns, row, strict=True)) for row in rows]


def _countries(draws: np.ndarray) -> np.ndarray:
    return np.take(_COUNTRIES, (len(_COUNTRIES) * draws).astype(int))


def order_node(order: dict[str, Any], linked: bool = True) -> dict[str, Any]:
    """An order as the shop would send it when it is placed."""
    return {
        "id": order["id"],
        "time": order["time"],
        "features": {name: order[name] for name in _FEATURES},
        "neighbors": [f"{name}:{order[name]}" for name in _LINKS] if linked else [],
    }


def write_orders(file: TextIO, days: int, per_day: int, seed: int = 0) -> None:
    """As CSV on the last day, when the orders of the last 60 days have no label yet."""
    writer = csv.writer(file, lineterminator="\n")
    names = _FEATURES + _LINKS
    writer.writerow(["id", "time", *names, "label", "label_time"])
    for day, placed in enumerate(orders(days, per_day, seed)):
        for order in placed:
            known = ["fraud" if order["fraud"] else "ok", _written(order["time"] + CHARGEBACK_DAYS * DAY)]
            outcome = known if day + CHARGEBACK_DAYS < days else ["", ""]
            writer.writerow([order["id"], _written(order["time"]), *map(order.get, names), *outcome])


def _written(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
