"""Partitions and their state move among the databases of a group."""

import psycopg
import pytest

from bank import BLOCK, COUNTS, Bank
from harness.group import QUICK_FAILOVER, Group, frozen_server
from harness.topic import Record
from harness.wait import wait_until

WAITING_PID = """
SELECT min(pid) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()
"""


@pytest.mark.every_librdkafka
def test_state_follows_its_partition(postgres, make_topic):
    bank = Bank(make_topic)
    bank.produce(2000)
    first = bank.add(postgres)
    bank.check(postgres)

    bank.add(postgres)
    bank.produce(1000)
    bank.check(postgres)

    bank.drop(first)
    assert first.count("accounts") == 0
    bank.produce(1000)
    bank.check(postgres)


def test_only_the_partitions_that_move_are_interrupted(postgres, make_topic):
    group = Group(make_topic(partitions=2), COUNTS, processor="count_up", state_tables=["counts"])
    first = group.add(postgres)
    if first.librdkafka_version() < (2, 10, 1):
        pytest.skip("needs the cooperative assignor")
    group.topic.produce(Record(1, f"k{n}", n) for n in range(2))
    group.settle()
    second = group.add(postgres)
    kept, (moved,) = group.settle()
    consumer = first.pids("consumer")

    # One partition is in the middle of a batch while the other comes back.
    with first.another() as blocker, blocker.transaction():
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        group.topic.send(BLOCK, f"k{kept[0]}", partition=kept[0])
        wait_until(lambda: first.value(WAITING_PID), "the batch to block")
        blocked = first.value(WAITING_PID)
        group.drop(second)
        group.topic.send(1, f"k{moved}", partition=moved)
        total = "SELECT total FROM counts WHERE kafka_partition = %s"
        wait_until(lambda: first.value(total, moved) == 2, "the partition to come back")
        assert first.value(WAITING_PID) == blocked
    group.settle()

    assert first.pids("consumer") == consumer
    assert first.status("s").retries == 0
    assert first.value(total, kept[0]) == 1 + BLOCK


@pytest.mark.slow
@pytest.mark.librdkafka("2.10.1")
def test_catch_up_waits_for_the_partitions_that_a_new_server_is_about_to_get(postgres, make_topic):
    group = Group(make_topic(partitions=2), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.produce(Record(1, f"k{n}", n) for n in range(2))
    first = group.add(postgres)
    group.settle()

    # The lock keeps the first server from giving a partition up, which ends the first round.
    with first.another() as locker, locker.transaction():
        locker.execute("SELECT FROM kafkastream_internal.assignment FOR KEY SHARE")
        second = group.add(postgres)
        first.wait_for_lock_wait()
        with pytest.raises(psycopg.Error, match="timed out waiting"):
            second.catch_up("s", "2 s")
    second.catch_up("s")
    assert second.count("counts") == 1

    spare = group.add(postgres)
    spare.catch_up("s")
    assert group.partitions(spare) == []


@pytest.mark.every_librdkafka
def test_a_batch_that_hangs_does_not_hold_up_a_handover(postgres, make_topic):
    group = Group(make_topic(partitions=2), COUNTS, processor="count_up", state_tables=["counts"])
    first = group.add(postgres)
    with first.another() as blocker, blocker.transaction():
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        group.topic.produce(Record(BLOCK, f"k{n}", n) for n in range(2))
        first.wait_for_status("s", busy_workers=2)
        second = group.add(postgres)
        wait_until(lambda: second.count("counts") == 1, "the other server to take one over")
    group.settle()
    assert group.rows("SELECT key, total FROM counts") == [("k0", BLOCK), ("k1", BLOCK)]


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_a_member_that_loses_its_session_in_a_handover_exits_and_comes_back(
    make_postgres, make_topic
):
    """Such a member has rebalances to answer as it leaves. Each stream is one try at that race."""
    topic = make_topic(partitions=4)
    schema = "CREATE FUNCTION ignore(value text) RETURNS void LANGUAGE sql AS ''"
    settings = {"options": QUICK_FAILOVER, "processor": "ignore", "workers": 1}
    groups = [Group(topic, schema, name=f"s{n}", **settings) for n in range(6)]
    first, second = (
        groups[0].prepare(make_postgres({"max_worker_processes": 60})) for _ in range(2)
    )
    for group in groups:
        group.join(first)
    for group in groups:
        group.wait_until_spread()
    members = set(first.pids("publisher"))
    blocked = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    with first.another() as locker, locker.transaction():
        locker.execute("SELECT FROM kafkastream_internal.assignment FOR KEY SHARE")
        for group in groups:
            group.join(second)
        wait_until(lambda: members <= set(first.column(blocked)), "the handovers to begin")
        with frozen_server(first.server):
            for group in groups:
                group.wait_until_spread([second])
        for pid in members:
            first.execute("SELECT pg_cancel_backend(%s)", pid)
        wait_until(lambda: members.isdisjoint(first.pids("publisher")), "the members to exit")
    for group in groups:
        group.wait_until_spread()


@pytest.mark.every_librdkafka
def test_rows_that_stay_are_not_restored(postgres, make_topic):
    group = Group(make_topic(partitions=1), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    version = first.value("SELECT xmin::text FROM counts")

    # Control calls cost no rebalance, and a rebalance costs nothing for what comes back.
    member = first.pids("publisher")
    first.alter_stream("s", workers=2)
    first.call("pause_stream", "s")
    assert first.count("counts") == 1
    first.call("resume_stream", "s")
    group.settle()
    assert first.pids("publisher") == member
    second = group.add(postgres)
    if group.settle() == [[0], []]:
        assert (second.status("s").lag, second.count("counts")) == (0, 0)
        group.drop(second)
        group.settle()
        assert first.value("SELECT xmin::text FROM counts") == version
    assert group.rows("SELECT key, total FROM counts") == [("k", 1)]


def test_a_paused_server_keeps_its_partitions_and_still_hands_them_over(postgres, make_topic):
    group = Group(make_topic(partitions=2), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.produce(Record(1, f"k{n}", n) for n in range(2))
    first = group.add(postgres)
    group.settle()
    first.call("pause_stream", "s")
    second = group.add(postgres)
    wait_until(lambda: (first.count("counts"), second.count("counts")) == (1, 1), "the handover")

    group.topic.produce(Record(1, f"k{n}", n) for n in range(2))
    wait_until(lambda: second.value("SELECT total FROM counts") == 2, "the other to go on")
    with pytest.raises(psycopg.Error, match="1 offsets are left in the whole group"):
        second.catch_up("s", "2 s")
    first.call("resume_stream", "s")
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(2,), (2,)]


def test_a_clean_stop_publishes_all_that_was_done(make_postgres, postgres, make_topic):
    schema = """
        CREATE TABLE seen (n int);
        CREATE FUNCTION see(n int) RETURNS void LANGUAGE sql
            AS 'INSERT INTO seen SELECT n FROM pg_sleep(0.002)'
    """
    group = Group(make_topic(partitions=2), schema, processor="see", batch_size=1)
    group.topic.produce(Record(n, partition=n % 2) for n in range(2000))
    first = group.add(make_postgres())
    first.wait_for_status("s", lambda status: status.processed > 100)
    first.server.configure({"kafkastream.enabled": "off"})
    first.server.restart()
    assert first.count("seen") < 2000

    # Writes to a table that does not move show any record that runs again.
    group.settle([group.add(postgres)])
    assert group.rows("SELECT n FROM seen") == [(n,) for n in range(2000)]


def test_a_restore_shows_its_progress(postgres, make_topic):
    group = Group(make_topic(), COUNTS, processor="count_up", state_tables=["counts"])
    group.topic.produce(Record(1, f"k{n}") for n in range(3000))
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])

    second = group.prepare(postgres)
    second.execute("""
        CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql
            AS 'SELECT true FROM pg_advisory_xact_lock_shared(1)';
        ALTER TABLE counts ADD CHECK (gate())""")
    with second.another() as blocker, blocker.transaction():
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        group.join(second)
        wait_until(lambda: second.value(WAITING_PID), "the restore to reach the table")
        status = second.status("s")
        assert (status.state, status.restoring_partitions) == ("restoring", 1)
        assert status.restore_progress == 0.5
        assert 'state="restoring"} 1' in second.call("metrics")
        assert second.count("counts") == 0
    group.settle()
    assert second.count("counts") == 3000
    assert second.status("s").restore_progress is None


def test_a_held_key_stays_held_and_can_be_retried_where_it_goes(postgres, make_topic):
    group = Group(
        make_topic(partitions=2),
        COUNTS + "ALTER TABLE counts ADD CONSTRAINT small CHECK (total < 100)",
        processor="count_up",
        state_tables=["counts"],
        on_error="hold_key",
        max_attempts=1,
    )
    headers = [("h", b"\xff")]
    group.topic.produce(Record(v, f"k{n}", n, headers) for v in (1, 200, 3) for n in range(2))
    first = group.add(postgres)
    group.settle()
    letters = (
        "SELECT partition, value_text, headers::text, held, failed_at FROM kafkastream.dead_letters"
    )
    before = group.rows(letters)
    assert len(before) == 4

    second = group.add(postgres)
    group.settle()
    assert group.rows(letters) == before
    group.topic.produce(Record(4, f"k{n}", n) for n in range(2))
    group.settle()
    assert second.column("SELECT value_text FROM kafkastream.dead_letters ORDER BY id") == [
        "200",
        "3",
        "4",
    ]

    assert second.call("retry_dead_letters", "s") == 0
    for db in group.members:
        db.execute("ALTER TABLE counts DROP CONSTRAINT small")
    assert second.call("retry_dead_letters", "s") == 3
    assert first.call("discard_dead_letters", "s") == 3
    group.settle()
    group.drop(second)
    group.topic.produce(Record(5, f"k{n}", n) for n in range(2))
    group.settle()
    assert group.rows(letters) == []
    assert group.rows("SELECT total FROM counts") == [(6,), (213,)]


def test_put_if_absent_and_forget_move_with_their_partition(postgres, make_topic):
    schema = """
        CREATE TABLE answers (
            at bigint, answer boolean, kafka_partition int, PRIMARY KEY (kafka_partition, at));
        CREATE FUNCTION ask(call text, kafka_key text, kafka_offset bigint) RETURNS void
        LANGUAGE sql AS $$
            INSERT INTO answers VALUES (kafka_offset, CASE call
                WHEN 'put' THEN kafkastream.put_if_absent('ids', kafka_key, '1 day')
                WHEN 'brief' THEN kafkastream.put_if_absent('ids', kafka_key, '1 ms')
                ELSE kafkastream.forget('ids', kafka_key) END) $$
    """
    group = Group(make_topic(partitions=2), schema, processor="ask", state_tables=["answers"])
    calls = [("put", "kept"), ("put", "gone"), ("forget", "gone"), ("brief", "old")]
    group.topic.produce(Record(call, key, n) for call, key in calls for n in range(2))
    first = group.add(postgres)
    group.settle()
    entries = "SELECT id_text, first_seen, expires_at FROM kafkastream.dedup_state"
    before = group.rows(entries)
    with pytest.raises(psycopg.Error, match="belongs to a stream in a group"):
        first.call("put_if_absent", "ids", "outside")

    group.add(postgres)
    group.drop(first)
    group.settle()
    assert group.rows(entries) == before
    group.topic.produce(Record("put", key, n) for key in ("kept", "gone", "old") for n in range(2))
    group.settle()
    expected = [True, True, True, True, False, True, True]
    assert group.rows("SELECT kafka_partition, at, answer FROM answers") == [
        (n, at, answer) for n in range(2) for at, answer in enumerate(expected)
    ]
    wait_until(lambda: first.count("kafkastream_internal.dedup") == 0, "the purge")
