"""From the call to produce until another session can see the row, at a steady rate.

One loop both produces and polls, so a figure includes up to one turn of it.
"""

import statistics
import time

from bench.bench import WARM_UP, Result, require
from harness.system import CommandError

RATE = 1000
POLL_SECONDS = 0.0003

SCHEMA = """
CREATE TABLE arrived (n int);
CREATE INDEX ON arrived (n);
CREATE FUNCTION arrive(n int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO arrived VALUES (n);
END $$;
"""


def latencies(bench, db, count):
    """In milliseconds, by record."""
    topic = bench.topic()
    producer = bench.broker.new_producer({"linger.ms": 0})
    producer.list_topics(topic.name, timeout=60)
    db.create_stream("bench", topic, processor="arrive")
    db.catch_up("bench")
    db.execute("SET enable_seqscan = off")
    db.execute("PREPARE since (int) AS SELECT n FROM arrived WHERE n >= $1")

    sent, seen, lowest_unseen = [], {}, 0
    started = time.monotonic()
    while lowest_unseen < count:
        elapsed = time.monotonic() - started
        if elapsed > count / RATE + 60:
            raise CommandError(f"record {lowest_unseen} never arrived: {db.status('bench')}")
        for n in range(len(sent), min(int(elapsed * RATE), count)):
            sent.append(time.monotonic())
            producer.produce(topic.name, str(n), f"k{n % 1000}")
        producer.poll(0)
        time.sleep(POLL_SECONDS)

        visible = db.column("EXECUTE since (%s)", lowest_unseen)
        now = time.monotonic()
        for n in visible:
            seen.setdefault(n, now)
        while lowest_unseen in seen:
            lowest_unseen += 1

    require(db.column("SELECT n FROM arrived ORDER BY n"), list(range(count)), "rows")
    return [1000 * (seen[n] - sent[n]) for n in range(count)]


def run(bench):
    count = bench.scaled(20_000)
    rounds = []
    for _ in range(bench.rounds):
        with bench.database(SCHEMA) as db:
            cuts = statistics.quantiles(latencies(bench, db, count)[int(count * WARM_UP) :], n=100)
        rounds.append((cuts[49], cuts[98]))
        print(f"   p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")

    p50, p99 = map(statistics.median, zip(*rounds, strict=True))
    yield Result(
        f"produce to visible row, at {RATE:,} records a second",
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms",
        "aim p99 under 10 ms",
        p99 < 10,
    )
