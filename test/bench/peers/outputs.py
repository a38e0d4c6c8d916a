"""Watching a side's output as a reader would see it, at little cost to the side.

Each record of the output stands for a token, such as its id. `visible_at` waits for a number of
them, and returns when the last could be read. `arrivals` follows them one by one.
"""

import contextlib
import time

from confluent_kafka import Consumer, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from bench.usage import Sampler
from harness.system import CommandError

# Reading all of an output costs processor time, so it waits until the output has stood still.
QUIET_SECONDS = 0.4
STALLED_SECONDS = 120


def await_quiet(progress, is_complete, require_healthy):
    """Returns once `progress()` stands still and `is_complete` holds for its value."""
    last, since = progress(), time.monotonic()
    while True:
        time.sleep(QUIET_SECONDS)
        if (now := progress()) != last:
            last, since = now, time.monotonic()
        elif is_complete(now):
            return
        elif time.monotonic() - since > STALLED_SECONDS:
            raise CommandError("the output is incomplete, and has stopped growing")
        else:
            require_healthy()


class TableOutput:
    """The token is a column. The server must have track_commit_timestamp on.

    A `table` of SCHEMA.* stands for all of the tables that the schema has so far.
    """

    def __init__(self, db, table, column):
        self.db = db
        self.table = table
        self.column = column
        db.execute("SET max_parallel_workers_per_gather = 0")

    def tables(self):
        if not self.table.endswith(".*"):
            return [self.table]
        return self.db.column(
            "SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables WHERE schemaname = %s",
            self.table.removesuffix(".*"),
        )

    def _rows(self):
        selects = (f"SELECT xmin, {self.column} FROM {table}" for table in self.tables())
        return f"({' UNION ALL '.join(selects)}) output"

    def visible_at(self, count, require_healthy):
        await_quiet(
            lambda: self.db.value(
                "SELECT sum(pg_relation_size(t)) FROM unnest(%s::regclass[]) t", self.tables()
            ),
            lambda size: size and self.db.count(self._rows()) >= count,
            require_healthy,
        )
        return self.db.value(f"""
            SELECT extract(epoch FROM max(pg_xact_commit_timestamp(xmin)))::float8
            FROM (SELECT xmin FROM {self._rows()} GROUP BY xmin) commits""")

    @contextlib.contextmanager
    def arrivals(self):
        """Gives a function that returns the tokens that are new. They must be consecutive."""
        for table in self.tables():
            self.db.execute(f"CREATE INDEX ON {table} ({self.column})")
        self.db.execute("SET enable_seqscan = off")
        self.db.execute(
            f"PREPARE since (bigint) AS SELECT {self.column} FROM {self._rows()}"
            f" WHERE {self.column} >= $1"
        )
        lowest_unseen = self.db.count(self._rows())
        seen = set()

        def poll():
            nonlocal lowest_unseen
            time.sleep(0.0005)
            new = set(self.db.column("EXECUTE since (%s)", lowest_unseen)) - seen
            seen.update(new)
            while lowest_unseen in seen:
                lowest_unseen += 1
            return new

        yield poll


class TopicOutput:
    """The token is the key, and the reader is read_committed. `messages` is what it last read."""

    def __init__(self, topic):
        self.topic = topic
        self.messages = []
        self._partitions = [TopicPartition(topic.name, n) for n in range(topic.partitions)]

    def _stable_offsets(self):
        answers = self.topic.broker.admin.list_offsets(
            dict.fromkeys(self._partitions, OffsetSpec.latest()),
            isolation_level=IsolationLevel.READ_COMMITTED,
        )
        return [answers[partition].result().offset for partition in self._partitions]

    def visible_at(self, count, require_healthy):
        def is_complete(offsets):
            # Transaction markers take offsets too, so only reading can tell.
            if sum(offsets) >= count:
                self.messages = self.topic.read(wait=False)
            return len(self.messages) >= count

        with Sampler(self._stable_offsets, 0.05) as history:
            await_quiet(lambda: history.samples[-1][1], is_complete, require_healthy)
        last = {message.partition(): message.offset() for message in self.messages}
        return next(
            at
            for at, offsets in history.samples
            if all(offsets[partition] > offset for partition, offset in last.items())
        )

    @contextlib.contextmanager
    def arrivals(self):
        """Gives a function that returns the tokens that are new."""
        settings = {
            "group.id": "bench",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
        }
        consumer = Consumer(self.topic.broker.client_settings(settings))
        ends = enumerate(self._stable_offsets())
        consumer.assign([TopicPartition(self.topic.name, n, end) for n, end in ends])

        def poll():
            messages = consumer.consume(1000, 0.0005)
            for message in messages:
                if message.error():
                    raise KafkaException(message.error())
            return [message.key() for message in messages]

        with contextlib.closing(consumer):
            yield poll
