"""Upserts whose records leave out different fields, against records with all of them."""

import json

from bench.loading import GENERATE, Orders, as_json

# Record n has the fields whose bits are set in n % 31 + 1, so no two in a row have the same.
OPTIONAL = ["customer", "quantity", "price", "placed_at", "note"]

# A field that is left out keeps its old value, which only `note` has, in the rows with even keys.
OLD = {"note": "CASE WHEN id % 2 = 0 THEN repeat('x', 90) END"}
KEPT = ", ".join(
    f"CASE WHEN (id % 31 + 1) & {1 << bit} > 0 THEN {name} ELSE {OLD.get(name, 'NULL')} END"
    for bit, name in enumerate(OPTIONAL)
)


def as_sparse_json(order):
    fields = json.loads(as_json(order))
    for bit, name in enumerate(OPTIONAL):
        if not (order["id"] % 31 + 1) & 1 << bit:
            del fields[name]
    return json.dumps(fields, separators=(",", ":"))


def run(bench):
    count = bench.scaled(600_000)
    whole = Orders(bench, count, upsert=True)
    sparse = Orders(bench, count, upsert=True, source=f"SELECT id, {KEPT} FROM ({GENERATE}) o")
    whole_topic, sparse_topic = whole.topic(), sparse.topic(as_sparse_json)

    yield bench.compare(
        "upserts with 31 different sets of fields, against all fields",
        lambda: sparse.stream_rate(sparse_topic, mode="upsert"),
        lambda: whole.stream_rate(whole_topic, mode="upsert"),
        must=0.5,
        aim=0.8,
    )
