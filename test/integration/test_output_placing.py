"""produce() with `kafka_timestamp` and `kafka_partition`."""

import pytest

from harness.group import Group
from harness.wait import wait_until
from output import Output, wait_for_publisher

PLACE = """
CREATE FUNCTION place(n int) RETURNS void LANGUAGE sql AS $$
    SELECT kafkastream.produce('kafka', '{topic}', n::text, 'same key', kafka_partition => n,
                               kafka_timestamp => to_timestamp(1700000000 + n)) $$
"""


@pytest.fixture
def out(make_topic):
    return make_topic(partitions=3, config={"retention.ms": "-1"})


def placed(topic):
    """The value, the partition and the timestamp of each record."""
    return sorted((int(m.value()), m.partition(), m.timestamp()[1]) for m in topic.read())


def expected(*numbers):
    return [(n, n, 1000 * (1_700_000_000 + n)) for n in sorted(numbers)]


def test_records_of_one_outbox_row_each_get_their_partition_and_time(db, topic, out):
    db.execute(PLACE.format(topic=out))
    topic.produce([0, 1, 2] * 200)
    db.create_stream("s", topic, processor="place")
    db.catch_up("s")
    assert placed(out) == expected(*[0, 1, 2] * 200)


@pytest.mark.every_librdkafka
@pytest.mark.parametrize("topic_is_known", [False, True])
def test_records_for_missing_partitions_are_set_aside_until_those_exist(
    db, out, make_topic, topic_is_known
):
    db.execute(PLACE.format(topic=out))
    output = Output(db, make_topic())
    earlier = [0] if topic_is_known else []
    db.execute("SELECT place(n) FROM unnest(%s::int[]) n", earlier)
    output.publish(5)

    with db.transaction():
        db.execute("SELECT place(n) FROM unnest(ARRAY[1, 3, 2, 4]) n")
        db.execute("SELECT place(n) FROM generate_series(100, 199) n")
        output.produce(50)
    wait_for_publisher(db, undelivered=102, backlog=0)
    output.check()
    assert placed(out) == expected(*earlier, 1, 2)
    refused = "SELECT error FROM kafkastream.outbox WHERE partition = 3"
    assert db.value(refused) == f'topic "{out}" has no partition 3'

    out.grow_to(5)
    assert db.call("retry_undelivered", "kafka") == 102
    wait_for_publisher(db, undelivered=100, backlog=0)
    assert placed(out) == expected(*earlier, 1, 2, 3, 4)


def test_a_time_that_the_topic_refuses_is_set_aside(db, make_topic):
    output = Output(db, make_topic(config={"message.timestamp.after.max.ms": "60000"}))
    with db.transaction():
        output.produce(10)
        db.call("produce", "kafka", str(output.topic), "early", kafka_timestamp="2999-01-01Z")
        output.produce(10)
    output.check()
    wait_until(lambda: db.column("SELECT value_text FROM kafkastream.outbox") == ["early"])


def test_in_a_group_a_missing_partition_fails_only_its_input_record(postgres, topic, out):
    group = Group(topic, PLACE.format(topic=out), processor="place", on_error="dead_letter")
    topic.produce([2, 3, 0, 1])
    db = group.add(postgres)
    group.settle()
    assert placed(out) == expected(0, 1, 2)
    assert "has no partition 3" in db.value("SELECT error FROM kafkastream.dead_letters")

    out.grow_to(4)
    assert db.call("retry_dead_letters", "s") == 1
    wait_until(lambda: placed(out) == expected(0, 1, 2, 3), "the record for the new partition")
