"""Producing to, reading and changing one topic."""

import itertools
import json
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions, OffsetSpec

from harness.wait import wait_until


@dataclass
class Record:
    """A key or value is bytes, str, None for a null, or anything else to be sent as JSON."""

    value: object
    key: object = None
    partition: int = -1
    headers: list | None = None
    timestamp: int = 0  # milliseconds; 0 means now


def encode(data):
    return data if data is None or isinstance(data, bytes | str) else json.dumps(data)


def fetch_metadata(client, topic):
    """A ClusterMetadata. The client picks a broker at random, so ask again if that is silent."""

    timeouts = itertools.count(1)

    def answer():
        try:
            return client.list_topics(topic, timeout=next(timeouts))
        except KafkaException:
            return None

    return wait_until(answer, "a broker to answer")


class Topic:
    def __init__(self, broker, name, partitions):
        self.broker = broker
        self.name = name
        self.partitions = partitions

    def __str__(self):
        return self.name

    def produce(self, records, producer=None):
        """Send Records, or bare values, and wait until the broker has them all."""
        if producer is None:
            producer = self.broker.producer
        # Left to itself, a producer would not learn of new partitions for minutes.
        fetch_metadata(producer, self.name)
        errors = []

        def note_error(error, _message):
            if error is not None:
                errors.append(error)

        for item in records:
            record = item if isinstance(item, Record) else Record(item)
            while len(producer) >= 50_000:
                producer.poll(0.01)
            producer.produce(
                self.name,
                encode(record.value),
                encode(record.key),
                partition=record.partition,
                headers=record.headers or [],
                timestamp=record.timestamp,
                on_delivery=note_error,
            )
        unsent = producer.flush(120)
        assert not unsent and not errors, f"{unsent} records unsent; errors: {errors[:3]}"

    def send(self, value, key=None, **fields):
        """Produce one record."""
        self.produce([Record(value, key, **fields)])

    def read(self, isolation="read_committed", *, wait=True):
        """Every message that the topic holds, as confluent_kafka.Message.

        A broker answers a commit before it has made the records readable, so this waits for the
        transactions that are open on the topic. With `wait=False`, it stops at the first of them.
        """
        settings = {
            "group.id": "harness",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "isolation.level": isolation,
        }
        consumer = Consumer(self.broker.client_settings(settings))
        unfinished = set(range(self.partitions))
        ends = {}
        messages = []
        try:
            consumer.assign([TopicPartition(self.name, n, OFFSET_BEGINNING) for n in unfinished])
            while unfinished:
                message = consumer.poll(60)
                assert message is not None, f"no end to partitions {unfinished} of {self}"
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    number = message.partition()
                    partition = TopicPartition(self.name, number)
                    _, high = consumer.get_watermark_offsets(partition, cached=True)
                    if not wait or message.offset() >= ends.setdefault(number, high):
                        unfinished.discard(number)
                else:
                    raise KafkaException(message.error())
        finally:
            consumer.close()
        return messages

    def _informed_admin(self):
        """The admin client, once it knows every partition's leader.

        If list_offsets or delete_records has to look up a leader, it races with librdkafka's own
        thread and can crash Python.
        """

        def has_leaders():
            known = self.broker.admin.list_topics(self.name, timeout=60).topics[self.name]
            return sum(each.leader >= 0 for each in known.partitions.values()) >= self.partitions

        wait_until(has_leaders, f"the leaders of {self}", timeout=60 + self.partitions // 4)
        return self.broker.admin

    def end_offsets(self):
        """Each partition's high watermark."""
        partitions = [TopicPartition(self.name, number) for number in range(self.partitions)]
        answers = self._informed_admin().list_offsets(
            dict.fromkeys(partitions, OffsetSpec.latest())
        )
        return [answers[partition].result().offset for partition in partitions]

    def wait_until_served(self):
        def served():
            try:
                return self.end_offsets()
            except KafkaException:
                return None

        wait_until(served, f"the partitions of {self}", timeout=60 + self.partitions // 4)

    def grow_to(self, partitions):
        request = NewPartitions(self.name, partitions)
        self.broker.admin.create_partitions([request])[self.name].result()
        self.partitions = partitions
        self.wait_until_served()

    def delete_records_before(self, offset, partition=0):
        """Move the partition's first offset, as retention does."""
        request = TopicPartition(self.name, partition, offset)
        for answer in self._informed_admin().delete_records([request]).values():
            answer.result()

    def delete(self):
        admin = self.broker.admin
        admin.delete_topics([self.name])[self.name].result()
        wait_until(lambda: self.name not in admin.list_topics(timeout=60).topics, f"{self} to go")
