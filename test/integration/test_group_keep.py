"""A server of a group keeps its rows, and reads no more of the changelog than it lacks."""

import contextlib
import re

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from bank import COUNTS, Bank
from harness.group import QUICK_FAILOVER, Group
from harness.topic import Record
from harness.wait import wait_until
from losses import recreate
from relay import (
    ANY,
    COMMIT_OFFSETS_IN_TRANSACTION,
    END_TRANSACTION,
    INIT_PRODUCER_ID,
    OFFSET_FETCH,
    PRODUCE,
)

# Longer than a test waits for anything, so a test fails if a server sits either of them out.
ENDLESS = {"session.timeout.ms": 290_000, "transaction.timeout.ms": 290_000}

NOTE = "SELECT note FROM kafkastream_internal.assignment"

# Each record is SQL for the processor to run.
SCRIPTED = """
CREATE TABLE t (k int PRIMARY KEY, v text UNIQUE, kafka_partition int);
CREATE FUNCTION run(statements text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN EXECUTE statements; END $$;
"""

# Makes a restore wait while advisory lock 1 is taken.
GATE = """
CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql
    AS 'SELECT true FROM pg_advisory_xact_lock_shared(1)';
ALTER TABLE t ADD CHECK (gate()) NOT VALID"""


def counting(make_topic, partitions=1, schema=COUNTS, **settings):
    topic = make_topic(partitions=partitions)
    return Group(topic, schema, processor="count_up", state_tables=["counts"], **settings)


def scripted(make_topic, partitions=1, **settings):
    topic = make_topic(partitions=partitions)
    return Group(topic, SCRIPTED, processor="run", state_tables=["t"], **settings)


def versions(db, table):
    """Differs once any row has been deleted or written."""
    return set(db.column(f"SELECT (xmin, ctid)::text FROM {table}"))


def currency(db):
    return db.rows("SELECT partition, current FROM kafkastream.partitions ORDER BY 1")


def switch(db, value):
    """Turning streams off is a clean stop that leaves the server open to queries."""
    db.server.configure({"kafkastream.enabled": value})
    db.server.reload()
    wait_until(lambda: bool(db.pids("publisher")) == (value == "on"), f"the member to be {value}")


def run_elsewhere(group, server, records):
    """Another database runs the records, and leaves the group again."""
    other = group.add(server)
    group.topic.produce(records)
    group.settle([other])
    group.drop_and_leave(other)


def wait_at_gate(db):
    waiting = "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    wait_until(lambda: db.count(waiting), "a process to reach the gate")


def instance_ids(group):
    admin = group.topic.broker.admin
    members = admin.describe_consumer_groups([group.id])[group.id].result().members
    return {member.group_instance_id for member in members}


@pytest.mark.every_librdkafka
def test_a_restart_or_a_crash_rewrites_no_row_and_waits_out_no_session(make_postgres, make_topic):
    group = counting(make_topic, 2, options=ENDLESS, dedup_by="key_text", on_error="dead_letter")
    group.topic.produce(Record(n if n % 9 else "bad", f"k{n}", n % 2) for n in range(50))
    db = group.add(make_postgres())
    group.settle()
    tables = ["counts", "kafkastream_internal.dedup", "kafkastream_internal.dead_letter"]

    for mode in ("fast", "immediate"):
        before = [versions(db, table) for table in tables]
        db.server.restart(mode)
        group.topic.produce([Record(1, "k1", 1), Record(1, mode, 0)])
        group.settle()
        after = [versions(db, table) for table in tables]
        assert all(old and old <= new for old, new in zip(before, after, strict=True))
        assert db.count("counts") == len(before[0]) + 1
        assert currency(db) == [(0, True), (1, True)]


STEPS = {
    "send": (PRODUCE, False),
    "offsets taken": (COMMIT_OFFSETS_IN_TRANSACTION, True),
    "answer": (END_TRANSACTION, True),
}


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_a_crash_while_publishing_runs_no_record_again(relay, make_postgres, step):
    relay.broker.revive()
    output = relay.broker.create_topic()
    schema = COUNTS + "CREATE TABLE seen (n int);"
    schema += """CREATE FUNCTION see(n int, kafka_key text) RETURNS void LANGUAGE sql
                 AS 'INSERT INTO seen VALUES (n); SELECT count_up(1, kafka_key)'"""
    settings = {"processor": "see", "state_tables": ["counts"], "forward_to": output.name}
    group = Group(relay.broker.create_topic(partitions=2), schema, options=ENDLESS, **settings)
    db = group.join(group.prepare(make_postgres(), relay.bootstrap))
    group.settle()

    # The first records are in the transaction that is caught, and the rest wait in the journal.
    api, delivered = STEPS[step]
    with relay.holding(api, delivered=delivered) as trap:
        group.topic.produce(Record(n, f"k{n}", n % 2) for n in range(10))
        trap.wait()
        group.topic.produce(Record(n, f"k{n}", n % 2) for n in range(10, 20))
        db.wait_for_status("s", processed=20)
        db.execute("CHECKPOINT")
        before = versions(db, "counts")
        db.server.stop("immediate")
    db.server.start()
    group.settle()

    assert versions(db, "counts") == before
    assert sorted(db.column("TABLE seen")) == [*range(20)]
    assert sorted(int(message.value()) for message in output.read()) == [*range(20)]


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_an_outage_rewrites_no_row(relay, postgres):
    relay.broker.revive()
    group = counting(relay.broker.create_topic, options=QUICK_FAILOVER)
    group.topic.send(1, "k")
    db = group.join(group.prepare(postgres, relay.bootstrap))
    group.settle()
    before = versions(db, "counts")
    with relay.holding(ANY):
        wait_until(lambda: currency(db) == [(0, False)], "the server to lose its partition")
    group.topic.send(1, "other")
    group.settle()
    assert before < versions(db, "counts")


@pytest.mark.every_librdkafka
def test_only_what_changed_elsewhere_is_read_and_written(make_postgres, postgres, make_topic):
    settings = {"dedup_by": "raw_value", "on_error": "hold_key", "max_attempts": 1}
    group = scripted(make_topic, options=ENDLESS, **settings)
    first = "INSERT INTO t SELECT n, n FROM generate_series(1, 10) n"
    group.topic.produce([Record(first, "a"), Record("SELECT 1/0", "b"), Record("SELECT 2/0", "c")])
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")
    assert (currency(db), db.count("t")) == ([(0, False)], 10)
    untouched = versions(db, "t WHERE k > 4")

    other = group.add(postgres)
    swap = (
        "UPDATE t SET v = '' WHERE k = 1; UPDATE t SET v = 1 WHERE k = 2;"
        " UPDATE t SET v = 2 WHERE k = 1"
    )
    changes = [swap, "DELETE FROM t WHERE k = 3", "UPDATE t SET k = 0 WHERE k = 4"]
    group.topic.produce([*(Record(sql, "a") for sql in changes), Record("SELECT 3", "b")])
    group.settle([other])
    letter = other.value("SELECT id FROM kafkastream.dead_letters WHERE key_text = 'c'")
    other.call("retry_dead_letter", "s", letter, value=b"SELECT 2")
    group.settle([other])
    queries = [
        "SELECT * FROM t ORDER BY k",
        'SELECT "offset", held, value_text FROM kafkastream.dead_letters ORDER BY id',
        'SELECT id_text, "offset" FROM kafkastream.dedup_state ORDER BY 2',
    ]
    expected = [other.rows(sql) for sql in queries]
    assert [row[0] for row in expected[1]] == [1, 6]
    group.drop_and_leave(other)

    switch(db, "on")
    group.topic.send(changes[1], "a")
    group.settle()
    assert [db.rows(sql) for sql in queries] == expected
    assert versions(db, "t WHERE k > 4") == untouched
    assert (db.status("s").duplicates, currency(db)) == (1, [(0, True)])


@pytest.mark.slow
def test_readers_see_the_old_rows_until_a_full_restore_commits(make_postgres, postgres, make_topic):
    group = scripted(make_topic)
    group.topic.send("INSERT INTO t VALUES (1), (2)")
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")
    before = versions(db, "t")
    run_elsewhere(group, postgres, ["DELETE FROM t WHERE k = 2"])

    # Compaction may now remove that deletion at any time.
    brief = ConfigEntry("delete.retention.ms", "10", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, group.log().name, incremental_configs=[brief])
    group.topic.broker.admin.incremental_alter_configs([resource])[resource].result()
    db.execute(GATE)
    with db.another() as blocker, blocker.transaction():
        blocker.execute("SELECT pg_advisory_xact_lock(1)")
        switch(db, "on")
        wait_at_gate(db)
        assert (versions(db, "t"), currency(db)) == (before, [(0, False)])
    group.settle()
    assert db.column("SELECT k FROM t") == [1]
    assert not versions(db, "t") & before


@pytest.mark.slow
def test_changes_that_never_reached_kafka_are_taken_back(relay, make_postgres, postgres):
    relay.broker.revive()
    group = scripted(relay.broker.create_topic, options=QUICK_FAILOVER)
    db = group.join(group.prepare(make_postgres(), relay.bootstrap))
    group.settle()
    with relay.holding(PRODUCE) as trap:
        group.topic.send("INSERT INTO t VALUES (current_setting('port')::int)")
        trap.wait()
        db.server.stop("immediate")
    run_elsewhere(group, postgres, [])
    db.server.start()
    group.settle()
    assert db.column("SELECT k FROM t") == [postgres.port]


@pytest.mark.slow
def test_partitions_that_have_traded_unique_values_are_restored(
    make_postgres, postgres, make_topic
):
    group = scripted(make_topic, 2)
    group.topic.produce(Record(f"INSERT INTO t VALUES ({n}, {n})", "k", n) for n in range(2))
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")
    for value in ("NULL", "1 - k"):
        update = f"UPDATE t SET v = {value} WHERE k = "
        run_elsewhere(group, postgres, [Record(update + str(n), "k", n) for n in range(2)])
    switch(db, "on")
    group.settle()
    assert group.rows("SELECT k, v FROM t") == [(0, "1"), (1, "0")]


@pytest.mark.slow
def test_rows_go_once_their_partition_stays_elsewhere(make_postgres, postgres, make_topic):
    group = counting(make_topic, options=QUICK_FAILOVER)
    group.topic.send(1, "k")
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")
    group.settle([group.add(postgres)])
    assert db.count("counts") == 1
    switch(db, "on")
    group.settle()
    assert group.rows("SELECT total FROM counts") == [(1,)]
    assert group.rows("SELECT partition, current FROM kafkastream.partitions") == [(0, True)]


@pytest.mark.slow
def test_an_idle_partition_gets_a_new_note(postgres, make_topic):
    group = counting(make_topic)
    db = group.add(postgres)
    group.settle()
    note = "SELECT note FROM kafkastream_internal.assignment"
    before = db.value(note)
    db.execute("UPDATE kafkastream_internal.assignment SET noted_at = now() - interval '2 h'")
    wait_until(lambda: db.value(note) != before, "another commit")


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_kept_rows_are_never_joined_to_another_changelog(make_postgres, postgres, make_topic):
    group = scripted(make_topic)
    group.topic.send("INSERT INTO t VALUES (current_setting('port')::int)")
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")
    group.log().delete()
    db.server.configure({"kafkastream.enabled": "on"})
    db.server.reload()
    db.wait_for_status("s", lambda status: "has lost state" in (status.current_error or ""))
    assert (db.column("SELECT k FROM t"), currency(db)) == ([db.server.port], [(0, False)])

    # The rows are the only copy, and stay even once the group's offsets have gone too.
    before = versions(db, "t")
    admin = group.topic.broker.admin
    wait_until(lambda: not admin.delete_consumer_groups([group.id])[group.id].exception())
    db.server.restart()
    db.wait_for_status("s", lambda status: "has lost state" in (status.current_error or ""))
    assert versions(db, "t") == before

    # The group starts afresh elsewhere, and its changelog grows longer than the old one was.
    switch(db, "off")
    run_elsewhere(group, postgres, [])
    run_elsewhere(group, postgres, ["INSERT INTO t SELECT generate_series(1, 20)"])
    switch(db, "on")
    group.settle()
    assert db.column("SELECT k FROM t WHERE k > 20") == [postgres.port]


@pytest.mark.slow
def test_rows_that_are_ahead_of_kafka_are_restored(make_postgres, make_topic):
    group = counting(make_topic)
    group.topic.send(1, "k")
    db = group.add(make_postgres())
    group.settle()
    switch(db, "off")

    # This is what the server would have, had Kafka taken a commit of the record and then lost it.
    group.topic.send(2, "k")
    lineage, _, end, _ = db.value("SELECT note FROM kafkastream_internal.assignment").split(".")
    db.execute(f"""
        UPDATE kafkastream_internal.assignment
            SET next_offset = 2, note = '{lineage}.1.{int(end) + 3}.0';
        ALTER TABLE counts DISABLE TRIGGER kafkastream_capture;
        UPDATE counts SET total = 3;
        ALTER TABLE counts ENABLE ALWAYS TRIGGER kafkastream_capture""")
    switch(db, "on")
    wait_until(lambda: currency(db) == [(0, True)], "the partition to come back")
    db.wait_for_status("s", processed=2)
    group.settle()
    group.drop(db)
    heir = group.add(db.server)
    group.settle()
    assert (heir.value("SELECT total FROM counts"), heir.status("s").processed) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("noticed_by", ["restart", "alter_stream"])
def test_rows_that_were_changed_by_hand_are_restored(make_postgres, make_topic, noticed_by):
    group = counting(make_topic)
    group.topic.send(1, "k")
    db = group.add(make_postgres())
    group.settle()
    db.execute("ALTER TABLE counts DISABLE TRIGGER USER; DELETE FROM counts")
    if noticed_by == "restart":
        db.execute("ALTER TABLE counts ENABLE TRIGGER USER")
        db.server.restart()
    else:
        db.call("alter_stream", "s")
    wait_until(lambda: db.count("counts"), "the row to come back")
    group.topic.send(2, "k")
    group.settle()
    assert db.value("SELECT total FROM counts") == 3

    # Once is enough.
    before = versions(db, "counts")
    db.server.restart()
    wait_until(lambda: currency(db) == [(0, True)], "the partition to come back")
    assert versions(db, "counts") == before


@contextlib.contextmanager
def deposed_coordinator(relay, old_note):
    """Whoever asks for the group's offsets gets that note, and must have asked by the end."""
    replaced = []

    def age(answer):
        if not (new := re.search(rb"kafkastream-[.0-9a-f]+", answer)):
            return answer
        replaced.append(new[0])
        # The note's length stands before it, so the old one is padded to that with zero bytes.
        return answer.replace(new[0], old_note.encode().ljust(len(new[0]), b"\0"))

    with relay.answering(OFFSET_FETCH, age):
        yield
    assert replaced


@pytest.mark.slow
def test_an_old_note_from_a_deposed_coordinator_repeats_nothing(relay, make_postgres, postgres):
    relay.broker.revive()
    output = relay.broker.create_topic()
    group = counting(relay.broker.create_topic, forward_to=output.name)
    group.topic.send(1, "k")
    db = group.join(group.prepare(make_postgres(), relay.bootstrap))
    group.settle()
    switch(db, "off")
    old = db.value(NOTE)
    run_elsewhere(group, postgres, [Record(2, "k")])

    with deposed_coordinator(relay, old):
        switch(db, "on")
        wait_until(lambda: currency(db) == [(0, True)], "the partition to come back")
    group.settle()
    assert (db.value("SELECT total FROM counts"), len(output.read())) == (3, 2)


@pytest.mark.slow
@pytest.mark.every_librdkafka
@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_in_doubt_is_sent_once_whatever_the_coordinator_says(relay, postgres, arrives):
    relay.broker.revive()
    output = relay.broker.create_topic()
    options = {"socket.timeout.ms": 3000}
    group = counting(relay.broker.create_topic, forward_to=output.name, options=options)
    group.topic.send(1, "k")
    db = group.join(group.prepare(postgres, relay.bootstrap))
    group.settle()
    member, old = db.pids("publisher"), db.value(NOTE)
    producers = relay.seen[INIT_PRODUCER_ID]

    with deposed_coordinator(relay, old):
        with relay.holding(END_TRANSACTION, delivered=arrives):
            group.topic.send(2, "k")
            wait_until(lambda: relay.seen[INIT_PRODUCER_ID] > producers, "the member to give up")
        wait_until(lambda: db.value(NOTE) != old, "the batch to be settled")
    group.settle()
    assert (db.value("SELECT total FROM counts"), len(output.read())) == (3, 2)
    assert db.pids("publisher") == member


@pytest.mark.slow
def test_a_crash_before_the_first_commit_does_not_move_latest(relay, make_postgres):
    relay.broker.revive()
    group = counting(relay.broker.create_topic, start_from="latest", options=ENDLESS)
    group.topic.send(100, "k")
    db = group.prepare(make_postgres(), relay.bootstrap)
    with relay.holding(PRODUCE):
        group.join(db)
        wait_until(lambda: group.partitions(db), "the partition to start")
        group.topic.send(1, "k")
        wait_until(lambda: db.count("counts"), "the first record")
        db.server.stop("immediate")
    group.topic.send(2, "k")
    db.server.start()
    group.settle()
    assert db.value("SELECT total FROM counts") == 3


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_the_next_owner_notices_that_the_log_has_changed(postgres, make_topic):
    group = counting(make_topic)
    group.topic.produce(Record(1, "k") for _ in range(5))
    first = group.add(postgres)
    group.settle()
    group.drop(first)
    group.topic = recreate(group.topic, make_topic)
    group.topic.produce(Record(2, "k") for _ in range(10))

    # The topic's id would give the change away, so we hide it, as an old librdkafka does.
    second = group.prepare(postgres)
    second.execute("""
        CREATE FUNCTION hide() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN NEW.topic_id = ''; RETURN NEW; END $$;
        CREATE TRIGGER hide BEFORE UPDATE ON kafkastream_internal.assignment FOR EACH ROW
            EXECUTE FUNCTION hide()""")
    status = group.join(second).wait_for_status("s", state="failed")
    assert "no longer holds what was read from it" in status.last_error
    assert second.value("SELECT total FROM counts") == 5


@pytest.mark.slow
@pytest.mark.parametrize("tried", [False, True])
def test_an_unlogged_table_is_restored_after_a_crash(make_postgres, make_topic, tried):
    group = counting(make_topic, schema=COUNTS.replace("CREATE TABLE", "CREATE UNLOGGED TABLE"))
    group.topic.send(1, "k")
    db = group.add(make_postgres())
    group.settle()
    if tried:
        db.call("pause_stream", "s")
    db.server.restart("immediate")
    if tried:
        # This leaves the table with a page, but no row.
        with db.transaction(rollback=True):
            db.execute("SELECT kafkastream.feed('s', '1'::text, 'k'::text)")
        db.call("resume_stream", "s")
    group.topic.send(2, "k")
    group.settle()
    assert db.value("SELECT total FROM counts") == 3


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_a_clean_stop_or_a_drop_hands_over_at_once(make_postgres, postgres, make_topic):
    group = counting(make_topic, 3, options=ENDLESS)
    stopped, dropped, heir = map(group.add, (make_postgres(), postgres, postgres))
    group.settle()
    stopped.server.stop()
    group.settle([dropped, heir])
    group.drop(dropped)
    assert group.settle([heir]) == [[0, 1, 2]]


def test_a_dump_does_not_pass_for_its_original(postgres, make_topic):
    output = f"late-{make_topic()}"
    group = counting(make_topic, forward_to=output)
    first = group.add(postgres)
    group.settle()
    (original,) = instance_ids(group)

    # Kafka refuses the output, so the dump has a row that is ahead of the note beside it.
    group.topic.send(1, "k")
    first.wait_for_status("s", processed=1)
    dump = postgres.directory / "ahead.sql"
    dump.write_text(postgres.client("pg_dump", dbname=first.dbname))
    group.drop(first)
    copy = postgres.create_database(extension=False)
    postgres.client("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, dbname=copy.dbname)
    assert (copy.count("counts"), currency(copy)) == (1, [(0, False)])

    wait_until(lambda: not first.pids("publisher"), "the original to leave")
    topic = make_topic(output)
    copy.call("resume_stream", "s")
    group.settle([copy])
    assert (copy.value("SELECT total FROM counts"), len(topic.read())) == (1, 1)
    assert original not in instance_ids(group)


@pytest.mark.slow
@pytest.mark.parametrize("promoted", [True, False])
def test_a_physical_copy_joins_beside_its_original(make_postgres, postgres, make_topic, promoted):
    bank = Bank(make_topic, partitions=2, options=None)
    bank.produce(1000)
    original = bank.add(make_postgres())
    bank.settle()
    member = original.pids("publisher")
    server = make_postgres(primary=original.server)
    copy = server.connect(original.dbname)
    assert currency(copy) == [(0, False), (1, False)]
    if promoted:
        server.promote()
    else:
        server.stop()
        (server.data / "standby.signal").unlink()
        server.start()

    bank.members.append(copy)
    bank.produce(1000)
    bank.check(postgres)
    assert (len(instance_ids(bank)), original.pids("publisher")) == (2, member)


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_a_server_whose_name_is_taken_gets_another(postgres, make_topic):
    bank = Bank(make_topic, partitions=2, options=None)
    bank.produce(1000)
    original = bank.add(postgres)
    bank.settle()
    mark = postgres.log_mark()

    # This database has the original's identity, host, port, directory and timeline.
    twin = bank.prepare(postgres)
    twin.execute(
        "INSERT INTO kafkastream_internal.member SELECT 1, oid, %s, true FROM pg_database"
        " WHERE datname = current_database()",
        original.value("SELECT identity FROM kafkastream_internal.member"),
    )
    bank.join(twin)
    bank.produce(1000)
    wait_until(lambda: len(instance_ids(bank)) == 2, "the two to have different names")
    bank.check(postgres)
    postgres.wait_for_log("has lost its partitions", mark)


# Holds up whichever process moves a partition to the given state, while advisory lock 1 is taken.
STEP_GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
CREATE TRIGGER gate AFTER {event} ON kafkastream_internal.assignment FOR EACH ROW {condition}
    EXECUTE FUNCTION gate()"""


def crash_before(db, step, action):
    """Crashes the server when `action` has made it all but commit that step for a partition."""
    moves = f"WHEN (NEW.state = '{step}' AND OLD.state <> NEW.state)"
    event, condition = ("DELETE", "") if step == "deleted" else ("UPDATE", moves)
    db.execute(STEP_GATE.format(event=event, condition=condition))
    blocker = db.another()
    blocker.execute("SELECT pg_advisory_lock(1)")
    action()
    wait_at_gate(db)
    db.execute("CHECKPOINT")
    db.server.stop("immediate")


# Long enough for a restart to take the crashed member's place.
PATIENT = QUICK_FAILOVER | {"session.timeout.ms": 10_000}


@pytest.mark.slow
@pytest.mark.every_librdkafka
@pytest.mark.parametrize("step", ["leaving", "released", "kept", "deleted"])
def test_a_crash_at_each_step_of_giving_a_partition_up(make_postgres, postgres, make_topic, step):
    bank = Bank(make_topic, partitions=2, options=PATIENT, rate_limit=300)
    bank.produce(2000)
    db = bank.add(make_postgres())
    db.wait_for_status("s", lambda status: status.processed > 100)
    crash_before(db, step, lambda: bank.add(postgres))
    db.server.start()
    bank.produce(200)
    bank.check(postgres)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["restoring", "restored", "running"])
@pytest.mark.parametrize("changed", [False, True])
def test_a_crash_at_each_step_of_taking_a_partition_back(
    make_postgres, postgres, make_topic, step, changed
):
    bank = Bank(make_topic, partitions=2, options=PATIENT)
    bank.produce(1000)
    db = bank.add(make_postgres())
    bank.settle()
    switch(db, "off")
    bank.produce(200)
    if changed:
        run_elsewhere(bank, postgres, [])
    crash_before(db, step, lambda: switch(db, "on"))
    db.server.start()
    bank.produce(200)
    bank.check(postgres)
