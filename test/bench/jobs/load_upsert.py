"""A topic upserted into a table, against one statement over the same rows in a local table."""

from bench.loading import Orders

UPSERT = """
INSERT INTO orders SELECT * FROM local
ON CONFLICT (id) DO UPDATE SET customer = excluded.customer, quantity = excluded.quantity,
    price = excluded.price, placed_at = excluded.placed_at, note = excluded.note
"""


def run(bench):
    orders = Orders(bench, bench.scaled(600_000), upsert=True)
    topic = orders.topic()

    yield bench.compare(
        "JSON upserted, against INSERT ... ON CONFLICT from a local table",
        lambda: orders.stream_rate(topic, mode="upsert"),
        lambda: orders.statement_rate(UPSERT, f"CREATE TABLE local AS {orders.source}"),
        must=0.7,
        aim=1.2,
    )
