"""What streams cost while their topics are quiet, and how soon they answer a record."""

import re
import statistics
import time
from pathlib import Path

from bench.bench import Result, require
from harness.postgres import Postgres
from harness.system import CommandError, processor_seconds
from harness.wait import wait_until

STREAMS = 200
FIRST_RECORDS = 41
TRICKLE_RECORDS, TRICKLE_SECONDS = 60, 0.2
POLL_SECONDS = 0.0003

SCHEMA = """
CREATE TABLE arrived (n int);
CREATE FUNCTION arrive(n int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO arrived VALUES (n);
END $$;
"""


def megabytes(pids):
    """Proportional set size: a page that several processes share is counted once in all."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(r"Pss:\s*(\d+)", rollup)[1]) for rollup in rollups) / 1024


def median_latency(bench, db, topics, pause):
    """Sends a record to each topic in turn. In milliseconds, from the call to the visible row."""
    producer = bench.broker.new_producer({"linger.ms": 0})
    for topic in set(topics):
        producer.list_topics(topic.name, timeout=60)
    before = db.count("arrived")
    latencies = []
    for number, topic in enumerate(topics, before + 1):
        time.sleep(pause)
        sent = time.monotonic()
        producer.produce(topic.name, str(number))
        while db.count("arrived") < number:
            if time.monotonic() - sent > 60:
                raise CommandError(f"the record for {topic} never arrived")
            time.sleep(POLL_SECONDS)
        latencies.append(1000 * (time.monotonic() - sent))
    require(db.count("arrived"), before + len(topics), "number of rows")
    return statistics.median(latencies)


def trickle(bench):
    with bench.database(SCHEMA) as db:
        topic = bench.topic()
        db.create_stream("bench", topic, processor="arrive")
        db.catch_up("bench")
        (worker,) = wait_until(lambda: db.pids("worker"), "a worker")
        latency = median_latency(bench, db, [topic] * TRICKLE_RECORDS, TRICKLE_SECONDS)
        kept_worker = db.pids("worker") == [worker]
    return Result(
        f"a record every {TRICKLE_SECONDS:g} s, produce to visible row",
        f"median {latency:.1f} ms",
        "must keep its worker",
        kept_worker,
    )


def many_idle_streams(bench, db):
    topics = [bench.broker.create_topic() for _ in range(STREAMS)]
    for number, topic in enumerate(topics):
        db.create_stream(f"s{number}", topic, processor="arrive", workers=1)
    running = "kafkastream.status WHERE state = 'running'"
    wait_until(lambda: db.count(running) == STREAMS, "every stream to run", timeout=300)
    median_latency(bench, db, topics, 0)
    wait_until(lambda: not db.pids("worker"), "the workers to leave")

    seconds = max(30 * bench.scale, 10)
    pids = db.pids("launcher") + db.pids("consumer")
    before = processor_seconds(*pids)
    time.sleep(seconds)
    share = (processor_seconds(*pids) - before) / seconds
    memory = megabytes(pids)
    require(db.count(running), STREAMS, "number of running streams")
    title = f"{STREAMS} idle streams"
    yield Result(title, f"{share:.1%} of a core", "aim 5%, must 15%", share <= 0.15)
    yield Result(title, f"{memory:.0f} MB", "aim 400 MB, must 500 MB", memory <= 500)

    latency = median_latency(bench, db, topics[:FIRST_RECORDS], 0.05)
    yield Result(
        "the first record after a long silence, produce to visible row",
        f"median {latency:.1f} ms",
        "aim 30 ms, must 100 ms",
        latency <= 100,
    )


def run(bench):
    yield trickle(bench)
    with Postgres(bench.stage, {"fsync": "on", "max_worker_processes": STREAMS + 50}) as server:
        db = server.create_database(broker=bench.broker)
        db.execute(SCHEMA)
        yield from many_idle_streams(bench, db)
