"""Batches that fight over rows, with each other and with users."""

import pytest

from audit import Audit
from harness.topic import Record
from harness.wait import wait_until


def wait_for_a_worker_to_want_a_lock(db):
    waiting = """pg_stat_activity WHERE datname = current_database()
                 AND backend_type = 'kafkastream worker' AND wait_event_type = 'Lock'"""
    wait_until(lambda: db.count(waiting), "a worker to wait for a lock")


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_sixteen_workers_on_twenty_shared_rows_keep_exact_totals(db, topic, isolation):
    db.execute(f"ALTER DATABASE {db.dbname} SET default_transaction_isolation = %s", isolation)
    audit = Audit(db)
    db.execute("""
        CREATE TABLE shared AS SELECT id, 0 AS total FROM generate_series(0, 19) id;
        CREATE FUNCTION add(r kafkastream.kafka_record, n int) RETURNS void LANGUAGE sql AS $$
            SELECT audit_record(r, n);
            UPDATE shared SET total = total + 1 WHERE id = (n * 7 + n / 20) % 20 $$""")
    audit.produce(topic, 4000, keys=997)
    db.create_stream("audit", topic, processor="add", workers=16, max_attempts=1)
    audit.check()
    assert db.column("SELECT total FROM shared") == [200] * 20


@pytest.fixture
def two_rows(db, topic):
    """A running stream whose processor updates row 1, and then row 2."""
    db.execute("""
        CREATE TABLE pair AS SELECT id, 0 AS total FROM generate_series(1, 2) id;
        CREATE FUNCTION add(n int) RETURNS void LANGUAGE sql AS $$
            UPDATE pair SET total = total + n WHERE id = 1;
            UPDATE pair SET total = total + n WHERE id = 2 $$""")
    db.create_stream("s", topic, processor="add", max_attempts=1)
    db.catch_up("s")


@pytest.mark.usefixtures("two_rows")
def test_batch_gives_way_in_a_deadlock_with_a_user(db, topic):
    with db.another() as user, user.transaction():
        user.execute("UPDATE pair SET total = total + 100 WHERE id = 2")
        topic.send(1)
        # By then the worker has had its one look for a deadlock, and has found none.
        db.wait_for_status("s", limited_by="lock contention")
        user.execute("UPDATE pair SET total = total + 100 WHERE id = 1")
    db.catch_up("s")
    assert db.column("SELECT total FROM pair") == [101, 101]


@pytest.mark.usefixtures("two_rows")
@pytest.mark.parametrize(
    "call",
    [
        "alter_stream('s', workers => 2)",
        "pause_stream('s')",
        "seek_stream('s', 'earliest')",
        "retry_dead_letters('s')",
        "discard_dead_letters('s')",
    ],
)
def test_control_call_after_altering_the_processors_table_does_not_deadlock(db, topic, call):
    with db.another() as user, user.transaction():
        user.execute("ALTER TABLE pair ADD note text")
        topic.produce(Record(1, f"k{n}") for n in range(50))
        wait_for_a_worker_to_want_a_lock(db)
        user.execute(f"SELECT kafkastream.{call}")
    db.call("resume_stream", "s")
    db.catch_up("s")
    assert db.rows("SELECT total, note FROM pair") == [(50, None)] * 2


@pytest.mark.usefixtures("two_rows")
def test_altering_the_processors_table_after_a_control_call_does_not_deadlock(db, topic):
    topic.produce(Record(1, f"k{n}") for n in range(2000))
    with db.transaction():
        db.alter_stream("s", workers=2)
        db.execute("ALTER TABLE pair ADD note text")
    db.catch_up("s")
    assert db.column("SELECT total FROM pair") == [2000, 2000]
