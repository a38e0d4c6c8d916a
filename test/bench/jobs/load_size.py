"""Processor time and memory for a record of Kafka's usual limit, and for one ten times as large."""

import json
import re
import statistics
from pathlib import Path

from bench.bench import Result, require
from harness.registry import Registry

ITEM = {"type": "record", "name": "item", "fields": [{"name": "n", "type": "long"}]}
ITEMS = {
    "type": "record",
    "name": "items",
    "fields": [{"name": "v", "type": {"type": "array", "items": ITEM}}],
}


def peak_megabytes(pid):
    """Without shared memory, which the table's pages fill."""
    status = Path(f"/proc/{pid}/status").read_text()
    peak, shared = (
        int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmHWM", "RssShmem")
    )
    return (peak - shared) / 1024


def processor_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def measure(bench, registry, form, value, count):
    format_name, column, counting = form
    with bench.database(f"CREATE TYPE item AS (n bigint); CREATE TABLE t (v {column})") as db:
        registry.attach(db)
        db.create_stream("bench", "unused", target="t", format=format_name, paused=True)
        db.execute("CREATE TABLE input (value bytea)")
        db.execute("INSERT INTO input VALUES (%s)", value)

        session = db.another()
        pid = session.value("SELECT pg_backend_pid()")
        before = peak_megabytes(pid)
        seconds, peaks = [], []
        for _ in range(bench.rounds):
            with session.transaction(rollback=True):
                started = processor_seconds(pid)
                session.execute("SELECT kafkastream.feed('bench', value) FROM input")
                seconds.append(processor_seconds(pid) - started)
                peaks.append(peak_megabytes(pid) - before)
                require(session.value(f"SELECT {counting} FROM t"), count, "number of values")
    milliseconds = statistics.median(seconds) * 1000
    return f"{len(value) / 1e6:.1f} MB in {milliseconds:.0f} ms and {peaks[0]:.0f} MB"


def items(count):
    return {"v": [{"n": 1_000_000 + n} for n in range(count)]}


def run(bench):
    with Registry() as registry:
        shapes = {
            "a JSON array into composites": (
                ("json", "item[]", "cardinality(v)"),
                62_500,
                lambda count: json.dumps(items(count)).encode(),
            ),
            "a wide JSON object into jsonb": (
                ("json", "jsonb", "(SELECT count(*) FROM jsonb_object_keys(v))"),
                62_500,
                lambda count: json.dumps(
                    {"v": {f"{n * 7919 % count:09}": 1 for n in range(count)}}
                ).encode(),
            ),
            "CSV lines into rows": (
                ("csv", "text", "count(*)"),
                62_500,
                lambda count: b"fifteen letters\n" * count,
            ),
            "an Avro array into composites": (
                ("avro", "item[]", "cardinality(v)"),
                150_000,
                lambda count: registry.writer(ITEMS)(items(count)),
            ),
        }
        for title, (form, count, make) in shapes.items():
            counts = [bench.scaled(count), bench.scaled(count) * 10]
            yield Result(
                title, "; ".join(measure(bench, registry, form, make(n), n) for n in counts)
            )
