"""Upserts into a partitioned table, against a plain one. Neighbouring keys are in any partition."""

from bench.loading import Orders


def run(bench):
    count = bench.scaled(600_000)
    plain = Orders(bench, count, upsert=True)
    partitioned = Orders(bench, count, upsert=True, partitions=16)
    topic = plain.topic()

    yield bench.compare(
        "JSON upserted into 16 hash partitions, against a plain table",
        lambda: partitioned.stream_rate(topic, mode="upsert"),
        lambda: plain.stream_rate(topic, mode="upsert"),
        must=0.8,
        aim=0.95,
    )
