"""What a stream's start, control calls, output and owner come to in a group."""

import psycopg
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from bank import COUNTS
from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until


def committed(group):
    request = [ConsumerGroupTopicPartitions(group.id)]
    answer = group.topic.broker.admin.list_consumer_group_offsets(request)[group.id].result()
    return [each.offset for each in sorted(answer.topic_partitions, key=lambda p: p.partition)]


def test_a_group_starts_where_it_is_told_and_steps_over_transaction_markers(
    postgres, broker, make_topic
):
    topic = make_topic(partitions=2)
    topic.produce(Record(100, f"k{n}", n) for n in range(2))
    group = Group(topic, COUNTS, processor="count_up", state_tables=["counts"], start_from="latest")
    first = group.add(postgres)
    group.settle()
    group.drop(first)

    producer = broker.transactional_producer()
    for value, end in ((1, producer.commit_transaction), (10, producer.abort_transaction)):
        producer.begin_transaction()
        topic.produce([Record(value, f"k{n}", n) for n in range(2)], producer)
        end()
    second = group.add(postgres)
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(1,), (1,)]
    assert second.status("s").lag == 0
    assert committed(group) == topic.end_offsets()


def test_a_group_goes_on_from_its_changelog_when_its_offsets_have_expired(
    postgres, broker, make_topic
):
    group = Group(make_topic(), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    group.drop(first)

    def forgotten():
        return not broker.admin.delete_consumer_groups([group.id])[group.id].exception()

    wait_until(forgotten, "the group to be empty")
    group.topic.send(2, "k")
    group.add(postgres)
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(3,)]


def test_a_seek_goes_past_what_retention_has_deleted(postgres, make_topic):
    group = Group(make_topic(), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.send(1, "k")
    db = group.add(postgres)
    group.settle()
    db.call("pause_stream", "s")
    group.topic.produce(Record(value, "k") for value in (10, 100))
    group.topic.delete_records_before(2)
    db.call("resume_stream", "s")
    assert "deleted by retention" in db.wait_for_status("s", state="failed").last_error

    for arguments in (["earliest"], [group.topic.name, 0, 0]):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="only seek forward"):
            db.call("seek_stream", "s", *arguments)
    db.call("seek_stream", "s", group.topic.name, 0, 2)
    group.settle()
    assert (db.value("SELECT total FROM counts"), db.status("s").skipped) == (101, 1)
    assert committed(group) == [3]


def test_a_record_that_stops_the_stream_can_be_skipped(postgres, make_topic):
    group = Group(make_topic(), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.produce(Record(value, "k") for value in (1, "bad", 2))
    db = group.add(postgres)
    db.wait_for_status("s", state="failed")
    assert db.value("SELECT total FROM counts") == 1
    db.call("skip_record", "s")
    group.settle()
    group.add(postgres)
    group.drop(db)
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(3,)]
    assert group.rows("SELECT value_text FROM kafkastream.dead_letters") == [("bad",)]


def test_output_that_kafka_refuses_waits_until_it_is_taken(postgres, make_topic):
    group = Group(make_topic(), forward_to="group-late-topic")
    group.topic.produce(range(5))
    db = group.add(postgres)
    status = db.wait_for_status("s", state="retrying", processed=5)
    assert 'refused a record for topic "group-late-topic"' in status.last_error
    assert db.column("SELECT value_text FROM kafkastream.outbox ORDER BY id, position") == list(
        "01234"
    )
    assert db.rows("SELECT stream, backlog FROM kafkastream.publishers") == [("s", 5)]

    output = make_topic("group-late-topic")
    group.settle()
    assert [message.value() for message in output.read()] == [b"0", b"1", b"2", b"3", b"4"]
    assert db.rows("SELECT backlog, published FROM kafkastream.publishers") == [(0, 5)]


def test_nothing_is_published_before_a_synchronous_standby_has_it(make_postgres, make_topic):
    output = make_topic()
    group = Group(make_topic(), forward_to=output.name)
    db = group.add(make_postgres())
    group.settle()
    db.server.configure({"synchronous_standby_names": "*"})
    db.server.reload()
    wait_until(lambda: db.value("SHOW synchronous_standby_names") == "*")
    db.terminate(db.pids("consumer")[0])
    group.topic.send(1)
    db.wait_for_status("s", lambda status: "synchronous standby" in (status.current_error or ""))
    assert db.count("pg_stat_activity WHERE wait_event = 'SyncRep'") == 0
    assert output.end_offsets() == [0]

    make_postgres(primary=db.server)
    group.settle()
    assert len(output.read()) == 1


def test_a_restored_dump_joins_with_the_state_that_kafka_has(postgres, make_topic):
    group = Group(make_topic(), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    dump = postgres.directory / "group.sql"
    dump.write_text(postgres.client("pg_dump", dbname=first.dbname))
    group.topic.send(2, "k")
    group.settle()
    group.drop(first)

    copy = postgres.create_database(extension=False)
    postgres.client("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, dbname=copy.dbname)
    assert (copy.status("s").state, copy.value("SELECT total FROM counts")) == ("paused", 1)
    copy.call("resume_stream", "s")
    group.settle([copy])
    assert copy.value("SELECT total FROM counts") == 3


def test_a_stream_waits_while_too_much_is_unpublished(make_postgres, make_topic):
    group = Group(make_topic(), forward_to="group-slow-topic", workers=1, batch_size=10)
    group.topic.produce("x" * 10_000 for _ in range(1000))
    db = group.add(make_postgres({"kafkastream.outbox_limit": "1MB"}))
    assert db.wait_for_status("s", limited_by="outbox").processed < 200

    output = make_topic("group-slow-topic")
    group.settle()
    assert len(output.read()) == 1000


def test_output_goes_only_to_the_streams_own_cluster(postgres, broker, make_topic):
    schema = """CREATE FUNCTION send(n int) RETURNS void LANGUAGE sql
                AS $$ SELECT kafkastream.produce('other', 'out', n::text) $$"""
    group = Group(make_topic(), schema, processor="send", on_error="dead_letter")
    group.topic.send(1)
    db = group.add(postgres)
    db.create_server(broker.bootstrap, "other")
    status = db.wait_for_status("s", state="retrying", error_offset=0)
    assert 'can produce only to server "kafka"' in status.last_error
    assert (status.dead_letters, db.count("kafkastream.outbox")) == (0, 0)


def test_an_ordinary_role_can_own_a_stream_and_hand_it_on(postgres, make_topic):
    schema = """
        CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN;
        GRANT USAGE ON SCHEMA kafkastream TO ann, bob;
        GRANT USAGE ON FOREIGN SERVER kafka TO ann, bob;
        GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON counts TO ann, bob"""
    settings = {"processor": "count_up", "state_tables": ["counts"], "dedup_by": "raw_value"}
    group = Group(make_topic(), COUNTS + schema, **settings)
    group.topic.send(1, "k")
    db = group.prepare(postgres)
    group.join(db.another("ann"))
    group.settle()

    db.alter_stream("s", owner="bob")
    db.execute("DROP OWNED BY ann; DROP ROLE ann")
    users = """SELECT DISTINCT usename FROM pg_stat_activity
               WHERE backend_type = 'kafkastream publisher' AND datname = current_database()"""
    wait_until(lambda: db.column(users) == ["bob"], "the publisher to be the new owner's")
    group.topic.produce(Record(value, "k") for value in (1, 2))
    group.settle([db.another("bob")])
    assert db.value("SELECT total FROM counts") == 3


def test_the_default_worker_slots_are_enough_for_a_stream_in_a_group(
    make_postgres, postgres, make_topic
):
    group = Group(make_topic(partitions=2), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.produce(Record(1, f"k{n}", n % 2) for n in range(20_000))
    first = group.add(make_postgres({"max_worker_processes": 8}), workers=8, batch_size=5)
    second = group.add(postgres)
    group.settle()
    group.drop(second)
    group.settle()
    assert first.count("counts") == 20_000


def test_output_is_sent_in_requests_that_its_topic_takes(postgres, make_topic):
    output = make_topic(config={"max.message.bytes": "20000"})
    group = Group(make_topic(), forward_to=output.name)
    values = [b"%200d" % n for n in range(2000)]
    group.topic.produce(Record(value, "k") for value in values)
    group.add(postgres)
    group.settle()
    assert [message.value() for message in output.read()] == values


def test_a_dead_letter_call_that_is_rolled_back_changes_nothing(postgres, make_topic):
    settings = {"state_tables": ["counts"], "on_error": "dead_letter", "max_attempts": 1}
    schema = COUNTS + "ALTER TABLE counts ADD CONSTRAINT small CHECK (total < 100)"
    group = Group(make_topic(), schema, processor="count_up", **settings)
    group.topic.produce(Record(200, f"k{n}") for n in range(2))
    db = group.add(postgres)
    group.settle()
    db.execute("ALTER TABLE counts DROP CONSTRAINT small")
    with db.transaction(rollback=True):
        assert db.call("retry_dead_letters", "s") == 2
    with db.another() as other, other.transaction():
        other.execute("LOCK kafkastream_internal.journal IN SHARE MODE")
        db.execute("""
            SET lock_timeout = '100 ms';
            DO $$ BEGIN PERFORM kafkastream.discard_dead_letters('s');
            EXCEPTION WHEN lock_not_available THEN NULL; END $$;
            RESET lock_timeout""")

    group.add(postgres)
    group.drop(db)
    group.settle()
    assert (group.rows("TABLE counts"), group.members[0].status("s").dead_letters) == ([], 2)
