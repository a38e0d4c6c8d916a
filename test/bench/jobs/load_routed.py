"""Records routed into 30 tables, against the same records into one table."""

from bench import loading
from bench.bench import require
from bench.table_topics import TABLES, TableTopics

SCHEMA = "CREATE SCHEMA routed;" + "".join(
    f"CREATE TABLE routed.{table} ({loading.COLUMNS.format(key='')});" for table in TABLES
)

# A row in the wrong table is left out, and so fails the check.
ROUTED_ROWS = " UNION ALL ".join(
    f"SELECT * FROM routed.{table} WHERE id % {len(TABLES)} = {n}" for n, table in enumerate(TABLES)
)


def record(n):
    return str(n), loading.as_json({"table": TABLES[n % len(TABLES)]} | loading.order(n))


def run(bench):
    orders = loading.Orders(bench, bench.scaled(900_000))
    records = [record(n) for n in range(orders.count)]

    def compare(how, source, **settings):
        def routed_rate():
            with bench.database(SCHEMA) as db:
                rate = bench.stream_rate(db, source, target="routed.*", **settings)
                require(db.row(loading.DIGEST.format(ROUTED_ROWS)), orders.expected, "orders")
            return rate

        return bench.compare(
            f"30 tables routed {how}, against one table",
            routed_rate,
            lambda: orders.stream_rate(source),
            must=0.7,
            aim=0.9,
        )

    source = TableTopics(bench.broker)
    for n, topic in enumerate(source.topics):
        bench.fill(topic, records[n :: len(TABLES)])
    yield compare("by topic", source)
    yield compare("by a field, in turn", bench.topic(records), route_by="value->>'table'")
