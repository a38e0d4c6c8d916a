"""start_from => 'group:NAME' goes on exactly where another consumer stopped."""

import contextlib
import uuid

import pytest
from confluent_kafka import Consumer, TopicPartition
from psycopg import DatabaseError, errors

from bank import COUNTS
from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until
from relay import LIST_GROUPS

SEEN = "CREATE TABLE seen (n int, kafka_topic text, kafka_partition int)"


class OldConsumer:
    """The consumer group that a stream takes over from."""

    def __init__(self, broker, name=None):
        self.broker = broker
        self.name = name or f"connect-sink-é:{uuid.uuid4().hex[:8]}"
        self.start = f"group:{self.name}"

    def client(self, **settings):
        own = {"group.id": self.name, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        return contextlib.closing(Consumer(self.broker.client_settings(own | settings)))

    def commit(self, topic, offsets):
        """`offsets` is by partition."""
        with self.client() as client:
            listed = [TopicPartition(topic.name, *each) for each in offsets.items()]
            client.commit(offsets=listed, asynchronous=False)


@pytest.fixture
def old(broker):
    return OldConsumer(broker)


def fill(topic, numbers):
    topic.produce(Record({"n": n}, partition=p) for p in range(topic.partitions) for n in numbers)
    return topic


def seen(db, where="true"):
    return db.column(f"SELECT n FROM seen WHERE {where} ORDER BY n")


@pytest.mark.every_librdkafka
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_takeover_waits_for_the_members_to_leave_and_misses_nothing(db, topic, old, protocol):
    db.execute(SEEN)
    fill(topic, range(100))
    with old.client(**{"group.protocol": protocol}) as client:
        client.subscribe([topic.name])
        for last in range(40):
            message = wait_until(lambda: [m] if (m := client.poll(1)) else None)[0]
            assert message.offset() == last
            if last in (9, 39):
                client.commit(message, asynchronous=False)
            if last == 9:
                with pytest.raises(errors.ObjectInUse, match="still has members"):
                    db.create_stream("s", topic, target="seen", start_from=old.start)
        peeked = "SELECT min(\"offset\") FROM kafkastream.peek('kafka', %s, %s)"
        assert db.value(peeked, topic.name, old.start) == 40

    db.create_stream("s", topic, target="seen", start_from=old.start)
    fill(topic, range(100, 110))
    db.catch_up("s")
    assert seen(db) == list(range(40, 110))
    assert db.status("s").skipped == 0


def test_the_offsets_are_those_at_the_call_and_other_partitions_start_at_the_beginning(
    db, make_topic, old
):
    db.execute(SEEN)
    topic = fill(make_topic(partitions=3), range(10))
    old.commit(topic, {0: 7, 2: 10})
    with db.transaction():
        db.create_stream("s", topic, target="seen", start_from=old.start)
        old.commit(topic, {0: 9})
    db.catch_up("s")
    assert [seen(db, f"kafka_partition = {p}") for p in range(3)] == [[7, 8, 9], [*range(10)], []]
    assert db.count("kafkastream_internal.start_offset") == 0

    # A migration that runs again needs the group no longer.
    old.broker.admin.delete_consumer_groups([old.name])[old.name].result()
    db.create_stream("s", topic, target="seen", start_from=old.start, or_replace=True)
    db.catch_up("s")
    assert db.count("seen") == 13


def test_a_seek_moves_each_partition_back_or_forward(db, make_topic, old):
    db.execute(SEEN)
    topic = fill(make_topic(partitions=2), range(10))
    db.create_stream("s", topic, target="seen")
    db.catch_up("s")
    with pytest.raises(errors.UndefinedObject, match="has no offsets"):
        db.call("seek_stream", "s", old.start)

    db.call("pause_stream", "s")
    db.execute("TRUNCATE seen")
    fill(topic, range(10, 14))
    old.commit(topic, {0: 8, 1: 13})
    db.call("seek_stream", "s", old.start)
    db.call("resume_stream", "s")
    db.catch_up("s")
    assert [seen(db, f"kafka_partition = {p}") for p in range(2)] == [[*range(8, 14)], [13]]
    assert db.status("s").skipped == 3
    assert db.count("kafkastream_internal.start_offset") == 0


def test_a_named_topic_with_records_needs_offsets_but_one_of_a_pattern_does_not(
    db, make_topic, old
):
    db.execute(SEEN)
    prefix = uuid.uuid4().hex
    read, unread, empty = (make_topic(f"{prefix}.{name}") for name in ("read", "unread", "empty"))
    old.commit(fill(read, range(3)), {0: 2})
    fill(unread, range(10, 12))

    for topics in (f"{read}, {unread}", empty, f"^{prefix}.none", f"^{unread}"):
        with pytest.raises(errors.UndefinedObject, match="has no offsets"):
            db.create_stream("s", topics, target="seen", start_from=old.start)
    assert not [notice for notice in db.notices if "starts at its beginning" in notice]
    with pytest.raises(errors.UndefinedObject, match="has no offsets"):
        db.rows("SELECT * FROM kafkastream.peek('kafka', %s, %s)", unread.name, old.start)
    with db.transaction(rollback=True):
        db.create_stream("s", f"{read}, {empty}", target="seen", start_from=old.start)

    db.notices.clear()
    db.create_stream("s", f"^{prefix}", target="seen", start_from=old.start)
    assert [notice for notice in db.notices if str(unread) in notice]
    db.catch_up("s")
    assert seen(db) == [2, 10, 11]


def test_an_offset_that_kafka_does_not_have_is_never_passed_over(db, topic, old):
    db.execute(SEEN)
    fill(topic, range(10)).delete_records_before(5)
    for offset in (4, 11):
        old.commit(topic, {0: offset})
        with pytest.raises(DatabaseError, match="starts at 5 and ends at 10"):
            db.create_stream("s", topic, target="seen", start_from=old.start)

    old.commit(topic, {0: 5})
    with db.transaction():
        db.create_stream("s", topic, target="seen", start_from=old.start)
        topic.delete_records_before(7)
    db.wait_for_status("s", state="failed", error_sqlstate="KS003")
    assert seen(db) == []


def test_a_replacement_of_a_stream_that_has_not_started_takes_the_new_start(db, topic, old):
    db.execute(SEEN)
    old.commit(fill(topic, range(10)), {0: 8})
    with db.transaction():
        db.create_stream("s", topic, target="seen")
        db.create_stream("s", topic, target="seen", start_from=old.start, or_replace=True)
    db.catch_up("s")
    assert seen(db) == [8, 9]


def test_a_stream_that_has_not_started_takes_the_offsets_of_its_new_topic(db, make_topic, old):
    db.execute(SEEN)
    first, second = (fill(make_topic(partitions=1), range(10)) for _ in range(2))
    old.commit(first, {0: 2})
    old.commit(second, {0: 7})
    with db.transaction():
        db.create_stream("s", first, target="seen", start_from=old.start, paused=True)
        db.call("alter_stream", "s", topic=second.name, paused=False)
    db.catch_up("s")
    assert seen(db) == [7, 8, 9]


@pytest.mark.slow
def test_a_paused_stream_takes_its_place_so_a_later_topic_starts_at_its_beginning(
    db, make_topic, old
):
    db.execute(SEEN)
    first, second = (fill(make_topic(partitions=1), range(10)) for _ in range(2))
    old.commit(first, {0: 2})
    old.commit(second, {0: 7})
    db.create_stream("s", first, target="seen", start_from=old.start, paused=True)
    db.wait_for_status("s", state="paused", lag=8)
    db.call("alter_stream", "s", topic=second.name, paused=False)
    db.catch_up("s")
    assert seen(db) == list(range(10))


def test_a_stream_in_a_group_takes_over_from_another_group(postgres, make_topic, old):
    topic = make_topic(partitions=2)
    topic.produce(Record(n, f"k{p}", p) for p in range(2) for n in (100, 10, 1))
    old.commit(topic, {0: 2})
    group = Group(topic, COUNTS, processor="count_up", state_tables=["counts"])
    db = group.prepare(postgres)
    with pytest.raises(errors.InvalidParameterValue, match='own "group_id"'):
        group.join(db, start_from=f"group:{group.id}")

    group.join(db, start_from=old.start)
    group.settle()
    assert group.rows("SELECT key, total FROM counts") == [("k0", 1), ("k1", 111)]


@pytest.mark.every_librdkafka
def test_a_silent_broker_fails_the_call_in_time(db, topic, old):
    db.execute(SEEN)
    old.commit(fill(topic, range(3)), {0: 2})
    old.broker.freeze()
    with pytest.raises(DatabaseError, match="still waiting for the Kafka brokers"):
        db.create_stream("s", topic, target="seen", start_from=old.start)

    # After so long a silence, Kafka fences the broker, and lists none until it has come back.
    old.broker.revive()
    db.create_stream("s", topic, target="seen", start_from=old.start)
    db.catch_up("s")
    assert seen(db) == [2]


@pytest.mark.every_librdkafka
def test_a_group_that_is_not_listed_is_asked_for_once_more(postgres, relay):
    """Kafka leaves a group out of its list until the group's coordinator is up."""
    old, topic = OldConsumer(relay.broker), relay.broker.create_topic("unlisted")
    old.commit(fill(topic, range(3)), {0: 2})
    db = postgres.create_database(broker=relay)
    db.execute(SEEN)
    name = old.name.encode()

    def leave_out(times):
        others = [name[:-1] + b"-"] * times
        return relay.answering(
            LIST_GROUPS, lambda answer: answer.replace(name, others.pop() if others else name)
        )

    with leave_out(2), pytest.raises(errors.FdwError, match="could not tell whether"):
        db.create_stream("s", topic, target="seen", start_from=old.start)
    with old.client() as client:
        client.subscribe([topic.name])
        wait_until(lambda: client.poll(1) is not None, "the old consumer to join")
        with leave_out(1), pytest.raises(errors.ObjectInUse, match="still has members"):
            db.create_stream("s", topic, target="seen", start_from=old.start)
    with leave_out(1):
        db.create_stream("s", topic, target="seen", start_from=old.start)
    db.catch_up("s")
    assert seen(db) == [2]
