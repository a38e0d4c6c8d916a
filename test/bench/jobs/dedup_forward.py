"""Dedup and forward, timed until Kafka has committed the output, against dedup into a table."""

import json

from bench.bench import require
from bench.events import Events


def run(bench):
    events = Events(bench, bench.scaled(1_000_000))

    def forward_rate():
        output = bench.topic()
        with bench.database() as db:
            rate = events.dedup_rate(db, forward_to=output.name)
        numbers = [json.loads(message.value())["n"] for message in output.read()]
        require((len(numbers), sum(numbers)), events.expected, "output")
        return rate

    yield bench.compare(
        "dedup and forward, against dedup into a table",
        forward_rate,
        events.table_rate_when_empty,
        must=0.6,
        aim=0.9,
    )
