"""Three stages that each read the value, against the target alone."""

from bench.bench import require
from bench.loading import Orders

PROCESSOR = """
CREATE TABLE totals (orders bigint);
CREATE FUNCTION count_orders(batch orders[]) RETURNS void LANGUAGE sql AS
    'INSERT INTO totals SELECT cardinality(batch)';
"""


def run(bench):
    orders = Orders(bench, bench.scaled(600_000))
    topic = orders.topic()

    def three_stages():
        with bench.database(orders.schema + PROCESSOR) as db:
            rate = bench.stream_rate(
                db, topic, dedup_by="value->>'id'", processor="count_orders", target="orders"
            )
            orders.check(db)
            require(db.value("SELECT sum(orders) FROM totals"), orders.count, "count of orders")
        return rate

    yield bench.compare(
        "dedup_by, a processor and a target, against the target alone",
        three_stages,
        lambda: orders.stream_rate(topic),
    )
