"""The prefixes of our names in Kafka, and clusters that lack what output and groups need."""

import uuid

import psycopg
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from audit import Audit
from bank import COUNTS
from harness.group import Group
from harness.topic import Topic
from harness.wait import wait_until
from output import Output, publisher, wait_for_complaint, wait_for_publisher
from relay import END_TRANSACTION, INIT_PRODUCER_ID

CREATE_TOPICS = 19
DESCRIBE_CONFIGS = 32
TRANSACTIONS = [INIT_PRODUCER_ID, 24, 25, END_TRANSACTION, 28]


@pytest.fixture
def prefix():
    return f"team{uuid.uuid4().hex[:6]}."


def set_prefixes(db, prefix, *names, verb="ADD"):
    names = names or ("internal.topic", "transactional.id", "group.id")
    listed = ", ".join(f'{verb} "{name}.prefix" %s' for name in names)
    db.execute(f"ALTER SERVER kafka OPTIONS ({listed})", *[prefix] * len(names))


def counting(db, topic, group_id=None):
    db.execute(COUNTS)
    group = Group(topic, processor="count_up", state_tables=["counts"])
    group.id = group_id or group.id
    group.join(db)
    return group


def wait_for_error(db, text, stream="s"):
    return db.wait_for_status(stream, lambda s: text in (s.current_error or "")).current_error


def test_names_have_the_prefix_and_a_pattern_passes_over_our_topics(db, broker, make_topic, prefix):
    set_prefixes(db, prefix)
    output = Output(db, make_topic(f"{prefix}events"))
    output.publish(10)
    (key,) = {marker.key() for marker in Topic(broker, f"{prefix}kafkastream_publishers", 1).read()}
    assert key.decode() == publisher(db).transactional_id
    assert key.decode().startswith(f"{prefix}kafkastream-")

    audit = Audit(db)
    audit.expected = output.expected
    audit.create_stream(f"^{prefix}")
    audit.check()
    assert db.column("SELECT topic FROM kafkastream.partitions") == [output.topic.name]

    group = db.value("SELECT consumer_group FROM kafkastream.streams")
    assert group == f"{prefix}kafkastream.{db.dbname}.audit"
    asked = [ConsumerGroupTopicPartitions(group)]
    wait_until(
        lambda: broker.admin.list_consumer_group_offsets(asked)[group].result().topic_partitions,
        "the positions to be mirrored",
    )


def test_bad_prefixes_and_output_to_our_topics_are_refused(offline_db):
    for bad in ("a b", "a/", "x" * 101):
        with pytest.raises(psycopg.Error, match="A prefix has up to 100 letters"):
            set_prefixes(offline_db, bad, "internal.topic")
    set_prefixes(offline_db, "team.")
    for reserved in ("team.kafkastream_publishers", "__kafkastream_publishers"):
        with pytest.raises(psycopg.errors.ReservedName):
            offline_db.call("produce", "kafka", reserved, "x")
    with offline_db.transaction(rollback=True):
        offline_db.call("produce", "kafka", "kafkastream_publishers", "x")
        assert offline_db.count("kafkastream.outbox") == 1


def test_publisher_keeps_its_names_when_the_prefixes_change_with_a_batch_in_doubt(
    db, broker, topic, prefix
):
    output = Output(db, topic)
    output.publish(1)
    before = publisher(db).transactional_id
    with output.held_before_delete(20) as pid:
        set_prefixes(db, prefix)
        db.terminate(pid)
    output.publish(20)
    assert publisher(db).transactional_id == before
    assert f"{prefix}kafkastream_publishers" not in broker.admin.list_topics().topics


@pytest.mark.parametrize("limit", ["retention.ms", "retention.bytes"])
def test_marker_topic_that_expires_is_refused_until_a_prefix_leads_to_one_that_does_not(
    db, make_topic, topic, prefix, limit
):
    make_topic(f"{prefix}kafkastream_publishers", config={"retention.ms": "-1", limit: "86400000"})
    make_topic(f"{prefix}2.kafkastream_publishers", config={"retention.ms": "-1"})
    set_prefixes(db, prefix)
    output = Output(db, topic)
    output.produce(10)
    complaint = wait_for_complaint(db, f"{limit}=86400000, and would forget")
    assert "Set cleanup.policy=compact on it" in complaint
    assert topic.read("read_uncommitted") == []

    set_prefixes(db, f"{prefix}2.", verb="SET")
    output.check()
    assert publisher(db).transactional_id.startswith(f"{prefix}2.kafkastream-")


@pytest.mark.slow
def test_group_stops_under_another_topic_prefix_and_has_its_state_once_that_is_undone(
    db, broker, topic, prefix
):
    set_prefixes(db, prefix)
    topic.send(1, "k")
    group = counting(db, topic)
    group.settle()
    assert f"{prefix}kafkastream-{group.id}-{topic}-changelog" in broker.admin.list_topics().topics

    set_prefixes(db, f"{prefix}2.", verb="SET")
    wait_for_error(db, '"internal.topic.prefix" has changed')
    topic.send(2, "k")
    set_prefixes(db, prefix, "internal.topic", verb="SET")
    db.call("resume_stream", "s")
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(3,)]


def connect_through(relay, postgres, prefix):
    db = postgres.create_database()
    db.create_server(relay.bootstrap)
    set_prefixes(db, prefix)
    return db


@pytest.mark.slow
def test_first_batch_is_not_repeated_when_the_prefixes_change_before_its_commit_is_answered(
    postgres, relay, prefix
):
    """Under new names, nothing in Kafka would show that the publisher has ever sent anything."""
    db = connect_through(relay, postgres, prefix)
    output = Output(db, relay.broker.create_topic())
    with relay.holding(END_TRANSACTION, delivered=True) as trap:
        output.produce(20)
        trap.wait()
        (pid,) = db.pids("publisher")
        set_prefixes(db, f"{prefix}2.", verb="SET")
        db.terminate(pid)
    output.check()


@pytest.mark.slow
def test_publisher_that_was_bound_to_a_forbidden_name_can_be_moved_to_a_new_prefix(
    postgres, relay, prefix
):
    relay.broker.create_topic(f"{prefix}2.kafkastream_publishers", config={"retention.ms": "-1"})
    with relay.hiding(CREATE_TOPICS):
        db = connect_through(relay, postgres, prefix)
        output = Output(db, relay.broker.create_topic())
        output.produce(10)
        wait_for_complaint(db, '"internal.topic.prefix"')

        # The update from 0.1.0 does this to a publisher that has tried to send.
        bind = "UPDATE kafkastream_internal.stamp SET topic_prefix = %s, transaction_prefix = %s"
        db.execute(bind, prefix, prefix)
        # No publisher runs during a real update. Here one is retrying, and may have the old row.
        for pid in db.pids("publisher"):
            db.terminate(pid)
        set_prefixes(db, f"{prefix}2.", verb="SET")
        assert "resume_publisher" in wait_for_publisher(db, state="stopped").last_error
        db.call("resume_publisher", "kafka", "send")
        output.check()
    assert publisher(db).transactional_id.startswith(f"{prefix}2.")


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_table_loads_from_a_cluster_that_can_only_be_read(postgres, relay, prefix):
    topic = relay.broker.create_topic(partitions=2)
    topic.produce({"n": n} for n in range(100))
    with relay.hiding(CREATE_TOPICS, DESCRIBE_CONFIGS, *TRANSACTIONS):
        db = connect_through(relay, postgres, prefix)
        db.execute("CREATE TABLE t (n int PRIMARY KEY)")
        db.create_stream("s", topic, target="t", dedup_by="value->>'n'")
        db.catch_up("s")
        db.terminate(db.pids("consumer")[0])
        topic.produce({"n": n} for n in range(100, 200))
        db.catch_up("s")
        assert db.column("SELECT n FROM t ORDER BY n") == list(range(200))
        assert db.status("s").current_error is None


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_output_and_groups_say_that_they_need_transactions(postgres, relay, prefix):
    needs = "need a cluster that supports transactions"
    with relay.hiding(*TRANSACTIONS):
        db, member = (connect_through(relay, postgres, prefix) for _ in range(2))
        output = Output(db, relay.broker.create_topic())
        output.produce(10)
        counting(member, relay.broker.create_topic())
        wait_for_complaint(db, needs)
        wait_for_error(member, needs)
    output.check()


@pytest.mark.slow
@pytest.mark.parametrize("lack", ["creating topics", "compaction"])
def test_output_and_groups_say_which_topic_to_create(postgres, relay, prefix, lack):
    restriction = (
        relay.hiding(CREATE_TOPICS)
        if lack == "creating topics"
        else relay.rewriting(CREATE_TOPICS, lambda request: request.replace(b"compact", b"unknown"))
    )
    with restriction:
        db, member = (connect_through(relay, postgres, prefix) for _ in range(2))
        output = Output(db, relay.broker.create_topic())
        output.produce(10)
        counting(member, relay.broker.create_topic())
        markers = f"{prefix}kafkastream_publishers"
        assert "1 partition(s), cleanup.policy=compact" in wait_for_complaint(db, markers)
        assert "Create it with 1 partition(s)" in wait_for_error(member, f"{prefix}kafkastream-")

        relay.broker.create_topic(markers, config={"retention.ms": "-1"})
        output.check()
