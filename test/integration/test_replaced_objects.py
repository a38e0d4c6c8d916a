"""A stream keeps the function that it was given, and takes no code from a stranger."""

import re

import psycopg
import pytest

from loading import feed, refusal

ROLES = """
CREATE ROLE app LOGIN; CREATE ROLE author; CREATE ROLE stranger;
GRANT CREATE ON SCHEMA public TO author, stranger, app;
GRANT USAGE ON FOREIGN SERVER kafka TO app;
CREATE TABLE seen (what text);
GRANT INSERT ON seen TO app
"""
TABLE = "CREATE TABLE t (n int PRIMARY KEY, kafka_partition int); GRANT ALL ON t TO app"


def see(what, parameter="n int"):
    return f"""CREATE FUNCTION see({parameter}) RETURNS void LANGUAGE sql
               AS $$ INSERT INTO seen VALUES ('{what}') $$"""


def run_as(db, role, sql):
    db.execute(f"SET ROLE {role}; {sql}; RESET ROLE")


def follow_hint(db, message):
    db.execute("SELECT " + re.search(r"kafkastream\.alter_stream\(.*\)", message)[0])


def define(db, **settings):
    db.create_stream("s", "unused", owner="app", paused=True, **settings)


def runs(db, value=1):
    """Which function gets a record."""
    with db.transaction(rollback=True):
        feed(db, "s", value)
        return db.value("TABLE seen")


def restored(db):
    copy = db.server.create_database(extension=False)
    dump = db.server.client("pg_dump", dbname=db.dbname)
    db.server.client("psql", "-X", "-v", "ON_ERROR_STOP=1", dbname=copy.dbname, input=dump)
    return copy


@pytest.fixture
def offline_db(offline_db):
    offline_db.execute(ROLES)
    return offline_db


def test_a_running_stream_ignores_an_overload_and_waits_at_a_strangers_function(db, topic):
    db.execute(ROLES)
    run_as(db, "author", see("first"))
    db.create_stream("s", topic, processor="see", owner="app")
    run_as(db, "stranger", see("overload", "n text"))
    topic.send(1)
    db.catch_up("s", "20 s")
    assert db.value("SELECT processor FROM kafkastream.streams") == "public.see"

    db.execute(f"DROP FUNCTION see(int); SET ROLE stranger; {see('second')}; RESET ROLE")
    topic.send(2)
    status = db.wait_for_status("s", state="retrying", error_sqlstate="42501")
    assert 'belongs to role "stranger"' in status.current_error
    assert db.column("TABLE seen") == ["first"]

    follow_hint(db, status.current_error)
    db.catch_up("s")
    assert db.column("TABLE seen") == ["first", "second"]


@pytest.mark.parametrize("name", ["see", "see(int)"])
def test_only_naming_a_strangers_function_accepts_it(offline_db, name):
    db = offline_db
    run_as(db, "author", see("first"))
    define(db, processor=name)
    db.execute("DROP FUNCTION see")
    run_as(db, "stranger", see("second"))
    db.call("pause_stream", "s")
    assert refusal(runs, db).startswith("42501")
    assert refusal(db.alter_stream, "s", workers=2).startswith("42501")

    db.alter_stream("s", processor=name)
    assert runs(db) == "second"

    # The first owner is no longer accepted.
    db.execute("DROP FUNCTION see")
    run_as(db, "author", see("third"))
    assert '"author"' in refusal(runs, db)


@pytest.mark.parametrize("role", ["author", "app", "postgres"])
def test_its_owner_or_whoever_may_alter_the_stream_can_replace_a_function(offline_db, role):
    run_as(offline_db, "author", see("first"))
    define(offline_db, processor="see")
    offline_db.execute("DROP FUNCTION see")
    run_as(offline_db, role, see("second"))
    assert runs(offline_db) == "second"


def test_an_overload_does_not_stand_in_for_a_function_that_is_dropped(offline_db):
    db = offline_db
    db.execute(see("first"))
    define(db, processor="see")
    db.execute(f"{see('overload', 'n text')}; DROP FUNCTION see(int)")
    message = refusal(runs, db)
    assert message.startswith("42883 function public.see(integer) does not exist")
    follow_hint(db, message)
    assert runs(db) == "overload"


def test_a_function_stays_the_same_under_a_new_owner_a_renamed_type_or_other_quotes(offline_db):
    db = offline_db
    db.execute(f"{TABLE}; {see('first', 'r t')}; SET quote_all_identifiers = on")
    define(db, processor="see", target="t")
    db.execute(f"RESET quote_all_identifiers; DROP FUNCTION see; {see('second', 'r t')}")
    assert runs(db, {"n": 1}) == "second"

    db.alter_stream("s", reset=["target"])
    db.execute("ALTER FUNCTION see OWNER TO stranger; ALTER TABLE t RENAME TO renamed")
    assert runs(db, {"n": 1}) == "second"


def test_a_dump_keeps_the_signature_and_the_accepted_owner(offline_db):
    db = offline_db
    run_as(db, "author", see("first"))
    define(db, processor="see")
    db.execute(see("overload", "n text"))
    copy = restored(db)
    assert runs(copy) == "first"
    copy.call("pause_stream", "s")
    assert runs(copy) == "first"

    db.execute("DROP FUNCTION see(int)")
    run_as(db, "stranger", see("second"))
    copy = restored(db)
    copy.call("pause_stream", "s")
    assert '"stranger"' in refusal(runs, copy)


@pytest.mark.parametrize("grouped", [False, True], ids=["target", "state table"])
def test_a_strangers_table_is_refused_until_it_is_accepted(offline_db, grouped):
    db = offline_db
    db.execute(see("first", "v jsonb"))
    run_as(db, "author", TABLE)
    settings = {"group_id": "g", "state_tables": ["t"]} if grouped else {"target": "t"}
    define(db, processor="see", **settings)
    db.execute("ALTER TABLE t OWNER TO stranger")
    assert runs(db, {"n": 1}) == "first"

    db.execute("DROP TABLE t")
    run_as(db, "stranger", TABLE)
    message = refusal(runs, db, {"n": 1})
    assert 'public.t now belongs to role "stranger"' in message
    assert refusal(db.alter_stream, "s", workers=2).startswith("42501")
    follow_hint(db, message)
    assert runs(db, {"n": 1}) == "first"


def normalize(result):
    return f"CREATE FUNCTION norm(jsonb) RETURNS text LANGUAGE sql IMMUTABLE RETURN '{result}'"


@pytest.mark.parametrize("setting", ["order_by", "dedup_by"])
def test_a_strangers_function_in_an_expression_is_refused_until_it_is_accepted(offline_db, setting):
    db = offline_db
    db.execute(see("ran"))
    run_as(db, "author", normalize("first"))
    define(db, processor="see", **{setting: "norm(value)"})
    assert runs(db) == "ran"

    # As a stream of version 0.1.0 is found by the update, or in a dump.
    db.execute("UPDATE kafkastream_internal.stream SET accepted_owners = NULL")
    db.execute("SELECT kafkastream_internal.adopt_stream(id) FROM kafkastream_internal.stream")
    assert runs(restored(db)) == "ran"

    db.execute("DROP FUNCTION norm")
    run_as(db, "stranger", normalize("second"))
    for refused in (lambda: runs(db), lambda: db.alter_stream("s", workers=2)):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="stranger") as error:
            refused()
    follow_hint(db, error.value.diag.message_hint)
    assert runs(db) == "ran"
