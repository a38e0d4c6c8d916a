"""Retrying and discarding dead letters, and keys that are on hold."""

import psycopg
import pytest

from audit import Audit
from harness.topic import Record


def set_aside(db, topic, on_error, bad, *, count=20):
    """An audit on five keys that has run to the end, with these records poisoned."""
    audit = Audit(db)
    audit.poison(*bad)
    audit.produce(topic, count, keys=5)
    audit.create_stream(topic, on_error=on_error, max_attempts=1)
    db.catch_up("audit")
    return audit


def offsets(db):
    return db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1')


def ids(db, *wanted):
    query = 'SELECT id FROM kafkastream.dead_letters WHERE "offset" = ANY (%s)'
    return db.column(query, list(wanted))


def test_retry_removes_those_that_succeed_and_keeps_one_that_fails_again(db, topic):
    audit = set_aside(db, topic, "dead_letter", [3, 9, 11])
    db.execute("DELETE FROM audit_poison WHERE n <> 9")
    assert db.call("retry_dead_letters", "audit") == 2
    assert db.rows('SELECT "offset", attempts FROM kafkastream.dead_letters') == [(9, 2)]
    assert sorted(audit.numbers()) == [n for n in range(20) if n != 9]


@pytest.mark.parametrize(
    ("function", "effects"), [("retry_dead_letters", 18), ("discard_dead_letters", 17)]
)
def test_ids_choose_the_rows_and_null_chooses_none(db, topic, function, effects):
    audit = set_aside(db, topic, "dead_letter", [3, 9, 11])
    audit.cure()
    assert db.call(function, "audit", ids=None) == 0
    assert db.call(function, "audit", ids=[]) == 0
    assert db.call(function, "audit", ids=[*ids(db, 9), 10**12]) == 1
    assert (offsets(db), audit.count()) == ([3, 11], effects)
    assert db.call(function, "audit") == 2
    assert db.status("audit").dead_letters == 0


@pytest.mark.parametrize("function", ["retry_dead_letters", "discard_dead_letters"])
def test_rolled_back_call_leaves_the_rows_and_the_stream_running(db, topic, function):
    audit = set_aside(db, topic, "dead_letter", [3])
    audit.cure()
    with db.transaction(rollback=True):
        assert db.call(function, "audit") == 1
    assert offsets(db) == [3]
    audit.expected.remove(3)
    audit.produce(topic, 10, keys=5)
    audit.check()


def test_ids_of_another_stream_touch_nothing(db, topic):
    audit = set_aside(db, topic, "dead_letter", [3])
    audit.create_stream(topic, "other", paused=True)
    assert db.call("discard_dead_letters", "other", ids=ids(db, 3)) == 0
    assert offsets(db) == [3]


def test_retry_keeps_a_row_that_would_fail_only_at_commit(db, topic):
    db.execute("""
        CREATE TABLE known (n int PRIMARY KEY);
        CREATE TABLE seen (n int REFERENCES known DEFERRABLE INITIALLY DEFERRED)""")
    topic.produce({"n": n} for n in range(3))
    db.create_stream("s", topic, target="seen", on_error="dead_letter", max_attempts=1)
    db.catch_up("s")
    db.execute("INSERT INTO known VALUES (0), (2)")
    assert db.call("retry_dead_letters", "s") == 2
    assert (offsets(db), db.column("SELECT n FROM seen ORDER BY n")) == ([1], [0, 2])


def test_drop_takes_the_dead_letters_with_it(db, topic):
    audit = set_aside(db, topic, "dead_letter", [3])
    db.call("drop_stream", "audit")
    audit.create_stream(topic, paused=True)
    assert db.count("kafkastream_internal.dead_letter") == 0


def test_held_key_with_a_backlog_beyond_the_buffer_lets_the_others_finish(
    make_postgres, broker, topic
):
    db = make_postgres({"kafkastream.buffer_size": "1MB"}).create_database(broker=broker)
    audit = Audit(db)
    audit.poison(7)
    padding = [("padding", b"x" * 4000)]
    topic.produce(Record(r.value, r.key, headers=padding) for r in audit.records(5000, keys=5))
    audit.create_stream(topic, on_error="hold_key", retry_delay="1 ms")
    db.catch_up("audit")

    assert db.count("audit WHERE key <> 'key-2'") == 4000
    assert db.column("SELECT n FROM audit WHERE key = 'key-2'") == [2]
    letters = db.rows('SELECT "offset", held FROM kafkastream.dead_letters ORDER BY id')
    assert letters == [(n, n != 7) for n in range(7, 5000, 5)]

    db.server.restart()
    audit.cure()
    audit.produce(topic, 10, keys=5)
    db.catch_up("audit")
    assert db.count("audit WHERE key = 'key-2'") == 1

    assert db.call("retry_dead_letters", "audit") == 999 + 2
    audit.produce(topic, 10, keys=5)
    audit.check()


def test_held_rows_stay_behind_one_that_fails_again(db, topic):
    audit = set_aside(db, topic, "hold_key", [2, 12])
    db.execute("DELETE FROM audit_poison WHERE n = 2")
    assert db.call("retry_dead_letters", "audit") == 2
    letters = db.rows('SELECT "offset", held FROM kafkastream.dead_letters ORDER BY 1')
    assert letters == [(12, False), (17, True)]

    audit.produce(topic, 5, keys=5)
    db.catch_up("audit")
    assert offsets(db) == [12, 17, 22]
    audit.cure()
    assert db.call("retry_dead_letters", "audit") == 3
    audit.check()


def test_held_row_cannot_be_retried_ahead_of_its_turn(db, topic):
    audit = set_aside(db, topic, "hold_key", [2])
    assert db.call("retry_dead_letters", "audit", ids=ids(db, 12)) == 0
    assert audit.count() == 16


def test_key_stays_held_after_its_bad_row_is_discarded_until_the_rest_have_run(db, topic):
    audit = set_aside(db, topic, "hold_key", [2])
    assert db.call("discard_dead_letters", "audit", ids=ids(db, 2)) == 1
    audit.expected.remove(2)
    audit.produce(topic, 5, keys=5)
    db.catch_up("audit")
    assert offsets(db) == [7, 12, 17, 22]

    assert db.call("retry_dead_letters", "audit") == 4
    audit.produce(topic, 5, keys=5)
    audit.check()


def test_retry_while_the_held_key_keeps_arriving_keeps_its_order(db, topic):
    audit = set_aside(db, topic, "hold_key", [2])
    audit.cure()
    audit.produce(topic, 5000, keys=5)
    assert db.call("retry_dead_letters", "audit") >= 4
    audit.check()


def test_bad_record_with_a_null_key_holds_nothing(db, topic):
    audit = Audit(db)
    audit.poison(2)
    audit.produce(topic, 20, keys=None)
    audit.create_stream(topic, on_error="hold_key", max_attempts=1)
    db.catch_up("audit")
    audit.produce(topic, 5, keys=None)
    audit.expected.remove(2)
    audit.check()


def test_ordering_cannot_change_while_a_key_is_held(db, topic):
    set_aside(db, topic, "hold_key", [2])
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="keys on hold"):
        db.alter_stream("audit", ordering="partition")
    db.call("discard_dead_letters", "audit")
    db.alter_stream("audit", ordering="partition")
    assert db.value("SELECT ordering FROM kafkastream.streams") == "partition"


def test_partition_ordering_holds_the_whole_partition(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.poison(2)
    audit.produce(topic, 5, partition=0)
    audit.produce(topic, 5, partition=1)
    audit.create_stream(topic, ordering="partition", on_error="hold_key", max_attempts=1)
    db.catch_up("audit")
    assert (offsets(db), audit.count()) == ([2, 3, 4], 7)
    audit.cure()
    assert db.call("retry_dead_letters", "audit") == 3
    audit.check()


def test_seek_back_frees_a_held_key(db, topic):
    audit = set_aside(db, topic, "hold_key", [2])
    audit.cure()
    with db.transaction():
        db.execute("TRUNCATE audit")
        db.call("seek_stream", "audit", "earliest")
    audit.check()
    assert offsets(db) == []
