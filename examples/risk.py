"""Runs a fraud desk for five months, and counts how much of the fraud it finds before the chargebacks come.

Run `python examples/risk.py`, or paste the cells into a notebook. It needs no server. docs/payments.md,
docs/alerts.md and docs/review.md describe the parts that it uses.
"""

# %% The orders. These are generated, and one in a hundred is fraud.
from collections import Counter

from ocgl.local import LocalGraph
from ocgl.streams.orders import order_node, orders

CHARGEBACK_DAYS = 30
DESK_OPENS = 90  # the day by which the model has had two months of chargebacks

generated = list(orders(days=160, per_day=60))
days, broken_days = generated[:150], generated[150:]
START = days[0][0]["time"]
by_id = {order["id"]: order for day in days for order in day}


def node(order):
    """Returns an order as a node. Its time counts from `START`, since an order from a past date raises no alert."""
    return order_node(order) | {"time": order["time"] - START}


# %% The graph. Nobody reports a good order, so one that has had no chargeback in time is labelled "ok".
shop = LocalGraph(
    default_label={"label": "ok", "after": f"{CHARGEBACK_DAYS + 1}d"}, watch={"label": "fraud", "above": 0.2}
)

# %% The desk. Each day an analyst checks the new alerts, and then the one order with the highest expected loss.
checked, alerts, cursor = {}, {}, None


def check(order_id, why):
    """Stands in for the analyst, who finds out the truth. The model learns from that label at once."""
    checked.setdefault(order_id, why)
    shop.label({order_id: "fraud" if by_id[order_id]["fraud"] else "ok"}, source="desk")


for today, placed in enumerate(days):
    shop.add([node(order) for order in placed])
    due = days[today - CHARGEBACK_DAYS] if today >= CHARGEBACK_DAYS else []
    if chargebacks := {order["id"]: "fraud" for order in due if order["fraud"]}:
        shop.label(chargebacks, source="chargebacks")

    for alert in shop.alerts(after=cursor):
        cursor = alert["cursor"]
        if today >= DESK_OPENS:
            alerts[alert["id"]] = alert
            check(alert["id"], "alert after another order's label" if alert["cause"] else "alert on arrival")
    if today >= DESK_OPENS:
        for riskiest in shop.review("risk", weight="amount", limit=1)["nodes"]:
            check(riskiest["id"], "review queue")

# %% What the desk found, beside a rule that checks as many of the largest orders.
recent = [order for day in days[DESK_OPENS:] for order in day]
at_stake = sum(order["amount"] for order in recent if order["fraud"])
by_desk = [order for order in recent if order["id"] in checked]
by_size = sorted(recent, key=lambda order: -order["amount"])[: len(checked)]
found = {
    name: sum(order["amount"] for order in chosen if order["fraud"]) / at_stake
    for name, chosen in (("the desk", by_desk), ("the largest orders", by_size))
}
print(f"{len(checked)} checks while {len(recent):,} orders came in")
for name, share in found.items():
    print(f"  {name}: {share:.0%} of the fraud's amount")
sources = Counter(why for order_id, why in checked.items() if by_id[order_id]["fraud"])
print("Frauds by how they were found:", dict(sources))

# %% An audit. What did the model say of an order on arrival, and why did it change its mind?
late = next(alert for alert in alerts.values() if alert["cause"] and by_id[alert["id"]]["fraud"])
decision = shop.node(late["id"])["decision"]
print(f"{late['id']} arrived as {decision['label']!r}, with a confidence of {decision['confidence']:.0%}.")
print(f"The label of {late['cause']} raised its risk to {late['probability']:.0%}. The reasons now:")
for reason in shop.predict(late["id"], explain=True)["predictions"][0]["explanation"]["reasons"]:
    print(f"  {reason['score']:+.1f}  {reason['sentence']}")

# %% A broken feed. The checkout starts to send cents, and the graph notices without any label.
drifting_before = shop.status()["inputs"]["drifting"]
for day in broken_days:
    shop.add([node(order | {"amount": 100 * order["amount"]}) for order in day])
drifting = shop.status()["inputs"]["drifting"]
print("Drifting inputs:", drifting)
