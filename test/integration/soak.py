"""The load that a soak puts on a database, and what it measures of a server."""

import contextlib
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from audit import Audit
from harness.topic import Record
from harness.wait import wait_until
from orders_model import Model, random_hierarchy

RECORDS_A_HIERARCHY = 33
STREAMS = ("audit", "payments", "orders")


class Load:
    """A processor with dead letters; dedup into a table and on to another topic; and orders.

    A round gives each of the first two `size` new records.
    """

    def __init__(self, db, make_topic, size):
        self.db = db
        self.size = size
        self.numbers, self.events, self.forwarded = (make_topic(partitions=3) for _ in range(3))
        self.reports, self.completions = make_topic(partitions=3), make_topic()
        self.model = Model()
        self.audit = Audit(db, delay=0.002, slow_every=size // 20)
        self.rounds = 0
        db.execute("CREATE TABLE payments (id int, amount numeric, note text)")
        self.audit.create_stream(self.numbers, batch_size=50, on_error="dead_letter")
        db.create_stream(
            "payments",
            self.events,
            dedup_by="value->>'id'",
            order_by="value->>'id'",
            target="payments",
            forward_to=str(self.forwarded),
            batch_size=50,
            workers=2,
        )
        db.execute("CREATE EXTENSION kafkastream_orders")
        db.execute(
            "SELECT kafkastream_orders.create_stream('orders', 'kafka', %s, %s)",
            str(self.reports),
            str(self.completions),
        )
        db.alter_stream("orders", batch_size=50, workers=2)

    @property
    def payments(self):
        return self.rounds * self.size

    def send_orders(self, rng):
        roots = [f"{self.rounds}-{n}" for n in range(self.size // RECORDS_A_HIERARCHY)]
        events = [event for root in roots for event in random_hierarchy(rng, root)]
        rng.shuffle(events)
        for event in events:
            self.model.take(event)
        self.reports.produce(Record(event.report(rng), event.root) for event in events)

    def start_round(self, rng):
        """Return once the round's first records have committed."""
        before = len(self.audit.expected)
        ids = list(range(self.payments, self.payments + self.size))
        self.rounds += 1
        ids += rng.choices(range(self.payments), k=self.size // 2)
        rng.shuffle(ids)
        self.events.produce(
            Record({"id": n, "amount": n / 4, "note": "x" * (n % 200)}, f"key-{n}") for n in ids
        )
        self.send_orders(rng)
        records = self.audit.records(self.size, keys=rng.choice([5, 40, 2000]))
        self.numbers.produce([*records, Record("not a number")])
        self.db.wait_for_status("audit", lambda status: status.processed > before)

    def finish_round(self):
        for stream in STREAMS:
            self.db.catch_up(stream, "3 min")

    def check(self):
        self.audit.check()
        status = self.db.status("audit")
        assert (status.processed, status.dead_letters) == (len(self.audit.expected), self.rounds)

        count = self.payments
        totals = self.db.row(
            "SELECT count(*) AS n, count(DISTINCT id), sum(amount * 4) FROM payments"
        )
        assert totals == (count, count, count * (count - 1) // 2)
        assert self.db.status("payments").duplicates == count // 2
        keys = [message.key() for message in self.forwarded.read()]
        assert sorted(int(key.removeprefix(b"key-")) for key in keys) == list(range(count))

        assert self.model.check(self.db) == self.model.completed
        roots = [message.key().decode() for message in self.completions.read()]
        assert sorted(roots) == sorted(self.model.completed)

    def drop_streams(self):
        for stream in STREAMS:
            self.db.call("drop_stream", stream)


class Usage(NamedTuple):
    kilobytes: int  # private memory: neither shared buffers nor mapped files
    descriptors: int  # other than connections to the HTTP service
    segments: int  # of dynamic shared memory, mapped


def sockets_to(port):
    """The machine's connections to that port, as /proc/PID/fd names them."""
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}


def usage(pid, http_sockets):
    """The process's Usage, and how many of those sockets it has."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    # The server opens and closes the files of tables as it sees fit, up to a limit.
    targets = [str(link.readlink()) for link in (process / "fd").iterdir()]
    connections = len(http_sockets.intersection(targets))
    used = Usage(
        int(status["RssAnon"].split()[0]),
        sum("/data/base/" not in target for target in targets) - connections,
        (process / "maps").read_text().count("pg_dynshmem"),
    )
    return used, connections


def kafka_clients(pid):
    """Each client has one thread of this name, until it is destroyed."""
    count = 0
    for thread in Path(f"/proc/{pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            count += thread.read_text() == "rdk:main\n"
    return count


class Watch:
    """Samples the postmaster and our processes, on a server that keeps its segments in files."""

    def __init__(self, server, service):
        self.server = server
        self.service = service
        self.most_http_connections = 0
        self.session = server.connect()
        self.rounds = 0
        self.samples = defaultdict(list)
        self.clients = {}

    def processes(self):
        """(name, pid) of each."""
        return self.session.rows(
            """SELECT concat_ws(' ', datname, substr(backend_type, 13),
                                nullif(substr(application_name, 13), '')), pid
               FROM pg_stat_activity WHERE backend_type ^@ 'kafkastream '"""
        )

    def wait_for_replaced_clients(self):
        """Until no process has more librdkafka clients than it had at the first sample."""

        def surplus():
            # A soak uses so many pids that those of the first sample come round again.
            alive = [each for each in map(tuple, self.processes()) if each in self.clients]
            return [each for each in alive if kafka_clients(each[1]) > self.clients[each]]

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not surplus(), timeout=120)
        assert surplus() == [], "these processes keep clients that they have replaced"

    def measure(self):
        """The Usage of each (name, pid). Also notes the most HTTP connections that one has had."""
        usages = {}
        http_sockets = sockets_to(self.service.port)
        for name, pid in [("postmaster", self.server.process.pid), *self.processes()]:
            # It may have just left, or closed a file.
            with contextlib.suppress(OSError, KeyError):
                usages[name, pid], connections = usage(pid, http_sockets)
                self.most_http_connections = max(self.most_http_connections, connections)
        return usages

    def sample(self):
        self.rounds += 1
        for (name, pid), used in self.measure().items():
            self.samples[name, pid].append(used)
            if self.rounds == 1:
                self.clients[name, pid] = kafka_clients(pid)

    def growth(self):
        """(name, samples, usage before, usage after) of each process in a quarter of the samples.

        Each usage is a median: over the second quarter of the process's life, when it has warmed
        up, and over the last.
        """
        for (name, _), samples in sorted(self.samples.items()):
            quarter = len(samples) // 4
            if len(samples) >= max(self.rounds // 4, 4):
                parts = samples[quarter : 2 * quarter], samples[-quarter:]
                medians = (map(statistics.median_low, zip(*part, strict=True)) for part in parts)
                before, after = (Usage(*median) for median in medians)
                yield name, len(samples), before, after

    def segments_at_rest(self):
        wait_until(lambda: [name for name, _ in self.processes()] == ["launcher"], "all to leave")
        return len(list((self.server.data / "pg_dynshmem").iterdir()))
