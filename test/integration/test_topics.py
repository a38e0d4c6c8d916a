"""Which topics a stream reads, and where in them it starts."""

import psycopg
import pytest

from audit import Audit
from harness.topic import Record
from harness.wait import wait_until

pytestmark = pytest.mark.every_librdkafka

MAY_FIRST_MS = 1_714_521_600_000
DAY_MS = 86_400_000


def test_topic_list_reads_each_topic_and_no_other(db, make_topic):
    first, second, other = make_topic(), make_topic(partitions=2), make_topic()
    audit = Audit(db)
    audit.produce(first, 50)
    audit.produce(second, 70)
    audit.produce(other, 10, expected=False)
    audit.create_stream(f"{first}, {second}")
    audit.check()
    read = db.rows("SELECT topic, sum(next_offset) FROM kafkastream.partitions GROUP BY topic")
    assert dict(read) == {first.name: 50, second.name: 70}


def test_pattern_reads_the_matching_topics_and_no_other(db, make_topic):
    audit = Audit(db)
    for name in ("sales.eu", "sales.us"):
        audit.produce(make_topic(name), 30)
    for name in ("presales.eu", "sales.archive", "salesxeu"):
        audit.produce(make_topic(name), 5, expected=False)
    audit.create_stream(r"^sales\.[a-z]{2}$")
    audit.check()


def test_earliest_starts_at_the_first_record_that_remains(db, topic):
    audit = Audit(db)
    audit.produce(topic, 40, expected=False)
    audit.produce(topic, 60)
    topic.delete_records_before(40)
    audit.create_stream(topic)
    audit.check()


def test_latest_is_resolved_once_and_survives_a_restart(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.produce(topic, 40, partition=0, expected=False)
    audit.create_stream(topic, start_from="latest")
    audit.check()

    db.call("pause_stream", "audit")
    audit.produce(topic, 10, partition=0)
    audit.produce(topic, 10, partition=1)
    db.call("resume_stream", "audit")
    audit.check()


def test_partition_added_after_latest_starts_at_its_beginning(db, topic):
    audit = Audit(db)
    audit.produce(topic, 10, expected=False)
    audit.create_stream(topic, start_from="latest")
    audit.check()

    db.call("pause_stream", "audit")
    topic.grow_to(2)
    audit.produce(topic, 10, partition=1)
    db.call("resume_stream", "audit")
    audit.check()


def test_time_starts_each_partition_at_its_first_record_since_then(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    times = [MAY_FIRST_MS - DAY_MS, MAY_FIRST_MS - 1, MAY_FIRST_MS, MAY_FIRST_MS + DAY_MS]
    topic.produce(Record(n, partition=0, timestamp=time) for n, time in enumerate(times))
    topic.send(4, partition=1, timestamp=times[0])
    audit.expected = {2, 3}
    audit.create_stream(topic, start_from="2024-05-01T02:00:00+02:00")
    audit.check()

    topic.send(5, partition=1)
    audit.expected.add(5)
    audit.check()


def test_partitions_shows_position_end_and_lag(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.block(4)
    audit.produce(topic, 10, keys=1, partition=0)
    audit.produce(topic, 3, keys=None, partition=1)
    audit.create_stream(topic, batch_size=1)

    def partitions():
        return db.rows(
            "SELECT stream, topic, partition, next_offset, end_offset, lag"
            " FROM kafkastream.partitions ORDER BY partition"
        )

    stuck = [("audit", topic.name, 0, 4, 10, 6), ("audit", topic.name, 1, 3, 3, 0)]
    wait_until(lambda: partitions() == stuck, f"partitions to be {stuck}")
    db.wait_for_status("audit", state="running", lag=6, processed=7)

    audit.unblock()
    audit.check()
    assert partitions()[0] == ("audit", topic.name, 0, 10, 10, 0)


def test_topics_lists_first_and_end_offsets(db, make_topic):
    topic = make_topic(partitions=2)
    topic.produce(Record(n, partition=0) for n in range(9))
    topic.delete_records_before(4)
    listed = db.rows("SELECT * FROM kafkastream.topics('kafka') WHERE topic = %s", topic.name)
    assert sorted(listed) == [(topic.name, 0, 4, 9), (topic.name, 1, 0, 0)]


def test_topics_can_be_cancelled_while_the_broker_is_frozen(db, broker):
    broker.freeze()
    db.execute("SET statement_timeout = '200 ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.rows("SELECT * FROM kafkastream.topics('kafka')")
