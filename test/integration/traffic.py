"""A steady flow of records through each kind of stream, so that a fault always meets some work."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from bank import Bank, by_key
from harness.topic import Record
from harness.wait import wait_until

RECORDS_A_ROUND = 15
ROUNDS_A_SECOND = 10
KEYS = 30

# Work must go on within this many seconds of Kafka being able to serve it.
PATIENCE = 30


def event(number):
    return Record({"id": number}, f"key-{number % KEYS}", number % 3)


class Traffic:
    """A table load and dedup with forwarding in `db`, and a group of two more databases.

    Every setting that concerns time is at its default. Brokers 1, 2 and 3 lead each topic's
    partitions in turn. Inside the block, a thread produces the records.
    """

    def __init__(self, cluster, server):
        self.cluster = cluster
        self.server = server
        self.sent = 0
        self.rows, self.events, self.forwarded = (self.make_topic(partitions=3) for _ in range(3))
        self.db = server.create_database(broker=cluster)
        self.db.execute("CREATE TABLE loaded (id int)")
        self.db.create_stream("load", self.rows, target="loaded")
        self.db.create_stream(
            "dedup", self.events, dedup_by="value->>'id'", forward_to=str(self.forwarded)
        )
        self.bank = Bank(self.make_topic, partitions=3, options=None)
        for _ in range(2):
            self.bank.add(server)
        self.bank.wait_until_spread()

        self._published = {self.forwarded.name: set(), self.bank.output.name: set()}
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(1)

    def make_topic(self, partitions):
        replicas = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
        return self.cluster.create_topic(replicas=replicas[:partitions])

    def __enter__(self):
        settings = {"group.id": "harness", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        self._reader = Consumer(self.cluster.client_settings(settings))
        self._reader.assign(
            [
                TopicPartition(topic.name, number, OFFSET_BEGINNING)
                for topic in (self.forwarded, self.bank.output)
                for number in range(topic.partitions)
            ]
        )
        self._producing = self._threads.submit(self._produce)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._threads.shutdown()
        self._reader.close()

    def _produce(self):
        while not self._stopping.wait(1 / ROUNDS_A_SECOND):
            numbers = range(self.sent, self.sent + RECORDS_A_ROUND)
            self.rows.produce(map(event, numbers))
            self.events.produce(map(event, [*numbers, *(n // 2 for n in numbers)]))
            self.bank.produce(RECORDS_A_ROUND)
            self.sent = numbers.stop

    def _read_output(self):
        for message in self._reader.consume(10_000, 0):
            if message.error() is None:
                value = json.loads(message.value())
                number = value["id"] if message.topic() == self.forwarded.name else value[0]
                self._published[message.topic()].add(number)

    def _behind(self, count, payment_count):
        """The names of those who have not finished that many records, or payments of the bank."""
        if self._producing.done():
            self._producing.result()
        self._read_output()
        payments = self.bank.sent[:payment_count]
        paid = {record.value["id"] for record in payments if record.value["amount"] > 0}
        finished = {
            "the test's producer": len(payments) == payment_count,
            "the load": self.db.count(f"loaded WHERE id < {count}") >= count,
            "forwarding": self._published[self.forwarded.name].issuperset(range(count)),
            "the group": self._published[self.bank.output.name] >= paid,
        }
        return [name for name, done in finished.items() if not done]

    def expect_progress(self, when):
        """Require that all records so far, and those of three more rounds, come out in time."""
        __tracebackhide__ = True
        count = self.sent + 3 * RECORDS_A_ROUND
        # The bank's list leaves out repeats, so it falls ever further behind `self.sent`.
        payment_count = len(self.bank.sent) + 3 * RECORDS_A_ROUND
        start = time.monotonic()
        waits = {}

        def finished():
            __tracebackhide__ = True
            behind = self._behind(count, payment_count)
            seconds = round(time.monotonic() - start, 1)
            waits.update(dict.fromkeys(behind, seconds))
            assert not behind or seconds < PATIENCE, f"{when}, still waiting for {behind}"
            return not behind

        wait_until(finished)
        print(f"seconds {when}: {waits}")

    def check(self):
        """Stop producing, and require that no record was lost, repeated or put out of order."""
        self._stopping.set()
        self._producing.result()
        self.db.catch_up("load")
        self.db.catch_up("dedup")
        assert self.db.column("SELECT id FROM loaded ORDER BY id") == [*range(self.sent)]
        assert self.db.status("dedup").duplicates == self.sent
        assert by_key(self.forwarded) == {
            f"key-{key}".encode(): [{"id": n} for n in range(key, self.sent, KEYS)]
            for key in range(KEYS)
        }
        self.bank.check(self.server)
