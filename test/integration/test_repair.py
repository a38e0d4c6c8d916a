"""Reading one dead letter with value_json, and running it with retry_dead_letter."""

import pytest
from psycopg import errors

from bank import COUNTS
from harness.group import Group
from harness.registry import Registry, guid_of
from harness.topic import Record

TABLE = "CREATE TABLE events (n int CHECK (n > 0), kafka_key text, kafka_offset bigint)"
EVENTS = "SELECT n, kafka_key, kafka_offset FROM events ORDER BY kafka_offset"


def set_aside(db, topic, records, **settings):
    """Returns the ids of the dead letters, in the order of their offsets."""
    topic.produce(records)
    settings = {"on_error": "dead_letter", "max_attempts": 1, **settings}
    db.create_stream("s", topic, target="events", **settings)
    db.catch_up("s")
    return db.column('SELECT id FROM kafkastream.dead_letters ORDER BY "offset"')


def retry(db, letter, arguments=""):
    return db.value(f"SELECT kafkastream.retry_dead_letter('s', {letter}{arguments})")


def test_a_correction_of_any_type_replaces_only_what_it_names(db, topic):
    db.execute(TABLE)
    corrections = [
        """, '{"n": 1}'""",
        """, '{"n": 2}'::json""",
        """, '{"n": 3}'::jsonb, 'new'""",
        """, value => '{"n": 4}'::bytea, key => 'new'::bytea""",
        ", key => 'new'",
        ", NULL, 'new'::bytea",
        "",
    ]
    letters = set_aside(db, topic, [Record({"n": 0}, "old")] * 8)
    db.execute("ALTER TABLE events DROP CONSTRAINT events_n_check")

    for letter, correction in zip(letters, corrections, strict=False):
        assert retry(db, letter, correction) == "processed"
    keys = ["old", "old", "new", "new", "new", "new", "old"]
    assert db.rows(EVENTS) == list(zip([1, 2, 3, 4, 0, 0, 0], keys, range(7), strict=True))
    assert db.column("SELECT id FROM kafkastream.dead_letters") == letters[-1:]


def test_a_retry_that_fails_or_is_rolled_back_changes_nothing(db, topic):
    db.execute(f"{TABLE}; CREATE TABLE known (n int PRIMARY KEY); INSERT INTO known VALUES (1)")
    db.execute("ALTER TABLE events ADD FOREIGN KEY (n) REFERENCES known INITIALLY DEFERRED")
    (letter,) = set_aside(db, topic, ["not JSON"])
    before = db.rows("SELECT d::text FROM kafkastream.dead_letters d")

    with pytest.raises(errors.CheckViolation):
        retry(db, letter, """, '{"n": -1}'""")
    db.execute(f"""
        DO $$ BEGIN
            PERFORM kafkastream.retry_dead_letter('s', {letter}, '{{"n": 2}}');
            RAISE 'the deferred constraint was not checked';
        EXCEPTION WHEN foreign_key_violation THEN
        END $$""")
    with db.transaction(rollback=True):
        assert retry(db, letter, """, '{"n": 1}'""") == "processed"
    for wrong in (letter + 1, letter - 1, -(2**63) + 1):
        with pytest.raises(errors.UndefinedObject, match="has no dead letter"):
            retry(db, wrong)
    with pytest.raises(errors.NullValueNotAllowed):
        retry(db, "NULL")

    assert db.rows("SELECT d::text FROM kafkastream.dead_letters d") == before
    topic.send({"n": 1})
    db.catch_up("s")
    assert db.rows(EVENTS) == [(1, None, 1)]


def test_a_corrected_record_meets_the_filter_and_dedup(db, topic):
    db.execute(TABLE)
    settings = {"filter": "value->>'n' <> '9'", "dedup_by": "value->>'n'"}
    first, second = set_aside(db, topic, [{"n": 1}, "bad", "bad"], **settings)

    assert retry(db, first, """, '{"n": 9}'""") == "filtered"
    assert retry(db, second, """, '{"n": 1}'""") == "duplicate"
    assert (db.count("events"), db.status("s").dead_letters) == (1, 0)


def test_a_held_key_is_repaired_in_order_and_then_runs_again(db, topic):
    db.execute(TABLE)
    records = [Record("bad", "other"), Record("bad", "k"), Record({"n": 2}, "k")]
    _, bad, held = set_aside(db, topic, records, on_error="hold_key")

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match=f"dead letter {bad} first"):
        retry(db, held)
    retry(db, bad, """, '{"n": 1}'""")
    retry(db, held)
    topic.send({"n": 3}, "k")
    db.catch_up("s")
    assert db.rows(EVENTS) == [(1, "k", 1), (2, "k", 2), (3, "k", 3)]


def test_a_repair_in_a_group_reaches_the_next_server(postgres, topic):
    group = Group(
        topic, COUNTS, processor="count_up", state_tables=["counts"], on_error="dead_letter"
    )
    topic.produce([Record(1, "k"), Record("two", "k")])
    first = group.add(postgres)
    group.settle()
    assert retry(first, first.value("SELECT id FROM kafkastream.dead_letters"), ", '2'")
    group.settle()
    group.drop(first)

    second = group.add(postgres)
    group.settle()
    assert (second.value("SELECT total FROM counts"), second.status("s").dead_letters) == (3, 0)


def test_value_json_reads_avro_from_peek_and_dead_letters(db, topic):
    db.execute(TABLE)
    with Registry() as registry:
        registry.attach(db)
        write = registry.writer(
            {"type": "record", "name": "event", "fields": [{"name": "n", "type": "int"}]}
        )
        in_header = [("__value_schema_id", b"\1" + guid_of(1).bytes)]
        records = [write({"n": -1}), Record(write({"n": -2})[5:], headers=in_header), b"damaged"]
        first, *_ = set_aside(db, topic, records, format="avro")

        for source in ("dead_letters", f"peek('kafka', '{topic}')"):
            db.notices.clear()
            assert db.column(f"""SELECT kafkastream.value_json('s', value, headers)
                                 FROM kafkastream.{source} ORDER BY "offset" """) == [
                {"n": -1},
                {"n": -2},
                None,
            ]
            (warning,) = db.notices
            assert warning.startswith('WARNING: a value is not in the format of stream "s"')

        assert db.call("retry_dead_letter", "s", first, write({"n": 1})) == "processed"
    assert db.rows(EVENTS) == [(1, None, 0)]
