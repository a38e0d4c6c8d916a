"""A stream keeps the function that it was given, and takes no code from a stranger."""

import re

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
