"""Offsets that hold no record for us: aborted transactions, markers and compacted records."""

import psycopg
import pytest

from audit import EXACT, Audit
from harness.topic import Record
from harness.wait import wait_until

pytestmark = pytest.mark.every_librdkafka


def transact(audit, topic, producer, count, *, commit):
    ends = topic.end_offsets()
    producer.begin_transaction()
    audit.produce(topic, count, producer=producer, expected=commit)
    if commit:
        producer.commit_transaction(60)
    else:
        producer.abort_transaction(60)
    wait_until(
        lambda: sum(topic.end_offsets()) == sum(ends) + count + topic.partitions, "the markers"
    )


def positions(db):
    return db.column("SELECT next_offset FROM kafkastream.partitions ORDER BY partition")


def test_aborted_transactions_never_reach_the_processor(db, broker, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    producer = broker.transactional_producer()
    for commit in (False, True, False, False, True):
        transact(audit, topic, producer, 40, commit=commit)
    audit.create_stream(topic)
    for commit in (False, True, True, False):
        transact(audit, topic, producer, 40, commit=commit)

    audit.check()
    assert audit.count() == 160
    assert positions(db) == topic.end_offsets()


@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_lag_reaches_zero_by_itself_past_a_trailing_marker(db, broker, topic, commit):
    audit = Audit(db)
    audit.produce(topic, 5)
    audit.create_stream(topic)
    audit.check()

    transact(audit, topic, broker.transactional_producer(), 10, commit=commit)
    wait_until(lambda: positions(db) == [16], "the position to pass the marker")
    db.wait_for_status("audit", lag=0)
    assert audit.verdict() == EXACT

    db.terminate(*db.pids("consumer"))
    audit.produce(topic, 5)
    audit.check()


def test_records_behind_an_open_transaction_wait_for_its_outcome(db, broker, topic):
    audit = Audit(db)
    audit.produce(topic, 10)
    producer = broker.transactional_producer()
    producer.begin_transaction()
    audit.produce(topic, 10, producer=producer)
    audit.produce(topic, 10)
    audit.create_stream(topic)

    wait_until(lambda: positions(db) == [10], "the position to reach the open transaction")
    with pytest.raises(psycopg.Error, match="audit"):
        db.catch_up("audit", "500 ms")
    assert audit.count() == 10

    producer.commit_transaction(60)
    audit.check()


def test_compacted_topic_is_read_across_its_gaps(db, make_topic):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1000"}
    topic = make_topic(config=config)
    audit = Audit(db)

    # Offset 0, the odd offsets below 200 and a long run after them are all superseded. Segments
    # roll by their records' times, so the last record closes the segment of the others.
    keys = [f"kept-{n}" if 0 < n < 200 and n % 2 == 0 else "rewritten" for n in range(1000)]
    topic.produce(Record(n, key, timestamp=1_000_000) for n, key in enumerate(keys))
    topic.send(1000, "last", timestamp=2_000_000)
    audit.expected = {*range(2, 200, 2), 999, 1000}
    wait_until(lambda: len(topic.read()) == len(audit.expected), "compaction")

    audit.block(100)
    audit.create_stream(topic, batch_size=1)
    audit.wait_for_count(len(audit.expected) - 1)
    wait_until(lambda: positions(db) == [100], "the position to reach the blocked record")
    db.terminate(*db.pids("consumer"))
    audit.unblock()

    audit.check()
    assert positions(db) == [1001]
