"""peek shows a topic's partitions together, merged by time."""

import pytest

from harness.topic import Record

EPOCH_MS = 1_700_000_000_000


def peek(db, topic, arguments=""):
    """In the order in which peek returns them."""
    query = f"SELECT value_text FROM kafkastream.peek('kafka', %s{arguments})"
    return [int(value) for value in db.column(query, topic.name)]


@pytest.mark.every_librdkafka
def test_partitions_are_merged_by_time_from_every_kind_of_start(db, make_topic):
    topic = make_topic(partitions=4)
    topic.produce(Record(n, partition=n % 3, timestamp=EPOCH_MS + n * 1000) for n in range(300))

    assert peek(db, topic) == list(range(10))
    assert peek(db, topic, ", 'latest'") == list(range(290, 300))
    assert peek(db, topic, ", '2023-11-14 22:15:00Z', 5") == list(range(100, 105))
    assert peek(db, topic, ", from_offset => 50, max_records => 4") == list(range(150, 154))
    assert peek(db, topic, ", 'latest', 2147483647") == list(range(300))


def test_partitions_take_turns_among_records_of_one_time(db, make_topic):
    topic = make_topic(partitions=3)
    topic.produce(Record(n, partition=n % 3, timestamp=EPOCH_MS) for n in range(60))

    assert peek(db, topic, ", max_records => 6") == list(range(6))
    assert peek(db, topic, ", 'latest', 6") == list(range(54, 60))


def test_partition_stays_in_offset_order_when_its_time_goes_backward(db, make_topic):
    topic = make_topic(partitions=2)
    sent = [(0, 10), (0, 30), (0, 5), (0, 50), (1, 20), (1, 40)]
    topic.produce(Record(time, partition=p, timestamp=EPOCH_MS + time) for p, time in sent)

    assert peek(db, topic) == [10, 20, 30, 5, 40, 50]


def test_latest_reaches_back_past_offsets_that_hold_no_record(db, broker, topic):
    topic.produce(range(100))
    producer = broker.transactional_producer()
    producer.begin_transaction()
    topic.produce([-1] * 60, producer)
    producer.abort_transaction()

    assert peek(db, topic, ", 'latest', 3") == [97, 98, 99]


def test_merge_that_outgrows_work_mem_is_whole(db, make_topic):
    topic = make_topic(partitions=3)
    topic.produce(Record(n, "k" * 2000, n % 3, timestamp=EPOCH_MS + n) for n in range(900))
    db.execute("SET work_mem = '64kB'")

    assert peek(db, topic, ", max_records => 200") == list(range(200))
    assert peek(db, topic, ", 'latest', 200") == list(range(700, 900))


@pytest.mark.every_librdkafka
def test_latest_shows_what_precedes_an_open_transaction(db, broker, topic):
    topic.produce(range(10))
    producer = broker.transactional_producer()
    producer.begin_transaction()
    topic.produce([-1] * 20, producer)

    assert peek(db, topic, ", 'latest', 3") == [7, 8, 9]
    assert peek(db, topic, ", from_offset => 15") == []
    producer.abort_transaction()
