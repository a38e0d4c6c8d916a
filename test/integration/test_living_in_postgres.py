"""Streams do not get in the way of PostgreSQL's own commands, and follow its transactions."""

import contextlib
import time

import psycopg
import pytest

from audit import Audit
from harness.wait import wait_until


@contextlib.contextmanager
def within_five_seconds():
    started = time.monotonic()
    yield
    assert time.monotonic() - started < 5


def count_processes(session, dbname):
    return session.count(
        f"pg_stat_activity WHERE datname = '{dbname}' AND backend_type ^@ 'kafkastream'"
    )


def start_stuck_stream(db, topic):
    """One worker is inside a call that never ends, and the others have work."""
    audit = Audit(db)
    audit.block(0)
    audit.produce(topic, 2000)
    audit.create_stream(topic)
    audit.wait_until_blocked()


@pytest.fixture(params=["broker up", "broker frozen"])
def upset_broker(request, broker):
    """A call that freezes the broker, in half the tests."""
    return broker.freeze if request.param == "broker frozen" else lambda: None


@pytest.mark.every_librdkafka
def test_fast_shutdown_ends_within_five_seconds(private_db, topic, upset_broker):
    start_stuck_stream(private_db, topic)
    upset_broker()
    with within_five_seconds():
        private_db.server.stop("fast")
    assert private_db.server.process.returncode == 0
    assert not private_db.server.crashed()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT kafkastream.drop_stream('audit')",
        "DROP EXTENSION kafkastream CASCADE",
        "DROP SCHEMA kafkastream CASCADE",
        None,
    ],
    ids=["stream", "extension", "schema", "database"],
)
def test_drop_ends_with_its_processes_gone_within_five_seconds(db, topic, upset_broker, statement):
    start_stuck_stream(db, topic)
    upset_broker()
    admin = db.server.connect()
    with within_five_seconds():
        if statement:
            db.execute(statement)
        else:
            db.close()
            admin.execute(f"DROP DATABASE {db.dbname}")
        wait_until(lambda: count_processes(admin, db.dbname) == 0, "the processes to leave")


def test_processor_that_swallows_cancels_cannot_hold_up_a_pause(db, topic):
    db.execute("""
        CREATE FUNCTION stubborn(n int) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            LOOP
                BEGIN
                    PERFORM pg_sleep(60);
                EXCEPTION WHEN query_canceled THEN
                END;
            END LOOP;
        END $$""")
    topic.send(1)
    db.create_stream("s", topic, processor="stubborn")
    wait_until(lambda: db.count("pg_stat_activity WHERE wait_event = 'PgSleep'"), "the call")
    with within_five_seconds():
        db.call("pause_stream", "s")


def test_fast_shutdown_does_not_wait_for_an_absent_synchronous_standby(private_db, topic):
    audit = Audit(private_db)
    audit.create_stream(topic)
    private_db.catch_up("audit")
    private_db.server.configure({"synchronous_standby_names": "absent"})
    private_db.server.restart()
    audit.produce(topic, 100)
    wait_until(lambda: private_db.count("pg_stat_activity WHERE wait_event = 'SyncRep'"), "a wait")
    with within_five_seconds():
        private_db.server.stop("fast")
    private_db.server.configure({"synchronous_standby_names": ""})
    private_db.server.start()
    audit.check()


def test_timeouts_meant_for_sessions_leave_a_stream_alone(db, topic):
    audit = Audit(db, delay=0.3)
    for setting in ("statement", "idle_session", "idle_in_transaction_session"):
        db.execute(f"ALTER DATABASE {db.dbname} SET {setting}_timeout = '100 ms'")
    audit.produce(topic, 3, keys=1)
    audit.create_stream(topic)
    audit.check()
    assert db.status("audit").last_error is None


def test_extension_created_again_starts_with_nothing(db, broker, topic):
    start_stuck_stream(db, topic)
    db.execute("""
        DROP EXTENSION kafkastream CASCADE;
        DROP TABLE audit, audit_gate, audit_poison;
        CREATE EXTENSION kafkastream""")
    db.create_server(broker.bootstrap)
    audit = Audit(db)
    audit.expected.update(range(2000))
    audit.create_stream(topic)
    audit.check()
    assert db.status("audit").processed == 2000


@pytest.fixture
def busy(db, topic):
    """An audit that is in the middle of its records."""
    audit = Audit(db, delay=0.002, slow_every=2)
    audit.produce(topic, 2000)
    audit.create_stream(topic)
    audit.wait_for_count(100)
    return audit


def test_stream_carries_on_after_a_drop_of_the_extension_is_rolled_back(db, busy):
    with db.transaction(rollback=True):
        db.execute("DROP EXTENSION kafkastream CASCADE")
    busy.check()


def test_stream_carries_on_after_a_drop_of_its_database_is_refused(db, busy):
    db.execute("CREATE ROLE stranger LOGIN")
    consumer = db.pids("consumer")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.server.connect(user="stranger").execute(f"DROP DATABASE {db.dbname}")
    busy.check()
    assert db.pids("consumer") == consumer


def test_renamed_database_carries_on(db, busy):
    db.close()
    with within_five_seconds():
        db.server.connect().execute(f"ALTER DATABASE {db.dbname} RENAME TO renamed")
    busy.db = db.server.connect("renamed")
    busy.check()


def test_copy_of_a_running_template_comes_up_paused_and_both_reach_exact_totals(db, busy):
    db.close()
    with within_five_seconds():
        db.server.connect().execute(f"CREATE DATABASE copy TEMPLATE {db.dbname}")
    busy.db = copy = db.server.connect("copy")
    copied = busy.count()
    assert copy.status("audit").state == "paused"

    busy.db = db
    busy.check()
    busy.db = copy
    assert (busy.count(), copy.pids("consumer")) == (copied, [])
    copy.call("resume_stream", "audit")
    busy.check()


def test_disabling_stops_every_stream_and_enabling_carries_on(private_db, topic):
    db = private_db
    audit = Audit(db)
    audit.produce(topic, 100)
    audit.create_stream(topic)
    audit.check()
    db.server.configure({"kafkastream.enabled": "off"})
    db.server.reload()
    wait_until(lambda: count_processes(db, db.dbname) == 0, "the processes to leave")
    audit.produce(topic, 100)
    status = db.status("audit")
    assert (status.state, status.limited_by) == ("paused", "kafkastream.enabled")
    with pytest.raises(psycopg.Error, match=r"kafkastream\.enabled"):
        db.catch_up("audit", "100 ms")

    db.server.restart()
    assert audit.count() == 100
    db.server.configure({"kafkastream.enabled": "on"})
    db.server.reload()
    db.wait_for_status("audit", state="running")
    audit.check()


@pytest.mark.parametrize(("outcome", "state"), [("COMMIT", "paused"), ("ROLLBACK", "running")])
def test_prepared_pause_follows_the_outcome_of_its_transaction(db, busy, outcome, state):
    db.execute("BEGIN; SELECT kafkastream.pause_stream('audit'); PREPARE TRANSACTION 'pause'")
    db.execute(f"{outcome} PREPARED 'pause'")
    db.wait_for_status("audit", state=state)
    if state == "paused":
        wait_until(lambda: not db.pids("worker"), "the workers to leave")
        db.call("resume_stream", "audit")
    busy.check()


def test_stream_from_a_prepared_transaction_starts_at_its_commit_after_a_restart(
    make_postgres, broker, topic
):
    db = make_postgres({"max_prepared_transactions": 1}).create_database(broker=broker)
    audit = Audit(db)
    audit.produce(topic, 100)
    db.execute("BEGIN")
    audit.create_stream(topic)
    db.execute("PREPARE TRANSACTION 'create'")
    mark = db.server.log_mark()
    db.server.restart()
    db.server.wait_for_log("recovering prepared transaction", since=mark)
    db.execute("COMMIT PREPARED 'create'")
    audit.wait_for_count(100)
    audit.check()


def test_stream_waits_for_a_prepared_transaction_and_can_be_controlled_meanwhile(db, topic):
    audit = Audit(db)
    audit.create_stream(topic, max_attempts=1)
    db.execute("BEGIN; LOCK audit IN SHARE MODE; PREPARE TRANSACTION 'lock'")
    try:
        audit.produce(topic, 100)
        db.wait_for_status("audit", limited_by="lock contention")
        db.alter_stream("audit", workers=2)
    finally:
        db.execute("COMMIT PREPARED 'lock'")
    audit.check()


def test_or_replace_takes_the_settings_and_keeps_the_position_and_the_pause(db, topic):
    audit = Audit(db)
    audit.produce(topic, 100)
    audit.create_stream(topic, or_replace=True, workers=2, batch_size=7)
    audit.check()
    audit.create_stream(topic, or_replace=True, workers=3, paused=True)
    settings = "SELECT workers, batch_size, paused FROM kafkastream.streams"
    assert db.row(settings) == (3, 1000, False)
    audit.produce(topic, 100)
    audit.check()

    db.call("pause_stream", "audit")
    audit.produce(topic, 100)
    audit.create_stream(topic, or_replace=True, start_from="latest")
    assert db.row(settings) == (4, 1000, True)
    db.call("resume_stream", "audit")
    audit.check()
