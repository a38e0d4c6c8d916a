"""The stream's timeout ends an expression that a worker evaluates, but not a wait for the table."""

import pytest

from harness.topic import Record
from harness.wait import wait_until

HANGING = """
    CREATE SCHEMA m;
    CREATE TABLE m.t (n int PRIMARY KEY);
    CREATE FUNCTION name_of(v jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        LOOP EXIT WHEN NOT v ? 'hang'; END LOOP;
        RETURN 't';
    END $$"""

SETTINGS = {"target": "m.*", "timeout": "200 ms", "on_error": "dead_letter", "max_attempts": 1}


@pytest.mark.parametrize(
    "setting",
    [
        {"filter": "name_of(value) = 't'"},
        {"dedup_by": "name_of(value) || (value->>'n')"},
        {"route_by": "name_of(value)"},
    ],
)
def test_an_expression_that_hangs_fails_only_its_record(db, topic, setting):
    db.execute(HANGING)
    topic.produce(Record(value, key="k") for value in [{"n": 1}, {"n": 2, "hang": 1}, {"n": 3}])
    db.create_stream("s", topic, **SETTINGS, **{"route_by": "'t'", **setting})
    db.catch_up("s")

    assert db.column("SELECT n FROM m.t ORDER BY n") == [1, 3]
    error = db.value("SELECT error FROM kafkastream.dead_letters")
    assert "an expression did not finish within the timeout of 0.2 s" in error


def test_a_wait_for_a_row_between_expressions_is_no_timeout(db, topic):
    db.execute(HANGING)
    topic.produce([Record({"n": 1})])
    with db.another() as other, other.transaction(rollback=True):
        other.execute("INSERT INTO m.t VALUES (1)")
        db.create_stream("s", topic, **SETTINGS, route_by="name_of(value)")
        waiting = "pg_locks WHERE NOT granted AND waitstart < clock_timestamp() - interval '1 s'"
        wait_until(lambda: db.count(waiting), "a wait of five timeouts")
    db.catch_up("s")
    assert (db.count("m.t"), db.status("s").retries) == (1, 0)
