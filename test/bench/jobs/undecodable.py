"""A topic of nothing but broken JSON, all on one key, is set aside as dead letters."""

import statistics
import time

from bench.bench import Result, require

AIM = 20_000

READERS = {
    "into a table": {},
    "with order_by": {"order_by": "value->>'n'"},
}


def rate(bench, topic, count, settings):
    """Records a second, with the time that the stream takes to start."""
    with bench.database("CREATE TABLE numbers (n int)") as db:
        started = time.monotonic()
        db.create_stream("bench", topic, target="numbers", on_error="dead_letter", **settings)
        db.catch_up("bench", "15 min")
        elapsed = time.monotonic() - started
        require(db.count("kafkastream.dead_letters"), count, "number of dead letters")
    return count / elapsed


def run(bench):
    count = bench.scaled(100_000)
    topic = bench.topic(("key", b'{"n": %d' % n) for n in range(count))
    for title, settings in READERS.items():
        median = statistics.median(rate(bench, topic, count, settings) for _ in range(bench.rounds))
        yield Result(
            f"undecodable records set aside, {title}",
            f"{median:,.0f} records/s",
            f"aim {AIM:,} records/s",
            None,
        )
