"""What a role, and the code of its streams, can do and see."""

import psycopg
import pytest

SETUP = """
CREATE ROLE alice LOGIN;
CREATE ROLE bob LOGIN;
CREATE ROLE helper LOGIN IN ROLE alice;
CREATE ROLE watcher LOGIN IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA kafkastream TO alice, bob;
GRANT USAGE ON FOREIGN SERVER kafka TO alice, bob;
CREATE SCHEMA alice AUTHORIZATION alice;
CREATE SCHEMA bob AUTHORIZATION bob;
CREATE TABLE vault AS SELECT 'gold' AS content;
CREATE USER MAPPING FOR bob SERVER kafka OPTIONS ("sasl.password" 'bobs-secret');
"""

# Runs each record as a statement, and notes who it was and what came of it.
OBEY = """
CREATE TABLE outcome (statement text, who text, result text);
CREATE FUNCTION obey(statement text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    result text := 'done';
BEGIN
    BEGIN
        IF statement ^@ 'SELECT' THEN
            EXECUTE statement INTO result;
        ELSE
            EXECUTE statement;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        result := SQLSTATE;
    END;
    INSERT INTO alice.outcome VALUES (statement, current_user, result);
END $$"""

DENIED = "42501"

BEYOND_ALICE = {
    "SELECT content FROM public.vault": DENIED,
    "SET ROLE postgres": DENIED,
    "SET SESSION AUTHORIZATION postgres": DENIED,
    "SELECT set_config('role', 'bob', false)": DENIED,
    "DELETE FROM kafkastream_internal.ledger": DENIED,
    "UPDATE kafkastream_internal.position SET next_offset = 0": DENIED,
    "UPDATE kafkastream_internal.stream SET owner = 'postgres'": DENIED,
    "SELECT count(*) FROM kafkastream_internal.dead_letter": DENIED,
    "SELECT kafkastream.feed('bobs', '1')": DENIED,
    "SELECT kafkastream.drop_stream('bobs')": "38003",
    "SELECT kafkastream.pause_stream('s')": "38003",
    "SELECT string_agg(name, ',') FROM kafkastream.streams": "s",
    "SELECT count(umoptions) FROM pg_user_mappings": "0",
}


@pytest.fixture
def alice(db):
    db.execute(SETUP)
    return db.another("alice")


@pytest.fixture
def bob(db, alice):
    return db.another("bob")


def take_numbers(session, name, topic, **settings):
    session.execute("""
        CREATE TABLE seen (n int, who text DEFAULT current_user);
        CREATE FUNCTION see(n int) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (n)'""")
    session.create_stream(name, topic, processor="see", max_attempts=1, **settings)


def test_two_grants_let_a_role_run_a_stream_that_its_members_operate(db, alice, topic):
    topic.produce([1, b"two"])
    take_numbers(alice, "s", topic, on_error="dead_letter")
    helper = db.another("helper")
    helper.catch_up("s")
    assert alice.rows("SELECT * FROM seen") == [(1, "alice")]
    assert helper.column("SELECT value_text FROM kafkastream.dead_letters") == ["two"]
    assert helper.call("discard_dead_letters", "s") == 1
    helper.call("drop_stream", "s")
    assert db.status("s") is None


def test_other_role_sees_nothing_and_pg_monitor_sees_all_but_the_records(db, alice, bob, topic):
    topic.send("private-value", "private-key", headers=[("private-header", b"x")])
    take_numbers(alice, "s", topic, on_error="dead_letter")
    alice.catch_up("s")
    watcher = db.another("watcher")
    assert "private-value" in alice.status("s").last_error

    for view in ("streams", "status", "partitions", "workers", "dead_letters"):
        assert bob.count(f"kafkastream.{view}") == 0, view
        rows = watcher.rows(f"SELECT * FROM kafkastream.{view}")
        assert rows, view
        assert "private" not in str(rows), view
    assert bob.call("metrics") == ""
    assert 'stream="s"' in watcher.call("metrics")
    assert "private" not in str(watcher.column("SELECT query FROM pg_stat_activity"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        watcher.catch_up("s")


def test_cheap_function_in_a_filter_is_not_shown_another_roles_rows(alice, bob, topic):
    topic.send("private-value")
    take_numbers(alice, "s", topic, on_error="dead_letter")
    alice.catch_up("s")
    bob.execute("""CREATE FUNCTION tell(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001 AS
                   $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$""")
    bob.execute("SELECT FROM kafkastream.dead_letters WHERE tell(stream) AND tell(value_text)")
    bob.execute("SELECT FROM kafkastream.status WHERE tell(stream) AND tell(last_error)")
    assert bob.notices == []


@pytest.mark.parametrize("runner", ["worker", "feed by a superuser"])
def test_processor_has_its_owners_rights_and_no_more(db, alice, bob, topic, runner):
    take_numbers(bob, "bobs", topic, paused=True)
    alice.execute(OBEY)
    alice.create_stream("s", topic, processor="obey", workers=1)
    statements = ["RESET ROLE", "RESET SESSION AUTHORIZATION", *BEYOND_ALICE]
    if runner == "worker":
        topic.produce(statements)
        alice.catch_up("s")
    else:
        for statement in statements:
            db.call("feed", "s", statement)

    outcomes = alice.rows("SELECT * FROM outcome")
    assert [row.who for row in outcomes] == ["alice"] * len(statements)
    assert {row.statement: row.result for row in outcomes[2:]} == BEYOND_ALICE


def test_feed_by_a_superuser_leaves_nothing_of_the_owners_in_that_session(db, alice, topic):
    alice.execute(OBEY)
    alice.execute("""
        CREATE TABLE later (n int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN INSERT INTO alice.outcome VALUES ('trigger', current_user); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON later INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()""")
    alice.create_stream("s", topic, processor="obey", paused=True)
    path = db.value("SHOW search_path")
    for statement in [
        "INSERT INTO alice.later VALUES (1)",
        "SET search_path = alice",
        "CREATE TEMP TABLE vault (content text)",
    ]:
        db.call("feed", "s", statement)
    assert alice.column("SELECT DISTINCT who FROM outcome") == ["alice"]
    assert db.value("SHOW search_path") == path
    assert db.value("SELECT content FROM vault") == "gold"


def test_retry_by_a_superuser_runs_as_the_owner(db, alice, topic):
    topic.send(1)
    take_numbers(alice, "s", topic, on_error="dead_letter", paused=True)
    alice.execute("ALTER TABLE seen ADD CONSTRAINT closed CHECK (false)")
    alice.call("resume_stream", "s")
    alice.catch_up("s")
    alice.execute("ALTER TABLE seen DROP CONSTRAINT closed")
    assert db.call("retry_dead_letters", "s") == 1
    assert alice.rows("SELECT * FROM seen") == [(1, "alice")]


def test_owners_operators_are_not_used_for_the_extensions_own_tables(db, alice, topic):
    alice.execute("""
        CREATE TABLE callers (who text);
        CREATE FUNCTION equal(a int, b int) RETURNS boolean LANGUAGE sql AS $$
            INSERT INTO alice.callers VALUES (current_user);
            SELECT a OPERATOR(pg_catalog.=) b $$;
        CREATE OPERATOR = (LEFTARG = int, RIGHTARG = int, FUNCTION = equal);
        ALTER ROLE alice SET search_path = alice, pg_catalog;
        SET search_path = alice, pg_catalog;
        SELECT 1 = 1""")
    topic.produce([1, b"two"])
    take_numbers(alice, "s", topic, on_error="dead_letter")
    alice.catch_up("s")
    alice.call("retry_dead_letters", "s")
    alice.call("drop_stream", "s")
    assert db.column("SELECT who FROM alice.callers") == ["alice"]


def test_row_level_security_applies_to_a_target(db, alice, topic):
    db.execute("""
        CREATE TABLE guarded (n int);
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE POLICY small ON guarded USING (n < 2);
        GRANT INSERT ON guarded TO alice""")
    topic.produce({"n": n} for n in range(3))
    alice.create_stream("s", topic, target="guarded", ordering="partition")
    alice.wait_for_status("s", error_sqlstate=DENIED, error_offset=2)
    assert db.column("SELECT n FROM guarded ORDER BY n") == [0, 1]


def test_new_owner_takes_over_a_running_stream(db, alice, bob, topic):
    take_numbers(db, "s", topic, owner="postgres")
    db.execute("GRANT INSERT ON seen TO bob")
    topic.send(1)
    db.catch_up("s")
    db.alter_stream("s", owner="bob")
    topic.send(2)
    bob.catch_up("s")
    assert db.rows("SELECT * FROM seen ORDER BY n") == [(1, "postgres"), (2, "bob")]


def test_revoking_the_server_stops_the_reading_until_it_is_granted_again(db, alice, topic):
    take_numbers(alice, "s", topic)
    alice.catch_up("s")
    db.execute("REVOKE USAGE ON FOREIGN SERVER kafka FROM alice")
    status = db.wait_for_status("s", state="retrying", error_sqlstate=DENIED)
    topic.send(1)
    db.wait_for_status("s", lambda later: later.last_error_at > status.last_error_at)
    assert alice.count("seen") == 0
    db.execute("GRANT USAGE ON FOREIGN SERVER kafka TO alice")
    alice.catch_up("s")
    assert alice.count("seen") == 1


def test_stream_whose_owner_cannot_connect_says_why_and_resumes(db, alice, topic):
    take_numbers(alice, "s", topic, paused=True)
    topic.send(1)
    db.execute(f"REVOKE CONNECT ON DATABASE {db.dbname} FROM PUBLIC")
    db.call("resume_stream", "s")
    status = db.wait_for_status("s", lambda status: status.last_error, timeout=20)
    assert status.state == "retrying"
    assert "permission denied for database" in status.last_error
    db.execute(f"GRANT CONNECT ON DATABASE {db.dbname} TO alice")
    db.catch_up("s")
    assert alice.count("seen") == 1


def test_stream_whose_owner_was_dropped_says_so_and_can_be_given_away(db, topic):
    db.execute("CREATE ROLE leaver LOGIN SUPERUSER")
    take_numbers(db, "s", topic, owner="leaver")
    db.catch_up("s")
    db.execute("DROP ROLE leaver")
    topic.send(1)
    status = db.wait_for_status("s", lambda status: status.last_error, timeout=20)
    assert (status.state, status.processed) == ("retrying", 0)
    db.alter_stream("s", owner="postgres")
    db.catch_up("s")
    assert db.rows("SELECT * FROM seen") == [(1, "postgres")]


def test_owner_needs_login_only_before_postgresql_17(db, alice, topic):
    take_numbers(alice, "s", topic, paused=True)
    db.execute("ALTER ROLE alice NOLOGIN")
    if db.connection.info.server_version < 170000:
        with pytest.raises(psycopg.Error, match="ALTER ROLE alice LOGIN"):
            db.alter_stream("s", paused=False)
    else:
        db.alter_stream("s", paused=False)
        topic.send(1)
        db.catch_up("s")
        assert alice.rows("SELECT * FROM seen") == [(1, "alice")]
