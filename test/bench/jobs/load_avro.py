"""The same rows into a table from Avro and from JSON."""

from bench.loading import AVRO_SCHEMA, Orders
from harness.registry import Registry


def run(bench):
    orders = Orders(bench, bench.scaled(1_000_000))
    with Registry() as registry:
        avro_topic = orders.topic(registry.writer(AVRO_SCHEMA))
        json_topic = orders.topic()
        yield bench.compare(
            "Avro into a table, against JSON",
            lambda: orders.stream_rate(avro_topic, registry, format="avro"),
            lambda: orders.stream_rate(json_topic),
            must=1.0,
            aim=1.3,
        )
