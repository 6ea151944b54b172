"""The made-up shop's orders."""

import time

from ocgl.streams.orders import DAY, orders


def test_the_orders_end_today_and_are_otherwise_the_same_every_day(monkeypatch):
    def made(now):
        monkeypatch.setattr(time, "time", lambda: now)
        return [order for placed in orders(30, 40) for order in placed]

    now = 1_800_000_000
    today, later = made(now), made(now + 1_000 * DAY)
    assert now - DAY < today[-1]["time"] < now
    assert later == [order | {"time": order["time"] + 1_000 * DAY} for order in today]
