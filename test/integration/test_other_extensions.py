"""Extensions that take a table over in the planner, or guard it in the executor, are heeded."""

from pathlib import Path

import pytest

from harness.group import Group
from harness.postgres import Postgres
from harness.topic import Record
from loading import Table, both_paths, feed, refusal
from test_orders import create_stream, report

ORDER_STATE = "kafkastream_orders_internal.order_state"
STATE_TABLE = "CREATE TABLE state (id int PRIMARY KEY, kafka_partition int)"


@pytest.fixture(scope="module")
def shared_postgres(stage):
    """In this file, the server behind `db` has the two modules of hook_modules/."""
    stage.install_module(Path(__file__).with_name("hook_modules"))
    with Postgres(stage, {"shared_preload_libraries": "kafkastream,takeover,gatekeeper"}) as server:
        yield server


def take_over(db, table, *, inherit=True):
    chunk = f"chunks.{str(table).rpartition('.')[2]}"
    db.execute("CREATE SCHEMA IF NOT EXISTS chunks")
    db.execute(f"CREATE TABLE {chunk} (LIKE {table} INCLUDING ALL)")
    if inherit:
        db.execute(f"ALTER TABLE {chunk} INHERIT {table}")


def refuse(db, table, command):
    db.execute(f"COMMENT ON TABLE {table} IS %s", command)


def test_a_running_stream_follows_a_takeover_that_changes_nothing_in_the_table(db, topic):
    table = Table(db, "id int", topic=topic, workers=1)
    topic.send({"id": -1})
    assert table.caught_up() == [(-1,)]

    take_over(db, table, inherit=False)
    topic.produce({"id": n} for n in range(1000))
    assert table.caught_up() == [(n,) for n in range(1000)]
    assert db.count(f"ONLY {table}") == 1


@both_paths
def test_every_kind_of_change_reaches_a_table_that_is_taken_over(offline_db, through_sql):
    table = Table(
        offline_db,
        "id int PRIMARY KEY, a text, b text",
        {"single_partition": True},
        envelope="debezium",
        ordering="partition",
        through_sql=through_sql,
    )
    take_over(offline_db, table)
    for n in (1, 2, 3):
        table.feed({"op": "c", "after": {"id": n, "a": "a", "b": "b"}})
    table.feed({"op": "u", "after": {"id": 1, "a": "x", "b": "y"}})
    table.feed({"op": "u", "after": {"id": 2, "a": "z", "b": "__debezium_unavailable_value"}})
    table.feed({"op": "d", "before": {"id": 3}})
    assert table.rows() == [(1, "x", "y"), (2, "z", "b")]

    table.feed({"op": "d", "before": {"id": 2}}, {"id": 2}, [("__debezium.newkey", {"id": 4})])
    assert table.rows() == [(1, "x", "y"), (4, "z", "b")]
    assert offline_db.count(f"ONLY {table}") == 0
    assert table.feed({"op": "t"}).rows() == []


def test_a_takeover_of_deletes_alone_is_heeded(offline_db):
    db = offline_db
    db.execute("CREATE TABLE undeletable (id int PRIMARY KEY)")
    db.create_stream("s", "unused", target="undeletable", mode="upsert", paused=True)
    feed(db, "s", {"id": 1}, "1")
    feed(db, "s", None, "1")
    assert db.rows("TABLE undeletable") == [(1,)]


def test_a_table_that_is_taken_over_cannot_be_a_state_table(db, topic):
    group = Group(topic, STATE_TABLE, target="state", state_tables=["state"])
    member = group.add(db.server)
    group.settle()
    take_over(member, "state", inherit=False)
    topic.send({"id": 1})
    member.wait_for_status("s", lambda status: "taken over" in (status.current_error or ""))
    assert member.count("ONLY state") == 0

    group.drop(member)
    assert "taken over" in refusal(group.join, member)


def test_orders_are_not_matched_in_a_table_that_is_taken_over(offline_db):
    create_stream(offline_db, "unused", paused=True)
    take_over(offline_db, ORDER_STATE)
    assert "taken over" in refusal(feed, offline_db, "orders", report("F", lastQty=4))


@both_paths
def test_the_permission_hook_is_asked_about_each_kind_of_change(offline_db, through_sql):
    table = Table(offline_db, "id int PRIMARY KEY, n int", mode="upsert", through_sql=through_sql)
    for command in ("INSERT", "UPDATE"):
        refuse(offline_db, table, command)
        assert f"refuses {command}" in table.refusal({"id": 1, "n": 1})

    refuse(offline_db, table, "DELETE")
    table.feed({"id": 1, "n": 1})
    assert "refuses DELETE" in table.refusal(None, key="1")
    assert table.rows() == [(1, 1)]


@pytest.mark.parametrize("command", ["SELECT", "INSERT"])
def test_the_permission_hook_is_asked_about_orders(offline_db, command):
    create_stream(offline_db, "unused", paused=True)
    refuse(offline_db, ORDER_STATE, command)
    assert f"refuses {command}" in refusal(feed, offline_db, "orders", report("F", lastQty=4))


def test_the_permission_hook_is_asked_before_state_is_deleted_or_restored(db, topic):
    topic.produce(Record({"id": n}) for n in range(10))
    group = Group(topic, STATE_TABLE, target="state", state_tables=["state"])
    member = group.add(db.server)
    group.settle()
    refuse(member, "state", "DELETE")
    assert "refuses DELETE" in refusal(group.drop, member)

    refuse(member, "state", "INSERT")
    group.drop(member)
    group.join(member)
    member.wait_for_status("s", lambda status: "refuses INSERT" in (status.last_error or ""))
    assert member.count("state") == 0

    refuse(member, "state", None)
    group.settle()
    assert member.count("state") == 10
