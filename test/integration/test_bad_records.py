"""Errors that are a record's own: retries, the timeout and the three `on_error` policies."""

import contextlib

import psycopg
import pytest

from audit import EXACT, Audit
from harness.topic import Record
from harness.wait import wait_until

# A sequence does not roll back, so it counts the calls that failed too.
FAILING = """
CREATE TABLE seen (n int);
CREATE SEQUENCE calls;
CREATE FUNCTION take(n int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO seen VALUES (n);
    IF n = 0 AND nextval('calls') <= {times} THEN
        RAISE EXCEPTION 'not now' USING ERRCODE = '{sqlstate}';
    END IF;
END $$"""

ALWAYS = 10**9


def fail_on_zero(db, sqlstate, times=ALWAYS):
    db.execute(FAILING.format(sqlstate=sqlstate, times=times))


def calls(db):
    return db.value("SELECT last_value FROM calls")


def seen(db):
    return db.column("SELECT n FROM seen ORDER BY n")


@pytest.mark.parametrize(
    ("schema", "sqlstate"),
    [
        ("CREATE TABLE seen (n int CHECK (n <> 613))", "23514"),
        (
            """CREATE TABLE known AS SELECT n FROM generate_series(0, 999) n WHERE n <> 613;
               ALTER TABLE known ADD PRIMARY KEY (n);
               CREATE TABLE seen (n int REFERENCES known DEFERRABLE INITIALLY DEFERRED)""",
            "23503",
        ),
    ],
    ids=["in the call", "at commit"],
)
def test_one_bad_record_in_a_thousand_gives_one_dead_letter_with_its_exact_bytes(
    db, topic, schema, sqlstate
):
    db.execute(schema)
    db.execute("""CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS
                  $$INSERT INTO seen SELECT (v->>'n')::int$$""")
    records = [Record({"n": n}, key=f"k{n % 50}") for n in range(1000)]
    headers = [("trace", b"\x00\xff"), ("trace", None)]
    records[613] = Record(b' {"n" :613 }\n', b"\xff\x00k", 0, headers, 1_700_000_000_123)
    topic.produce(records)
    db.create_stream("s", topic, processor="take", on_error="dead_letter", retry_delay="1 ms")
    db.catch_up("s")

    assert seen(db) == [n for n in range(1000) if n != 613]
    letter = db.row("SELECT * FROM kafkastream.dead_letters")
    assert (letter.stream, letter.topic, letter.partition) == ("s", topic.name, 0)
    assert (letter.offset, letter.timestamp.timestamp()) == (613, 1_700_000_000.123)
    assert (letter.key, letter.key_text) == (b"\xff\x00k", None)
    assert (letter.value, letter.value_text) == (b' {"n" :613 }\n', ' {"n" :613 }\n')
    assert db.rows("SELECT (unnest(headers)).* FROM kafkastream.dead_letters") == headers
    assert (letter.held, letter.attempts, letter.error_sqlstate) == (False, 3, sqlstate)
    assert "violates" in letter.error
    status = db.status("s")
    assert (status.state, status.lag) == ("running", 0)
    assert (status.processed, status.dead_letters) == (999, 1)


def test_undecodable_records_are_set_aside_from_a_table_load(db, topic):
    db.execute("CREATE TABLE seen (n int NOT NULL)")
    topic.produce([{"n": 0}, b"{broken", {"n": 2}, {"n": "three"}, {"n": None}, {"n": 5}])
    db.create_stream("s", topic, target="seen", on_error="dead_letter", max_attempts=1)
    db.catch_up("s")
    assert seen(db) == [0, 2, 5]
    assert db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1') == [1, 3, 4]


def test_topic_of_nothing_but_bad_records_is_set_aside_once_each(db, topic):
    db.execute("CREATE FUNCTION take(n int) RETURNS void LANGUAGE sql AS ''")
    topic.produce(Record(b"no number", f"k{n % 9}") for n in range(300))
    db.create_stream("s", topic, processor="take", on_error="dead_letter", max_attempts=1)
    db.catch_up("s")
    offsets = db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1')
    assert offsets == list(range(300))


@pytest.mark.parametrize(("max_attempts", "effects"), [(4, []), (5, [0])])
def test_record_runs_max_attempts_times_and_no_more(db, topic, max_attempts, effects):
    fail_on_zero(db, "22023", times=4)
    topic.send(0)
    settings = {"max_attempts": max_attempts, "retry_delay": "1 ms"}
    db.create_stream("s", topic, processor="take", on_error="dead_letter", **settings)
    db.catch_up("s")
    assert (seen(db), calls(db)) == (effects, max_attempts)
    status = db.status("s")
    assert (status.retries, status.dead_letters) == (max_attempts - 1, 1 - len(effects))


def test_retry_delay_doubles(db, topic):
    fail_on_zero(db, "22023")
    db.create_stream(
        "s", topic, processor="take", on_error="dead_letter", max_attempts=4, retry_delay="100 ms"
    )
    db.catch_up("s")
    before = db.value("SELECT clock_timestamp()")
    topic.send(0)
    db.catch_up("s")
    waited = db.value("SELECT failed_at FROM kafkastream.dead_letters") - before
    assert waited.total_seconds() >= 0.1 + 0.2 + 0.4


def test_retrying_record_blocks_only_its_key(db, topic):
    audit = Audit(db)
    audit.poison(2)
    audit.produce(topic, 500, keys=5)
    audit.create_stream(topic, max_attempts=1000, retry_delay="20 ms")
    audit.wait_for_count(400)
    status = db.wait_for_status("audit", state="retrying", limited_by="retries")
    assert (status.error_offset, status.error_sqlstate, status.processed) == (2, "22023", 400)
    assert db.count("audit WHERE key = 'key-2'") == 0

    audit.cure()
    audit.check()
    assert db.status("audit").state == "running"


def test_call_that_outlasts_the_timeout_is_a_bad_record(db, topic):
    audit = Audit(db)
    audit.block(3)
    audit.produce(topic, 10)
    audit.create_stream(topic, timeout="400 ms", on_error="dead_letter", max_attempts=2)
    audit.expected.remove(3)
    audit.check()
    letter = db.row("SELECT * FROM kafkastream.dead_letters")
    assert (letter.offset, letter.error_sqlstate, letter.attempts) == (3, "57014", 2)
    assert "timeout" in letter.error


def test_timeout_is_for_one_call_and_not_for_the_stream(db, topic):
    audit = Audit(db, delay=0.02)
    audit.produce(topic, 60, keys=1)
    audit.create_stream(topic, timeout="1 s", max_attempts=1)
    audit.check()
    assert db.status("audit").retries == 0


def test_cancel_by_an_administrator_counts_no_attempt(db, topic):
    audit = Audit(db)
    audit.block(0)
    audit.produce(topic, 1)
    audit.create_stream(topic, on_error="dead_letter", max_attempts=1)
    db.execute("SELECT pg_cancel_backend(%s)", audit.wait_until_blocked()[0])
    db.wait_for_status("audit", error_sqlstate="57014")
    audit.unblock()
    audit.check()


@pytest.mark.parametrize("sqlstate", ["KS001", "40001", "40P01", "55P03", "08006", "53200"])
def test_error_that_is_not_the_records_own_counts_no_attempt(db, topic, sqlstate):
    fail_on_zero(db, sqlstate, times=5)
    topic.send(0)
    db.create_stream(
        "s", topic, processor="take", on_error="dead_letter", max_attempts=1, retry_delay="1 ms"
    )
    db.catch_up("s")
    assert (seen(db), calls(db), db.status("s").dead_letters) == ([0], 6, 0)


def test_ks002_is_not_retried(db, topic):
    fail_on_zero(db, "KS002")
    topic.send(0)
    db.create_stream("s", topic, processor="take", on_error="dead_letter", max_attempts=10)
    db.catch_up("s")
    assert db.row("SELECT error_sqlstate, attempts FROM kafkastream.dead_letters") == ("KS002", 1)
    assert calls(db) == 1


@pytest.mark.parametrize(("sqlstate", "state"), [("KS002", "failed"), ("KS001", "retrying")])
def test_skip_record_sets_aside_the_named_record_and_resumes(db, topic, sqlstate, state):
    fail_on_zero(db, sqlstate)
    topic.produce(Record(n, key="k") for n in (1, 0, 2))
    db.create_stream("s", topic, processor="take", max_attempts=10)
    db.wait_for_status("s", state=state, error_offset=1)

    db.call("skip_record", "s")
    db.catch_up("s")
    assert seen(db) == [1, 2]
    letters = db.rows('SELECT "offset", value, error_sqlstate FROM kafkastream.dead_letters')
    assert letters == [(1, b"0", sqlstate)]
    assert db.status("s").state == "running"
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="not stuck"):
        db.call("skip_record", "s")


def test_record_with_no_ordering_key_is_set_aside(db, topic):
    audit = Audit(db)
    audit.produce(topic, 50)
    audit.expected.remove(7)
    order_by = "(100 / (value::int - 7))::text || key_text"
    audit.create_stream(topic, order_by=order_by, on_error="dead_letter", workers=1)
    db.catch_up("audit")
    assert sorted(audit.numbers()) == sorted(audit.expected)
    letter = db.row('SELECT "offset", error_sqlstate FROM kafkastream.dead_letters')
    assert letter == (7, "22012")


def test_record_with_no_ordering_key_stops_a_stream_that_holds_keys(db, topic):
    audit = Audit(db)
    audit.produce(topic, 50)
    audit.create_stream(topic, order_by="(100 / (value::int - 7))::text", on_error="hold_key")
    assert db.wait_for_status("audit", state="failed").error_offset == 7
    assert db.count("audit WHERE n >= 7") == 0


def test_dead_letters_and_effects_stay_exact_through_a_crash(private_db, topic):
    audit = Audit(private_db, delay=0.005, slow_every=5)
    bad = list(range(5, 2000, 40))
    audit.poison(*bad)
    audit.produce(topic, 2000, keys=31)
    audit.expected -= set(bad)
    audit.create_stream(topic, on_error="dead_letter", max_attempts=1)
    wait_until(lambda: private_db.status("audit").dead_letters >= 5, "the first dead letters")
    private_db.server.crash()

    private_db.catch_up("audit")
    assert audit.verdict() == EXACT
    assert private_db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1') == bad


def test_record_that_ends_its_worker_is_named_and_can_be_skipped(db, topic):
    db.execute("""
        CREATE TABLE seen (n int);
        CREATE FUNCTION take(n int) RETURNS void LANGUAGE sql AS $$
            SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60) WHERE n = 0;
            INSERT INTO seen VALUES (n) $$""")
    topic.produce(Record(n, key="k") for n in (1, 0, 2))
    db.create_stream("s", topic, processor="take")

    def skipped():
        with contextlib.suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            db.call("skip_record", "s")
            return True

    wait_until(skipped, "a record to skip", timeout=20)
    db.catch_up("s")
    assert seen(db) == [1, 2]


def test_timeout_covers_a_deferred_trigger(db, topic):
    db.execute("""
        CREATE TABLE seen (n int);
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON seen INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION linger()""")
    topic.produce({"n": n} for n in range(3))
    settings = {"on_error": "dead_letter", "max_attempts": 1, "timeout": "1 s"}
    db.create_stream("s", topic, target="seen", **settings)
    db.catch_up("s", "20 s")
    assert seen(db) == [0, 2]
