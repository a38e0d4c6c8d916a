"""A position's fingerprint tells its log from another that has the same offsets.

Topic ids would give most of these cases away, so the tests hide them, as an old librdkafka does.
"""

import pytest

from audit import Audit
from harness.system import frozen
from harness.topic import Record
from harness.wait import wait_until
from losses import advised_calls, check_numbers, follow_advice, recreate, wait_for_loss

pytestmark = pytest.mark.every_librdkafka

POSITION = "kafkastream_internal.position"


def resume_without_topic_ids(db):
    with db.transaction():
        db.execute(f"UPDATE {POSITION} SET topic_id = ''")
        db.call("resume_stream", "audit")


def wait_for_fingerprint(db, offset):
    query = f"{POSITION} WHERE fingerprint[1] = {offset}"
    wait_until(lambda: db.count(query), f"a fingerprint of offset {offset}")


def in_transaction(broker, topic, records):
    """The records, and then a marker."""
    producer = broker.transactional_producer()
    producer.begin_transaction()
    topic.produce(records, producer)
    producer.commit_transaction(60)


def timed(records):
    """With fixed timestamps, so that they can be written to another log just as they were."""
    return [Record(r.value, r.key, r.partition, timestamp=1_700_000_000_000) for r in records]


def read_and_pause(db, audit, topic):
    audit.create_stream(topic)
    db.catch_up("audit")
    db.call("pause_stream", "audit")


def test_only_the_partition_whose_last_record_differs_is_read_again(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    kept = timed(audit.records(10, partition=0))
    topic.produce(kept)
    audit.produce(topic, 10, partition=1)
    read_and_pause(db, audit, topic)

    topic = recreate(topic, make_topic)
    topic.produce(kept)
    audit.produce(topic, 30, partition=1)
    resume_without_topic_ids(db)
    message = wait_for_loss(db)
    assert advised_calls(message) == [f"SELECT kafkastream.seek_stream('audit', '{topic}', 1, 0)"]
    assert audit.count() == 20
    follow_advice(db, message)
    check_numbers(db, audit)


@pytest.mark.parametrize("change", ["a marker for the last record", "a record for the marker"])
def test_a_log_that_differs_only_in_a_marker_is_another_log(db, broker, topic, make_topic, change):
    audit = Audit(db)
    records = timed(audit.records(10))
    in_transaction(broker, topic, records)
    read_and_pause(db, audit, topic)

    topic = recreate(topic, make_topic)
    if change == "a marker for the last record":
        in_transaction(broker, topic, records[:9])
    else:
        topic.produce(records)
    audit.produce(topic, 5)
    resume_without_topic_ids(db)
    assert "no longer holds what was read" in wait_for_loss(db)
    assert audit.count() == 10


@pytest.mark.parametrize("place", ["start_from", "seek", "no fingerprint"])
def test_a_position_at_which_nothing_was_read_has_a_fingerprint(db, topic, make_topic, place):
    audit = Audit(db)
    audit.produce(topic, 10, expected=False)
    audit.create_stream(topic, start_from="latest", paused=place == "seek")
    if place == "seek":
        db.call("seek_stream", "audit", topic.name, 0, 5)
    wait_for_fingerprint(db, 5 if place == "seek" else 9)
    db.call("pause_stream", "audit")
    if place == "no fingerprint":
        # As version 0.1.0 left it.
        db.execute(f"UPDATE {POSITION} SET fingerprint = DEFAULT")
        db.call("resume_stream", "audit")
        wait_for_fingerprint(db, 9)
        db.call("pause_stream", "audit")

    audit.produce(recreate(topic, make_topic), 30)
    resume_without_topic_ids(db)
    follow_advice(db, wait_for_loss(db))
    db.call("resume_stream", "audit")
    check_numbers(db, audit)


def test_the_ledger_has_a_fingerprint_of_what_the_consumer_did_not_live_to_store(
    private_db, topic, make_topic
):
    db = private_db
    audit = Audit(db)
    audit.block(0)
    audit.produce(topic, 1)
    audit.create_stream(topic)
    audit.wait_until_blocked()
    (consumer,) = db.pids("consumer")
    wait_for_fingerprint(db, 0)
    with frozen(consumer):
        db.execute(f"UPDATE {POSITION} SET fingerprint = DEFAULT, topic_id = ''")
        audit.unblock()
        audit.wait_for_count(1)
        audit.produce(recreate(topic, make_topic), 5)
        db.server.crash(consumer)
    follow_advice(db, wait_for_loss(db))
    check_numbers(db, audit)


def test_a_last_record_that_was_compacted_away_is_no_loss(db, make_topic):
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = make_topic(config=config)
    audit = Audit(db)
    audit.produce(topic, 10, keys=10)
    read_and_pause(db, audit, topic)

    def compacted():
        topic.produce([Record(n, "key-9") for n in (r.value for r in audit.records(1))])
        return 9 not in [message.offset() for message in topic.read()]

    wait_until(compacted, "the last record that was read to be compacted away")
    audit.produce(topic, 1)
    db.call("resume_stream", "audit")
    db.catch_up("audit")
    assert max(audit.numbers()) == max(audit.expected)
    assert audit.verdict().repeated == 0
    assert db.status("audit").last_error is None


def test_a_topic_that_is_replaced_while_nothing_is_fetched_is_noticed(
    make_postgres, broker, topic, make_topic
):
    db = make_postgres({"kafkastream.buffer_size": "1MB"}).create_database(broker=broker)
    audit = Audit(db)
    audit.block(0)
    padding = [("padding", b"x" * 100_000)]
    topic.produce(Record(r.value, r.key, headers=padding) for r in audit.records(400, keys=1))
    audit.create_stream(topic)
    audit.wait_until_blocked()

    # By now librdkafka has stopped fetching. No survey sees the topic while it is missing or short.
    blocked = "kafkastream.workers WHERE clock_timestamp() - busy_since > '2 s'"
    wait_until(lambda: db.count(blocked), "the buffer to have been full for a while")
    with frozen(*db.pids("consumer")):
        audit.produce(recreate(topic, make_topic), 1000)
    audit.unblock()
    wait_for_loss(db)
    assert max(audit.numbers(), default=0) < 400
