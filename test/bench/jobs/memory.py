"""Memory under a backlog that cannot move, and over a long run."""

import re
import time
from pathlib import Path

from bench import noop
from bench.bench import Result, require
from harness.system import CommandError

MB = 1 << 20

# What the consumer may hold beyond kafkastream.buffer_size.
ALLOWANCE = 64 * MB

BLOCKED = """
CREATE FUNCTION blocked(r kafkastream.kafka_record) RETURNS void LANGUAGE sql AS
    'SELECT pg_sleep(3600)';
"""


def private_memory(pids):
    """Resident bytes that are neither shared buffers nor files."""
    total = 0
    for pid in pids:
        try:
            status = Path(f"/proc/{pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if found := re.search(r"RssAnon:\s*(\d+) kB", status):
            total += int(found[1]) * 1024
    return total


def settled_peak(pids):
    """The peak, once five seconds have not raised it by a megabyte."""
    peak, marked, marked_at = 0, 0, time.monotonic()
    while time.monotonic() - marked_at < 5:
        peak = max(peak, private_memory(pids))
        if peak > marked + MB:
            marked, marked_at = peak, time.monotonic()
        time.sleep(0.05)
    return peak


def blocked_backlog(bench, count, size):
    count = bench.scaled(count)
    topic = noop.topic(bench, count, size=size, partitions=100)
    with bench.database(BLOCKED) as db:
        limit = db.value("SELECT pg_size_bytes(current_setting('kafkastream.buffer_size'))")
        db.create_stream("bench", topic, processor="blocked")
        db.wait_for_status("bench", lambda status: status.busy_workers, lag=count)
        peak = settled_peak(db.pids("consumer"))
    return Result(
        f"the consumer with 100 partitions of {size}-byte records and a blocked processor",
        f"{peak / MB:.0f} MB, for a backlog of {count * size / MB:,.0f} MB",
        f"must stay within buffer_size {limit // MB} MB + {ALLOWANCE // MB} MB",
        peak <= limit + ALLOWANCE,
    )


def long_run(bench):
    count = bench.scaled(10_000_000)
    noop.install(bench)
    topic = noop.topic(bench, count, partitions=4)
    peaks = [0, 0]
    with bench.database(noop.SCHEMA) as db:
        db.create_stream("bench", topic, processor="noop")
        while (status := db.status("bench")).processed < count:
            if status.state == "failed":
                raise CommandError(f"the stream has failed: {status.last_error}")
            half = 2 * status.processed // count
            peaks[half] = max(peaks[half], private_memory(db.pids("consumer") + db.pids("worker")))
            time.sleep(0.02)
        require(status.processed, count, "processed count")
    if not all(peaks):
        raise CommandError(f"{count} records are too few to watch; raise SCALE")
    return Result(
        f"consumer and workers over {count:,} records",
        f"peaks of {peaks[0] / MB:.0f} MB and {peaks[1] / MB:.0f} MB in the two halves",
        "must be flat, within 10%",
        peaks[1] <= 1.1 * peaks[0],
    )


def run(bench):
    yield blocked_backlog(bench, 500_000, size=2000)
    yield blocked_backlog(bench, 5_000_000, size=20)
    yield long_run(bench)
