"""Generates the orders of a made-up shop, of which one in a hundred is fraud.

Customers stay for some months. Each has a card and a device or two, and a few use shared devices. Most fraud
comes from rings, which use a few devices and many stolen cards for some months. The rest looks like a new
customer. An order's own columns tell only a little, so a model needs the links to cards and devices.

The numbers here describe that story, and were not fitted to a real shop.
"""

import csv
import time
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

DAY = 86_400  # seconds
CHARGEBACK_DAYS = 60  # after which an order's label is known
FRAUD = 0.01  # the share of all orders

_ACTIVE_DAYS = 240  # for which a customer, a ring or a shared device appears in orders
_ORDERS_PER_CUSTOMER = 6
_ORDERS_PER_RING = 25
_ORDERS_NEAR_A_SHARED_DEVICE = 300  # of which `_SHARED_DEVICE` use it
_CARDS_PER_RING = 8
_DEVICES_PER_RING = 2

# The probability that ...
_FROM_A_RING = 0.85  # ... a fraud comes from a ring
_RING_CARD = 0.5  # ... a ring pays with one of its own stolen cards, and not with one that was never seen
_NEW_CUSTOMER = 0.1  # ... an honest order has a card and a device that were never seen
_SHARED_DEVICE = 0.05  # ... a customer orders from a shared device
_SECOND_DEVICE = 0.2  # ... a customer orders from the second of their own two devices

_COUNTRIES = ("DE", "FR", "GB", "SE", "US", "BR")
_FEATURES = ("amount", "items", "country", "express")
_LINKS = ("card", "device")


def orders(days: int, per_day: int, seed: int = 0) -> Iterator[list[dict[str, Any]]]:
    """Generates the shop's orders, a day at a time. The last day ends at the most recent midnight in UTC.

    Every day follows the same distribution, so there is no drift.

    Args:
        days: The number of days.
        per_day: The number of orders on each day.
        seed: The same seed gives the same orders. Only their times move with today's date.

    Yields:
        One day's orders, oldest first. Each is a dict with an `id`; a `time` in Unix seconds; the features
        `amount`, `items`, `country` and `express`; the links `card` and `device`; and the boolean `fraud`.

    Example:
        >>> first_day, second_day = orders(days=2, per_day=40)
        >>> len(first_day), second_day[0]["id"]
        (40, 'order-40')
        >>> list(first_day[0])
        ['id', 'time', 'amount', 'items', 'country', 'express', 'card', 'device', 'fraud']
    """
    rng = np.random.default_rng(seed)
    start = (int(time.time()) // DAY - days) * DAY
    for day in range(days):
        numbers = day * per_day + np.arange(per_day)
        when = day + np.sort(rng.random(per_day))  # in days since the start
        fraud = rng.random(per_day) < FRAUD
        card, device = _cards_and_devices(rng, numbers, when, fraud)
        columns = {
            "id": [f"order-{number}" for number in numbers.tolist()],
            "time": start + (when * DAY).astype(int),
            **_features(rng, fraud),
            "card": [f"c{number}" for number in card.tolist()],
            "device": [f"d{number}" for number in device.tolist()],
            "fraud": fraud,
        }
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        yield [dict(zip(columns, row, strict=True)) for row in rows]


def _cards_and_devices(
    rng: np.random.Generator, numbers: np.ndarray, when: np.ndarray, fraud: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draws the number of the card and of the device for each of one day's orders."""
    count = len(numbers)
    in_ring = fraud & (rng.random(count) < _FROM_A_RING)
    # Buyers are numbered by the day on which they will leave, so drawing that day draws a buyer who is active.
    last_day = when + _ACTIVE_DAYS * rng.random(count)
    customer = (last_day * count / _ORDERS_PER_CUSTOMER).astype(int)
    ring = (last_day * count * FRAUD / _ORDERS_PER_RING).astype(int)
    is_new = fraud | (rng.random(count) < _NEW_CUSTOMER)

    # The three sorts of card never share a number, since each has its own remainder by 3.
    uses_ring_card = in_ring & (rng.random(count) < _RING_CARD)
    new_card = 3 * numbers
    own_card = 3 * customer + 1
    ring_card = 3 * (_CARDS_PER_RING * ring + rng.integers(_CARDS_PER_RING, size=count)) + 2
    card = np.select([uses_ring_card, is_new], [ring_card, new_card], own_card)

    # Likewise, each of the four sorts of device has its own remainder by 4.
    uses_shared_device = rng.random(count) < _SHARED_DEVICE
    ring_device = 4 * (_DEVICES_PER_RING * ring + rng.integers(_DEVICES_PER_RING, size=count))
    new_device = 4 * numbers + 1
    shared_device = 4 * (last_day * count / _ORDERS_NEAR_A_SHARED_DEVICE).astype(int) + 2
    own_device = 4 * (2 * customer + (rng.random(count) < _SECOND_DEVICE)) + 3
    device = np.select(
        [in_ring, is_new, uses_shared_device], [ring_device, new_device, shared_device], own_device
    )
    return card, device


def _features(rng: np.random.Generator, fraud: np.ndarray) -> dict[str, np.ndarray]:
    """Draws the orders' own columns. Fraud leans to high amounts, few items, the last countries and express."""
    count = len(fraud)
    amount = np.exp(rng.normal(3.8 + 0.8 * fraud, 0.9)).round(2)
    items = 1 + rng.poisson(1.5 - 0.6 * fraud)
    position = rng.random(count) ** np.where(fraud, 0.7, 1.5)
    country = np.take(_COUNTRIES, (len(_COUNTRIES) * position).astype(int))
    express = rng.random(count) < 0.2 + 0.3 * fraud
    return {"amount": amount, "items": items, "country": country, "express": express}


def order_node(order: dict[str, Any], linked: bool = True) -> dict[str, Any]:
    """Returns an order as the node that the shop would send when it is placed, and so without its label.

    Args:
        order: One of the dicts from `orders`.
        linked: Whether the node has links to its card and its device.

    Returns:
        A node as `Client.add` takes it, with `id`, `time`, `features` and `links`.

    Example:
        >>> node = order_node(next(orders(days=1, per_day=40))[0])
        >>> list(node["features"])
        ['amount', 'items', 'country', 'express']
        >>> node["links"]  # doctest: +ELLIPSIS
        {'card': 'card:c...', 'device': 'device:d...'}
    """
    return {
        "id": order["id"],
        "time": order["time"],
        "features": {name: order[name] for name in _FEATURES},
        "links": {name: f"{name}:{order[name]}" for name in _LINKS} if linked else {},
    }


def write_orders(file: TextIO, days: int, per_day: int, seed: int = 0) -> None:
    """Writes the orders as the CSV file that the shop could export today. The last 60 days have no labels yet.

    Args:
        file: An open text file.
        days: The number of days.
        per_day: The number of orders on each day.
        seed: As for `orders`.

    Example:
        >>> import sys
        >>> write_orders(sys.stdout, days=1, per_day=1)  # doctest: +ELLIPSIS
        id,time,amount,items,country,express,card,device,label,label_time
        order-0,...,,
    """
    writer = csv.writer(file, lineterminator="\n")
    names = _FEATURES + _LINKS
    writer.writerow(["id", "time", *names, "label", "label_time"])
    for day, placed in enumerate(orders(days, per_day, seed)):
        for order in placed:
            label = label_time = ""
            if day + CHARGEBACK_DAYS < days:
                label = "fraud" if order["fraud"] else "ok"
                label_time = _date_text(order["time"] + CHARGEBACK_DAYS * DAY)
            writer.writerow(
                [order["id"], _date_text(order["time"]), *map(order.get, names), label, label_time]
            )


def _date_text(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))
