"""Kafka changing under a stream, and the consumer group that mirrors its positions."""

import contextlib
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from audit import Audit
from harness.system import processor_seconds
from harness.topic import Record
from harness.wait import wait_until
from losses import check_numbers, follow_advice, recreate, wait_for_loss


def test_new_partitions_are_picked_up_unasked(db, topic):
    audit = Audit(db)
    audit.create_stream(topic)
    db.catch_up("audit")
    topic.grow_to(3)
    audit.produce(topic, 20, partition=2)
    audit.wait_for_count(20)
    audit.check()
    positions = db.column("SELECT next_offset FROM kafkastream.partitions ORDER BY partition")
    assert positions == [0, 0, 20]


def test_newly_matching_topic_is_read_from_its_beginning_unasked(db, topic, make_topic):
    audit = Audit(db)
    audit.create_stream(f"^{topic}(-.*)?$", start_from="latest")
    db.catch_up("audit")
    audit.produce(make_topic(f"{topic}-new"), 20)
    audit.wait_for_count(20)
    audit.check()


@pytest.mark.every_librdkafka
def test_retention_past_the_position_stops_the_stream_until_the_loss_is_accepted(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.produce(topic, 10, partition=0)
    audit.create_stream(topic)
    db.catch_up("audit")
    db.call("pause_stream", "audit")
    for partition, first in enumerate([25, 15]):
        audit.produce(topic, 15, partition=partition, expected=False)
        audit.produce(topic, 5, partition=partition)
        topic.delete_records_before(first, partition)

    db.call("resume_stream", "audit")
    message = wait_for_loss(db)
    assert "offsets 10 to 24 of partition 0" in message
    assert audit.count() == 10
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db.call("skip_record", "audit")

    follow_advice(db, message)
    audit.check()
    assert db.status("audit").skipped == 30


def test_retention_up_to_the_position_is_no_loss(db, topic):
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    db.catch_up("audit")
    db.call("pause_stream", "audit")
    audit.produce(topic, 10)
    topic.delete_records_before(10)
    db.call("resume_stream", "audit")
    audit.check()


@pytest.mark.parametrize(
    ("paused", "count"),
    [(True, 5), (False, 5), (True, 30), (False, 30)],
    ids=["paused, shorter", "running, shorter", "paused, longer", "running, longer"],
)
@pytest.mark.every_librdkafka
def test_recreated_topic_stops_the_stream_until_a_seek_accepts_it(
    db, topic, make_topic, paused, count
):
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    db.catch_up("audit")
    if paused:
        db.call("pause_stream", "audit")
    audit.produce(recreate(topic, make_topic), count)
    if paused:
        db.call("resume_stream", "audit")

    message = wait_for_loss(db)
    assert f'topic "{topic}"' in message
    assert "recreated" in message
    assert audit.count() == 10
    follow_advice(db, message)
    check_numbers(db, audit)


@pytest.mark.every_librdkafka
def test_recreated_topic_does_not_crash_the_server(
    stage, make_postgres, broker, topic, make_topic, monkeypatch
):
    """Only librdkafka 2.4 to 2.8 would. The sanitizers cannot see in there, so glibc has to."""
    spoil_freed_memory = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"
    monkeypatch.setitem(stage.build.server_env, "GLIBC_TUNABLES", spoil_freed_memory)
    server = make_postgres()
    db = server.create_database(broker=broker)
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    db.catch_up("audit")
    mark = server.log_mark()
    audit.produce(recreate(topic, make_topic), 5)
    follow_advice(db, wait_for_loss(db))
    check_numbers(db, audit)
    assert not server.crashed(mark)


def test_accepting_one_recreated_topic_does_not_rewind_the_others(db, make_topic):
    kept, replaced = make_topic(), make_topic(partitions=2)
    audit = Audit(db)
    audit.produce(kept, 10)
    audit.produce(replaced, 40)
    audit.create_stream(f"{kept},{replaced}")
    db.catch_up("audit")
    db.call("pause_stream", "audit")
    audit.produce(recreate(replaced, make_topic), 4)
    db.call("resume_stream", "audit")
    follow_advice(db, wait_for_loss(db))
    check_numbers(db, audit)


def test_different_cluster_stops_the_stream_until_it_is_undone_or_accepted(
    db, broker, topic, make_broker
):
    def point_at(cluster):
        db.execute('ALTER SERVER kafka OPTIONS (SET "bootstrap.servers" %s)', cluster.bootstrap)

    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    other = make_broker()
    db.catch_up("audit")
    namesake = other.create_topic(topic.name)
    audit.produce(namesake, 30)

    point_at(other)
    message = wait_for_loss(db)
    assert broker.cluster_id in message
    assert other.cluster_id in message
    point_at(broker)
    db.call("resume_stream", "audit")
    db.catch_up("audit")
    assert audit.count() == 10

    point_at(other)
    follow_advice(db, wait_for_loss(db))
    check_numbers(db, audit)


def mirrored(db, broker):
    group = db.value("SELECT consumer_group FROM kafkastream.streams")
    answer = broker.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    return {p.partition: p.offset for p in answer[group].result().topic_partitions}


@pytest.mark.every_librdkafka
def test_consumer_group_shows_the_positions_and_stays_below_an_unfinished_record(
    db, broker, make_topic
):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.block(4)
    audit.produce(topic, 10, partition=0, keys=None)
    audit.produce(topic, 20, partition=1, keys=None)
    audit.create_stream(topic, batch_size=1)
    wait_until(lambda: mirrored(db, broker) == {0: 4, 1: 20}, "the group to reach the block")
    audit.unblock()
    wait_until(lambda: mirrored(db, broker) == {0: 10, 1: 20}, "the group to reach the end")


def client_threads(pid):
    """librdkafka has one main thread for each client."""
    found = set()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text() == "rdk:main\n":
                found.add(thread.name)
    return found


@pytest.mark.slow
def test_fetcher_that_is_replaced_while_its_group_has_no_coordinator_does_not_spin(
    postgres, make_broker
):
    # One broker cannot create such an offsets topic, so every commit to the group waits.
    broker = make_broker({"offsets.topic.replication.factor": 3})
    db, topic = postgres.create_database(broker=broker), broker.create_topic()
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    audit.check()
    (consumer,) = db.pids("consumer")
    before, seen = processor_seconds(consumer), client_threads(consumer)

    # An open transaction looks like a stall, for which the consumer tries a new fetcher.
    producer = broker.transactional_producer()
    producer.begin_transaction()
    audit.produce(topic, 10, producer=producer)
    for _ in range(2):
        seen.update(wait_until(lambda: client_threads(consumer) - seen, "a new fetcher"))
    assert processor_seconds(consumer) - before < 1

    producer.commit_transaction(60)
    # The broker writes the commit's marker a moment later, and that offset counts in the lag.
    wait_until(lambda: topic.end_offsets() == [21], "the marker")
    audit.check()


def test_consumer_group_is_never_read_back(private_db, broker, topic):
    db = private_db
    audit = Audit(db)
    audit.produce(topic, 10)
    audit.create_stream(topic)
    wait_until(lambda: mirrored(db, broker) == {0: 10}, "the group to reach the end")
    group = db.value("SELECT consumer_group FROM kafkastream.streams")
    db.server.stop()
    audit.produce(topic, 10)
    forged = ConsumerGroupTopicPartitions(group, [TopicPartition(topic.name, 0, 17)])
    broker.admin.alter_consumer_group_offsets([forged])[group].result()
    db.server.start()
    audit.check()


@pytest.mark.every_librdkafka
def test_retention_that_overtakes_a_running_stream_stops_it(make_postgres, broker, topic):
    db = make_postgres({"kafkastream.buffer_size": "1MB"}).create_database(broker=broker)
    audit = Audit(db)
    audit.block(0)
    padding = [("padding", b"x" * 10_000)]
    topic.produce(Record(r.value, r.key, headers=padding) for r in audit.records(3000, keys=1))
    audit.create_stream(topic)
    audit.wait_until_blocked()
    topic.delete_records_before(2990)
    audit.unblock()

    message = wait_for_loss(db)
    read = audit.count()
    assert f"offsets {read} to 2989" in message
    audit.expected -= set(range(read, 2990))
    follow_advice(db, message)
    audit.check()
