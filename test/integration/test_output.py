"""What produce and forward_to send, and when."""

import struct
import time

import psycopg
import pytest

from audit import EXACT
from harness.system import free_port
from harness.topic import Record
from harness.wait import wait_until
from output import Output, publisher, values, wait_for_activity, wait_for_publisher
from test_living_in_postgres import count_processes, within_five_seconds


def java_partition(key, partitions):
    """Kafka's default for a key: its variant of MurmurHash2, made positive."""

    def mix(number):
        return number * 0x5BD1E995 & 0xFFFFFFFF

    whole = len(key) // 4 * 4
    state = 0x9747B28C ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        state = mix(state) ^ mix(mix(word) ^ mix(word) >> 24)
    if key[whole:]:
        state = mix(state ^ int.from_bytes(key[whole:], "little"))
    state = mix(state ^ state >> 13)
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions


def contents(topic):
    return [(m.key(), m.value(), m.headers(), m.timestamp()) for m in topic.read()]


def connect_later(db, name="kafka"):
    """Points the server at nothing, and returns the call that points it back."""
    statement = f"""ALTER SERVER {name} OPTIONS (SET "bootstrap.servers" %s)"""
    before = db.value(
        "SELECT option_value FROM pg_foreign_server, pg_options_to_table(srvoptions)"
        " WHERE srvname = %s",
        name,
    )
    db.execute(statement, f"127.0.0.1:{free_port()}")
    return lambda: db.execute(statement, before)


@pytest.mark.every_librdkafka
def test_forwarding_keeps_key_value_headers_and_timestamp(db, topic, make_topic):
    headers = [("a", b"1"), ("a", b"\x00\xff"), ("empty", b""), ("null", None)]
    topic.produce(
        [
            Record(b"\x00\xff", b"\xfe\x00", headers=headers, timestamp=1_600_000_000_123),
            Record(None, b"tombstone", timestamp=1),
            Record(b"", b""),
            Record(b"no key"),
            Record(None, None),
            Record(b"x" * 900_000, b"large"),
        ]
    )
    copy = make_topic()
    db.create_stream("s", topic, forward_to=copy.name, ordering="partition")
    db.catch_up("s")
    assert contents(copy) == contents(topic)
    assert len(contents(copy)) == 6


@pytest.mark.every_librdkafka
def test_forwarding_partitions_by_key_as_java_clients_do(db, topic, make_topic):
    keys = [b"", b"\xff\x80\xfe", *(f"key-{n}".encode() * (n % 4 + 1) for n in range(200))]
    topic.produce(Record("v", key) for key in keys)
    copy = make_topic(partitions=7)
    db.create_stream("s", topic, forward_to=copy.name)
    db.catch_up("s")
    placed = {message.key(): message.partition() for message in copy.read()}
    assert placed == {key: java_partition(key, 7) for key in keys}


def test_produce_sends_key_value_and_headers_as_given(db, topic):
    header = "ARRAY[kafkastream.header('h', 'é')]"
    for arguments in (f"'é', 'k', {header}", r"'\x00ff'::bytea, '\xfe'::bytea", "NULL::text, ''"):
        db.execute(f"SELECT kafkastream.produce('kafka', %s, {arguments})", topic.name)
    wait_for_publisher(db, backlog=0, published=3, undelivered=0, last_error=None)
    assert [record[:3] for record in contents(topic)] == [
        (b"k", "é".encode(), [("h", "é".encode())]),
        (b"\xfe", b"\x00\xff", None),
        (b"", None, None),
    ]


def test_output_of_a_failed_attempt_or_a_dead_letter_is_never_sent(db, topic, make_topic):
    output = Output(db, make_topic(partitions=2))
    db.execute(f"""
        CREATE FUNCTION relay(n int, kafka_key text) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM kafkastream.produce('kafka', '{output.topic}', n::text, kafka_key);
            PERFORM 1 / (n % 100);
        END $$""")
    topic.produce(Record(n, f"key-{n % 11}") for n in output.numbers(500))
    output.expected -= set(range(0, 500, 100))
    db.create_stream("s", topic, processor="relay", on_error="dead_letter", retry_delay="1 ms")
    db.catch_up("s")
    assert output.verdict() == EXACT


def test_rollbacks_and_undone_savepoints_send_nothing(db, topic):
    output = Output(db, topic)
    with db.transaction(rollback=True):
        output.produce(10, expected=False)
    with db.transaction():
        with db.transaction(rollback=True):
            output.produce(10, expected=False)
        output.produce(10)
        with db.transaction():
            output.produce(10)
        with db.transaction(rollback=True):
            output.produce(10, expected=False)
    output.check()
    assert len(topic.read("read_uncommitted")) == 20


@pytest.mark.parametrize("in_savepoint", [False, True])
def test_row_that_commits_after_many_later_ones_is_still_sent(db, topic, in_savepoint):
    output = Output(db, topic)
    output.publish(1)
    with db.another() as slow, slow.transaction():
        if in_savepoint:
            slow.execute("SAVEPOINT inside")
        slow.call("produce", "kafka", topic.name, "-1", "late")
        for _ in range(4):
            output.publish(5)
    output.expected.add(-1)
    output.check()


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_prepared_transaction_is_sent_only_once_it_commits(db, topic, ending):
    output = Output(db, topic)
    db.execute("BEGIN")
    numbers = output.produce(10, expected=False)
    db.execute("PREPARE TRANSACTION 'output'")
    # The publisher's own row is in that transaction too. So each second one starts, finds nothing
    # and leaves, too briefly to be seen. What stays is the count of its aborted transactions.
    aborts = "SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()"
    before = db.value(aborts)
    wait_until(lambda: db.value(aborts) >= before + 2, "two publishers to have looked")
    assert values(topic) == []

    db.execute(f"{ending} PREPARED 'output'")
    if ending == "COMMIT":
        output.expected.update(numbers)
        output.check()
    output.publish(5)


def test_transaction_prepared_before_a_restart_is_sent_when_it_commits(
    make_postgres, broker, topic
):
    db = make_postgres({"max_prepared_transactions": 1}).create_database(broker=broker)
    output = Output(db, topic)
    output.publish(5)
    db.execute("BEGIN")
    output.produce(10)
    db.execute("PREPARE TRANSACTION 'output'")
    db.server.restart("immediate")
    wait_for_activity(db, "state = 'idle'")
    db.execute("COMMIT PREPARED 'output'")
    output.check()


def test_catch_up_waits_for_the_output_and_says_why(db, broker, topic, make_topic):
    output = Output(db, make_topic())
    topic.produce(Record(n, "k") for n in output.numbers(50))
    db.create_server(broker.bootstrap, "far")
    connect = connect_later(db, "far")
    db.create_stream("s", topic, forward_to=output.topic.name, forward_server="far")
    db.wait_for_status("s", processed=50)
    wait_for_publisher(db, "far", state="retrying")
    with pytest.raises(psycopg.Error, match='server "far"'):
        db.catch_up("s", "3 s")

    connect()
    db.catch_up("s")
    assert publisher(db, "far").backlog == 0
    assert output.verdict() == EXACT


def test_catch_up_does_not_wait_for_another_roles_publisher(db, topic, make_topic):
    role = f"{db.dbname}_other"
    db.execute(f"""
        CREATE ROLE {role} LOGIN;
        GRANT USAGE ON SCHEMA kafkastream TO {role};
        GRANT USAGE ON FOREIGN SERVER kafka TO {role};
        CREATE USER MAPPING FOR {role} SERVER kafka OPTIONS ("sasl.username" 'other');
        CREATE TABLE t (n int)""")
    db.create_stream("s", topic, target="t")
    other = db.another(role)
    other.call("produce", "kafka", topic.name, '{"n": 1}')
    wait_until(lambda: values(topic), "the other role's first record")

    # Its publisher cannot stamp a batch while this lock is held.
    with db.another() as locker, locker.transaction():
        locker.execute("SELECT FROM kafkastream_internal.stamp FOR UPDATE")
        other.call("produce", "kafka", topic.name, '{"n": 2}')
        db.call("produce", "kafka", make_topic().name, "3")
        db.catch_up("s")
        assert db.column("TABLE t") == [1]


def test_socket_timeout_may_exceed_the_default_transaction_timeout(db, topic):
    db.execute("""ALTER SERVER kafka OPTIONS ("socket.timeout.ms" '120000')""")
    Output(db, topic).publish(3)


def test_backlog_is_bounded_and_visible_while_kafka_is_away_and_then_drains(
    make_postgres, broker, topic, make_topic
):
    db = make_postgres({"kafkastream.outbox_limit": "100kB"}).create_database(broker=broker)
    output = Output(db, make_topic(partitions=2))
    topic.produce(Record(f"{n:1000}", f"key-{n % 13}") for n in output.numbers(3000))
    db.create_server(broker.bootstrap, "far")
    connect = connect_later(db, "far")

    # A starting publisher measures the outbox, and misses what commits meanwhile. So we start it
    # before the stream. It reports an activity only after that measurement.
    db.call("produce", "far", output.topic.name, "-2", "first")
    output.expected.add(-2)
    wait_for_activity(db, "query <> ''")
    db.create_stream(
        "s", topic, forward_to=output.topic.name, forward_server="far", workers=2, batch_size=20
    )
    db.wait_for_status("s", limited_by="outbox", busy_workers=0)
    row = wait_for_publisher(db, "far", state="retrying")
    assert 'server "far"' in row.last_error
    assert 90 <= row.backlog <= 100 + 2 * 2 * 20
    assert row.backlog == db.count("kafkastream.outbox") == db.status("s").processed + 1

    db.call("produce", "far", output.topic.name, "-1", "never waits")
    output.expected.add(-1)
    connect()
    db.catch_up("s")
    assert output.verdict() == EXACT


@pytest.mark.slow
def test_forward_server_sends_to_another_cluster_across_its_outage(db, topic, make_broker):
    far = make_broker()
    db.create_server(far.bootstrap, "far")
    output = Output(db, far.create_topic(topic.name))
    db.create_stream("s", topic, forward_to=topic.name, forward_server="far")
    topic.produce(Record(n, f"key-{n % 5}") for n in output.numbers(100))
    db.catch_up("s")

    far.stop()
    topic.produce(Record(n, f"key-{n % 5}") for n in output.numbers(100))
    wait_for_publisher(db, "far", state="retrying", backlog=100)
    far.start()
    db.catch_up("s")
    assert output.verdict() == EXACT
    assert topic.end_offsets() == [200]


def test_output_of_a_stream_that_is_behind_shares_transactions_and_is_all_sent(
    make_postgres, broker, topic, make_topic
):
    db = make_postgres({"kafkastream.buffer_size": "1MB"}).create_database(broker=broker)
    copy = make_topic()
    db.execute(f"""
        CREATE FUNCTION pass(n int) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            IF n IN (200, 1200) THEN PERFORM pg_advisory_xact_lock(n); END IF;
            PERFORM pg_sleep(0.002), kafkastream.produce('kafka', '{copy}', n::text);
        END $$;
        SELECT pg_advisory_lock(200), pg_advisory_lock(1200)""")
    topic.produce(range(50_000))
    db.create_stream("s", topic, processor="pass", ordering="partition", batch_size=1)
    db.wait_for_status("s", processed=200)
    wait_for_publisher(db, published=200, backlog=0)
    assert len(values(copy)) == 200

    before, started = copy.end_offsets()[0], time.monotonic()
    db.execute("SELECT pg_advisory_unlock(200)")
    wait_for_publisher(db, published=1200, backlog=0)
    half_seconds = 2 * (time.monotonic() - started)
    assert values(copy) == [b"%d" % n for n in range(1200)]
    # Each transaction's marker takes an offset.
    assert copy.end_offsets()[0] - before - 1000 <= half_seconds + 2


@pytest.mark.slow
def test_idle_publisher_leaves_and_returns_for_the_next_record(db, topic):
    output = Output(db, topic)
    output.publish(5)
    wait_until(lambda: not db.pids("publisher"), "the publisher to leave")
    assert publisher(db).state == "idle"
    output.publish(5)


@pytest.mark.slow
def test_transaction_larger_than_a_batch_arrives_whole_and_in_order(db, make_topic):
    Output(db, make_topic(partitions=2)).publish(200_000)


@pytest.fixture(params=["starting", "sending"])
def stall_publisher(request, broker, topic):
    def stall(db):
        output = Output(db, topic)
        if request.param == "sending":
            output.publish(5)
        broker.freeze()
        output.produce(5)
        wait_for_activity(db, "query ~ '^(asking|sending)'")
        return output

    return stall


@pytest.mark.every_librdkafka
def test_fast_shutdown_does_not_wait_for_a_frozen_broker(private_db, broker, stall_publisher):
    output = stall_publisher(private_db)
    with within_five_seconds():
        private_db.server.stop("fast")
    assert private_db.server.process.returncode == 0
    assert not private_db.server.crashed()

    broker.thaw()
    private_db.server.start()
    output.check()


@pytest.mark.parametrize("what", ["database", "extension"])
def test_drop_does_not_wait_for_a_frozen_broker(db, stall_publisher, what):
    stall_publisher(db)
    admin = db.server.connect()
    with within_five_seconds():
        if what == "extension":
            db.execute("DROP EXTENSION kafkastream CASCADE")
        else:
            db.close()
            admin.execute(f"DROP DATABASE {db.dbname}")
        wait_until(lambda: count_processes(admin, db.dbname) == 0, "the publisher to leave")
