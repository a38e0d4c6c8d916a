"""In a group, refused output is set aside on request, and then moves with its partition."""

import psycopg
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from harness.group import QUICK_FAILOVER, Group
from harness.topic import Record
from harness.wait import wait_until
from test_group_keep import switch, versions

# The input is the size of the output.
SIZED = """
CREATE FUNCTION emit(size int, kafka_key text) RETURNS void LANGUAGE sql AS $$
    SELECT kafkastream.produce('kafka', '{topic}', repeat('x', size), kafka_key) $$
"""
REFUSED = "SELECT key_text, length(value) FROM kafkastream.outbox WHERE error IS NOT NULL"


def emitting(topic, output):
    return Group(topic, SIZED.format(topic=output), options=QUICK_FAILOVER, processor="emit")


def skip(db, **status):
    db.wait_for_status("s", lambda s: "skip_record" in (s.current_error or ""), **status)
    db.call("skip_record", "s")


def keys(topic):
    return sorted(message.key().decode() for message in topic.read())


@pytest.mark.parametrize("size", [5000, pytest.param(20_000_000, marks=pytest.mark.slow)])
def test_a_record_that_is_set_aside_moves_with_its_partition(postgres, make_topic, size):
    output = make_topic(config={"max.message.bytes": 2000})
    group = emitting(make_topic(partitions=2), output)
    small = [f"small {n:02}" for n in range(40)]
    records = [Record(100, key, n % 2) for n, key in enumerate(small)]
    records[20:20] = [Record(size + n, f"large {n}", n) for n in range(2)]
    group.topic.produce(records)
    first = group.add(postgres)
    skip(first, processed=42)
    group.settle()
    assert "Kafka has refused some of the output" in first.notices[-1]
    large = [("large 0", size), ("large 1", size + 1)]
    assert group.rows(REFUSED) == large
    assert "too large" in first.value("SELECT min(error) FROM kafkastream.outbox")
    counters = "SELECT backlog, undelivered, published FROM kafkastream.publishers"
    assert first.rows(counters) == [(0, 2, 40)]

    second = group.add(postgres)
    for db, (partition,) in zip(group.members, group.settle(), strict=True):
        assert db.rows(REFUSED) == [large[partition]]

    # Kafka refuses it again, and nobody has to step in.
    (moved,) = second.rows(REFUSED)
    assert second.call("retry_undelivered", "kafka") == 1
    group.settle()
    assert group.rows(REFUSED) == large

    assert first.call("discard_undelivered", "kafka") == 1
    group.settle()
    group.drop(first)
    group.settle()
    assert group.rows(REFUSED) == [moved]
    assert keys(output) == small


@pytest.mark.slow
def test_the_messages_lead_to_the_server_the_record_and_the_setting(broker, postgres, make_topic):
    output = make_topic(config={"max.message.bytes": 2000})
    group = emitting(make_topic(partitions=2), output)
    stuck, other = group.add(postgres), group.add(postgres)
    (partition,), _ = group.settle()
    group.topic.produce([Record(100, "small", partition), Record(5000, "large", partition)])
    error = stuck.wait_for_status("s", lambda s: "refused" in (s.current_error or "")).current_error
    assert "with 5005 bytes" in error and "Raise the topic's max.message.bytes" in error
    sized = "SELECT key_text FROM kafkastream.outbox WHERE length(key) + length(value) = 5005"
    assert stuck.column(sized) == ["large"]

    with pytest.raises(psycopg.Error, match="on every server of the group"):
        other.catch_up("s", "1 s")
    with pytest.raises(psycopg.Error, match="on the server that is in that state"):
        other.call("skip_record", "s")

    raised = ConfigEntry("max.message.bytes", "10000", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, output.name, incremental_configs=[raised])
    broker.admin.incremental_alter_configs([resource])[resource].result()
    group.settle()
    assert keys(output) == ["large", "small"]
    assert not [notice for notice in stuck.notices if notice.startswith("WARNING")]


@pytest.mark.slow
def test_a_refused_changelog_record_cannot_be_skipped_under_any_prefix(postgres, make_topic):
    topic = make_topic()
    setup = """
    CREATE TABLE kept (size int PRIMARY KEY, filler text, kafka_partition int);
    CREATE FUNCTION keep(size int) RETURNS void LANGUAGE sql AS $$
        INSERT INTO kept VALUES (size, repeat('x', size)) $$
    """
    options = {"internal.topic.prefix": "team.", "compression.type": "none"}
    group = Group(topic, setup, options=options, processor="keep", state_tables=["kept"])
    config = {"cleanup.policy": "compact", "max.message.bytes": 2000}
    make_topic(f"team.kafkastream-{group.id}-{topic}-changelog", config=config)
    topic.send(5000)
    db = group.add(postgres)
    error = db.wait_for_status("s", lambda s: "refused" in (s.current_error or "")).current_error
    assert "-changelog" in error and "skip_record" not in error
    with pytest.raises(psycopg.Error, match="is not stuck on a record"):
        db.call("skip_record", "s")


@pytest.mark.slow
def test_output_for_a_missing_topic_is_set_aside_and_sent_once_by_the_next_server(
    postgres, make_topic
):
    group = emitting(make_topic(), "group-absent-topic")
    group.topic.produce(Record(1, key) for key in "abc")
    first = group.add(postgres)
    skip(first, processed=3)
    group.settle()

    # The operator's word does not cover later output.
    group.topic.send(1, "d")
    first.wait_for_status("s", state="retrying", processed=4)
    output = make_topic("group-absent-topic")
    group.settle()
    assert keys(output) == ["d"]

    group.drop(first)
    second = group.add(postgres)
    group.settle()
    with second.transaction(rollback=True):
        assert second.call("retry_undelivered", "kafka") == 3
    assert second.call("retry_undelivered", "kafka") == 3
    group.settle()
    assert [message.key() for message in output.read()] == [b"d", b"a", b"b", b"c"]

    group.drop(second)
    group.add(postgres)
    group.settle()
    assert group.rows(REFUSED) == []


@pytest.mark.slow
def test_a_record_is_set_aside_once_if_its_server_dies_before_kafka_hears(
    postgres, make_postgres, make_topic
):
    output = make_topic(config={"max.message.bytes": 2000})
    group = emitting(make_topic(), output)
    group.topic.produce([Record(1, "before"), Record(5000, "large"), Record(1, "after")])
    first = group.add(make_postgres())
    first.wait_for_status("s", state="retrying", processed=3)

    # The member stores the record, and then waits before it sends the journal.
    waiting = "pg_locks WHERE NOT granted AND relation = 'kafkastream_internal.set_aside'::regclass"
    storing, sending = first.another(), first.another()
    with storing.transaction():
        storing.execute("LOCK kafkastream_internal.set_aside IN SHARE MODE")
        skip(first)
        wait_until(lambda: first.count(waiting), "the member to store the record")
        sending.execute("BEGIN; LOCK kafkastream_internal.assignment IN SHARE MODE")
    wait_until(lambda: first.rows(REFUSED), "the record to be set aside")
    first.server.stop("immediate")

    second = group.add(postgres)
    skip(second, processed=3)
    group.settle([second])
    first.server.start()
    group.drop(second)
    group.settle()
    assert group.rows(REFUSED) == [("large", 5000)]
    assert keys(output) == ["after", "before"]


@pytest.mark.slow
def test_a_returning_server_learns_what_was_set_aside_and_taken_out(
    postgres, make_postgres, make_topic
):
    output = make_topic(config={"max.message.bytes": 2000})
    topic = make_topic()
    group = Group(topic, SIZED.format(topic=output), processor="emit", dedup_by="key_text")
    topic.send(5000, "old")
    first = group.add(make_postgres())
    skip(first, processed=1)
    group.settle()
    switch(first, "off")
    ids = versions(first, "kafkastream_internal.dedup")

    second = group.add(postgres)
    group.settle([second])
    assert second.call("discard_undelivered", "kafka") == 1
    topic.produce([Record(600_000, "new"), Record(1, "small")])
    skip(second, processed=2)
    group.settle([second])
    group.drop_and_leave(second)

    switch(first, "on")
    group.settle()
    assert ids < versions(first, "kafkastream_internal.dedup")
    assert (first.rows(REFUSED), keys(output)) == ([("new", 600_000)], ["small"])
