"""A topic into a table, against one server-side COPY of the same rows from a file."""

from bench.loading import Orders


def run(bench):
    orders = Orders(bench, bench.scaled(1_000_000))
    topic = orders.topic()
    path = bench.server.directory / "orders"
    with bench.database() as db:
        db.execute(f"COPY ({orders.source}) TO '{path}'")

    yield bench.compare(
        "JSON into a table, against COPY",
        lambda: orders.stream_rate(topic),
        lambda: orders.statement_rate(f"COPY orders FROM '{path}'"),
        must=0.5,
        aim=1.0,
    )
    path.unlink()
