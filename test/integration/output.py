"""Numbered records on their way to Kafka, and the verdict on what a client reads there."""

import contextlib
from collections import defaultdict
from itertools import pairwise

from audit import EXACT, Verdict
from harness.wait import wait_until

PRODUCE = """SELECT kafkastream.produce('kafka', %s, n::text, 'key-' || n %% 7)
             FROM generate_series(%s, %s) n"""


def publisher(db, server="kafka"):
    return db.row("SELECT * FROM kafkastream.publishers WHERE server = %s", server)


def wait_for_publisher(db, server="kafka", **columns):
    """The row of `publishers`, once it has these values."""
    __tracebackhide__ = True
    seen = []

    def matching():
        seen[:] = [row := publisher(db, server)]
        return row if row and all(getattr(row, k) == v for k, v in columns.items()) else None

    try:
        return wait_until(matching)
    except TimeoutError:
        raise TimeoutError(f"the publisher never had {columns}: {seen[0]}") from None


def wait_for_activity(db, condition):
    """The publisher's pid, once its row of pg_stat_activity satisfies this SQL condition."""
    query = f"""SELECT max(pid) FROM pg_stat_activity WHERE datname = current_database()
                AND backend_type = 'kafkastream publisher' AND {condition}"""
    return wait_until(lambda: db.value(query), f"a publisher with {condition}")


def wait_for_complaint(db, text, server="kafka"):
    """The publisher's current error, once it holds this text."""

    def complaint():
        error = publisher(db, server).current_error or ""
        return error if text in error else None

    return wait_until(complaint, f"the publisher to complain of {text}")


def values(topic):
    return [message.value() for message in topic.read()]


@contextlib.contextmanager
def rows_locked(db, table):
    with db.another() as holder:
        holder.execute("BEGIN")
        assert holder.rows(f"SELECT true AS held FROM kafkastream_internal.{table} FOR UPDATE")
        yield


class Output:
    """Numbers the records that it produces, on seven keys in turn."""

    def __init__(self, db, topic):
        self.db = db
        self.topic = topic
        self.expected = set()
        self._next = 0

    def numbers(self, count, *, expected=True):
        numbers = range(self._next, self._next + count)
        self._next += count
        if expected:
            self.expected.update(numbers)
        return numbers

    def produce(self, count, session=None, *, expected=True):
        numbers = self.numbers(count, expected=expected)
        (session or self.db).execute(PRODUCE, self.topic.name, numbers[0], numbers[-1])
        return numbers

    def publish(self, count):
        self.produce(count)
        self.check()

    def verdict(self):
        by_key = defaultdict(list)
        for message in self.topic.read():
            by_key[message.key()].append(int(message.value()))
        numbers = [n for run in by_key.values() for n in run]
        seen = set(numbers)
        return Verdict(
            lost=len(self.expected - seen),
            repeated=len(numbers) - len(seen),
            unexpected=len(seen - self.expected),
            out_of_order=sum(a > b for run in by_key.values() for a, b in pairwise(run)),
        )

    def check(self):
        """Require that the outbox drains, and that Kafka has each record once, in key order."""
        wait_for_publisher(self.db, backlog=0)
        assert self.verdict() == EXACT

    @contextlib.contextmanager
    def held_before_stamp(self, count):
        """Produces records, and yields the publisher's pid while it cannot commit their stamp."""
        with rows_locked(self.db, "stamp"):
            self.produce(count)
            yield wait_for_activity(self.db, "wait_event_type = 'Lock'")

    @contextlib.contextmanager
    def held_before_delete(self, count):
        """The same, once Kafka has committed the records and they cannot be deleted."""
        with contextlib.ExitStack() as locks:
            with self.held_before_stamp(count):
                locks.enter_context(rows_locked(self.db, "outbox"))
            pid = wait_for_activity(self.db, "wait_event_type = 'Lock' AND query ^@ 'deleting'")
            assert self.verdict() == EXACT
            yield pid
