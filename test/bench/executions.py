"""The load that the stateful-order-fill project publishes its figures for.

A hierarchy is five execution reports: a root of 2, two children of 1, and a fill of 1 on each.
As there, a hierarchy's ids start with its number and a random part, and a record's key is its own
order, so most hierarchies span partitions.
"""

import datetime
import json
import random

EVENTS_A_HIERARCHY = 5
OPENING = datetime.datetime(2026, 3, 2, 9, 30)


def reports(hierarchies):
    rng = random.Random(0)
    for number in range(hierarchies):
        stem = f"day-{number}-{rng.getrandbits(32):08x}"
        root, first, second = f"{stem}-basket-order", f"{stem}-first-slice", f"{stem}-second-slice"
        shared = {
            "currency": rng.choice(["EUR", "GBP", "USD"]),
            "tradeDate": "2026-03-02T00:00:00.000+00:00",
            "txnTime": (OPENING + datetime.timedelta(milliseconds=50 * number)).isoformat(),
        }
        for order, kind, ordered in [
            (root, "O", 2),
            (first, "O", 1),
            (second, "O", 1),
            (first, "F", 0),
            (second, "F", 0),
        ]:
            yield {
                "orderId": order,
                **({} if order == root else {"parentId": root}),
                "execId": f"{order}-{'placed' if ordered else 'filled'}",
                "type": kind,
                **shared,
                "orderQuantity": str(ordered),
                "lastQty": "0" if ordered else "1",
                "lastPx": "0.0" if ordered else f"{rng.randrange(9000, 11000) / 100}",
            }


def record(report):
    """Its key and value."""
    return report["orderId"], json.dumps({"ExecutionReport": report}, separators=(",", ":"))
