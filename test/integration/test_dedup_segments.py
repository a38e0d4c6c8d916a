"""A dedup store stays exact as its segments are closed and summarised."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from dedup_store import ENTRIES, FIRST_OPEN, MARKS, SUMMARY, keep_new, named, pages_touched, put
from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until


@pytest.mark.parametrize(
    "batch_size",
    [pytest.param(100, id="single", marks=pytest.mark.slow), pytest.param(1000, id="packed")],
)
def test_each_id_passes_once_while_workers_close_segments(db, make_topic, batch_size):
    topic, generator = make_topic(partitions=4), random.Random(1)
    ids = [*range(150_000)]
    for n in range(50, len(ids), 12):
        ids[n] = ids[generator.randrange(n) if n % 8 == 2 else n - generator.randrange(1, 50)]
    topic.produce(Record({"id": id_}, partition=n % 4) for n, id_ in enumerate(ids))
    keep_new(db, "s", topic, workers=6, batch_size=batch_size)
    db.catch_up("s", "3 min")

    distinct = len(set(ids))
    assert db.row("SELECT count(*) AS a, count(DISTINCT id) AS b FROM s") == (distinct, distinct)
    assert db.value(MARKS) > distinct / 2
    assert put(db, map(str, set(ids))) == []


def test_ids_in_closed_segments_are_known_shown_and_forgotten(db, close_segments):
    ids = [*named("id", 2000), "long" * 100_000]
    assert put(db, ids) == ids
    close_segments(2)
    assert put(db, ids) == []
    assert put(db, ids, "other") == ids

    lookup = "SELECT store FROM kafkastream.dedup_state WHERE id_text = 'id 7' ORDER BY 1"
    assert db.column(lookup) == ["other", "s"]
    assert pages_touched(db, lookup) < 60
    assert db.call("forget", "s", "id 7")
    assert db.column(lookup) == ["other"]
    assert put(db, ids) == ["id 7"]


def test_of_many_sessions_that_race_for_an_expired_id_in_a_closed_segment_one_wins(
    db, close_segments
):
    ids = named("id", 500)
    put(db, ids)
    close_segments()
    db.execute(f"UPDATE {ENTRIES} SET expires_at = now() WHERE id LIKE 'id %'")

    def race(_):
        with db.another() as session:
            return [id_ for id_ in ids if session.call("put_if_absent", "s", id_)]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(id_ for won in pool.map(race, range(6)) for id_ in won) == sorted(ids)


@pytest.mark.parametrize(
    "change", ["DELETE FROM {}", "UPDATE {} SET expires_at = now()"], ids=["gone", "expired"]
)
def test_sessions_that_race_for_old_ids_of_a_closed_segment_do_not_deadlock(
    db, close_segments, change
):
    ids = named("id", 20_000)
    put(db, ids)
    close_segments()
    db.execute(change.format(ENTRIES) + " WHERE id LIKE 'id %'")
    db.execute(f"""
        CREATE PROCEDURE race(INOUT won int DEFAULT 0) LANGUAGE plpgsql AS $$
        BEGIN
            FOR n IN 0..{len(ids) - 1} LOOP
                won := won + kafkastream.put_if_absent('s', 'id ' || n)::int;
                COMMIT;
            END LOOP;
        END $$""")

    def race(_):
        with db.another() as session:
            session.execute("SET synchronous_commit = off")
            return session.value("CALL race()")

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(race, range(4))) == len(ids)


def test_waiting_for_a_shard_does_not_count_towards_the_timeout(db, topic):
    db.execute("""
        CREATE FUNCTION claim(id text) RETURNS void LANGUAGE sql AS
            $$ SELECT kafkastream.put_if_absent('s', id) $$""")
    put(db, ["creates the store"])
    db.create_stream("s", topic, processor="claim", timeout="1 s", max_attempts=1)
    toast_tables = db.column(f"""
        SELECT reltoastrelid::regclass::text FROM pg_class
        WHERE oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = '{ENTRIES}'::regclass)""")
    waiting = "pg_locks WHERE locktype = 'object' AND waitstart < now() - interval '1.5 s'"

    # A session that stores a long id holds its shard while it waits for the TOAST table.
    long_id = random.Random(0).randbytes(8000).hex()
    with db.another() as blocker, db.another() as holder, ThreadPoolExecutor() as pool:
        with blocker.transaction():
            blocker.execute(";".join(f"REINDEX TABLE {table}" for table in toast_tables))
            stored = pool.submit(put, holder, [long_id])
            wait_until(lambda: db.count("pg_locks WHERE NOT granted"), "the wait for TOAST")
            topic.send(long_id)
            wait_until(lambda: db.count(waiting) or db.status("s").state == "failed", "a long wait")
        assert stored.result() == [long_id]
    db.catch_up("s")


@pytest.mark.parametrize(("ending", "answer"), [("COMMIT", False), ("ROLLBACK", True)])
def test_id_that_is_uncommitted_when_its_segment_closes_is_waited_for(
    db, close_segments, ending, answer
):
    first, second = db.another(), db.another()
    put(db, ["another"])
    with ThreadPoolExecutor() as pool, first:
        first.execute("BEGIN")
        assert first.call("put_if_absent", "s", "id")
        close_segments()
        outcome = pool.submit(second.call, "put_if_absent", "s", "id")
        db.wait_for_lock_wait()
        first.execute(ending)
        assert outcome.result() is answer


def test_waiter_finds_an_id_that_its_rival_moved_to_a_newer_segment(db, close_segments):
    first, second = db.another(), db.another()
    put(db, ["id"])
    with ThreadPoolExecutor() as pool, first:
        first.execute("BEGIN")
        assert first.call("forget", "s", "id")
        outcome = pool.submit(second.call, "forget", "s", "id")
        db.wait_for_lock_wait()
        close_segments()
        assert first.call("put_if_absent", "s", "id")
        first.execute("COMMIT")
        assert outcome.result() is True
    assert put(db, ["id"]) == ["id"]


def test_batch_that_waits_while_its_segment_closes_stores_its_ids_in_the_next(
    db, close_segments, topic
):
    keep_new(db, "s", topic, workers=1)
    topic.produce({"id": id_} for id_ in named("to let batches grow", 3000))
    db.catch_up("s")

    # These all go to one shard, so the batch stores none of them until it has waited.
    first_shard = """
        SELECT id FROM unnest(%s::text[]) id, kafkastream_internal.dedup_hash(id) hash
        WHERE hash >> 59 = 0 ORDER BY hash"""
    ids = db.column(first_shard, named("id", 3000))
    with db.another() as rival:
        rival.execute("BEGIN")
        assert put(rival, ids[:1])
        topic.produce({"id": id_} for id_ in ids)
        db.wait_for_lock_wait()
        close_segments()
        rival.execute("ROLLBACK")
    db.catch_up("s")
    assert db.count("s") == db.count("kafkastream.dedup_state WHERE store = 's'") == 3000 + len(ids)
    assert put(db, ids) == []


def test_old_snapshot_sees_its_own_ids_and_slows_nobody(db, close_segments):
    def cost(prefix):
        """The pages of the summary and its index that 500 new ids touch."""
        pages = f"""
            SELECT sum(pg_stat_get_xact_blocks_fetched(relation))::int8
            FROM unnest('{{{SUMMARY}, {SUMMARY}_pkey}}'::regclass[]) relation"""
        with db.transaction():
            before = db.value(pages)
            db.execute(
                f"SELECT kafkastream.put_if_absent('s', '{prefix}' || generate_series(1, 500))"
            )
            return db.value(pages) - before

    put(db, ["before"])
    close_segments(4)
    with db.another() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert old.count("kafkastream.dedup_state WHERE id = 'before'") == 1
        close_segments(8)
        among_dead_rows = cost("late")
        assert put(old, ["before", "late1", "own"]) == ["own"]
        assert old.count("kafkastream.dedup_state WHERE id = 'own'") == 1
        assert db.call("forget", "s", "before")
        assert old.count("kafkastream.dedup_state WHERE id = 'before'") == 1
        old.execute("ROLLBACK")

    # The summary has grown deeper meanwhile, so compare with the same one without its dead rows.
    db.execute(f"VACUUM (INDEX_CLEANUP on) {SUMMARY}")
    assert among_dead_rows < cost("clean") * 1.25


def test_purger_closes_the_segments_of_a_store_that_has_no_stream(db):
    ids = named("id", 50_000)
    assert len(put(db, ids)) == len(ids)
    wait_until(lambda: min(db.column(FIRST_OPEN)) > 0, "the summary")
    assert put(db, ids) == []


def test_purger_comes_back_for_a_summary_that_was_locked(db):
    """A commit wakes the purger a moment before it releases its locks, such as a restore's."""
    locker = db.another()
    with locker.transaction():
        locker.execute(f"LOCK {SUMMARY} IN SHARE MODE")
        with db.transaction():
            put(db, named("id", 50_000))
            db.call("put_if_absent", "brief", "id", "1 ms")

        # The purger deletes expired ids after it has tried to close segments.
        wait_until(lambda: db.count(ENTRIES) == 50_000, "the purger")
        assert max(db.column(FIRST_OPEN)) == 0
    wait_until(lambda: min(db.column(FIRST_OPEN)) > 0, "the summary")


@pytest.mark.slow
def test_purger_vacuums_a_summary_whose_rows_are_replaced_quickly(db, close_segments):
    db.execute(f"ALTER TABLE {SUMMARY} SET (autovacuum_enabled = off)")

    def is_vacuumed():
        close_segments()
        return db.value("SELECT pg_stat_get_vacuum_count(%s::regclass)", SUMMARY)

    wait_until(is_vacuumed, "a vacuum", timeout=120)
    assert put(db, named("filler", 5000), "filler") == []


def test_segments_close_while_a_partition_is_being_restored(postgres, make_postgres, topic):
    # A restore loads the state tables last, so this index can keep its transaction open.
    schema = """
        CREATE TABLE state (kafka_partition int PRIMARY KEY);
        CREATE FUNCTION gate(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
        BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END $$;
        CREATE INDEX ON state (gate(kafka_partition));
        CREATE FUNCTION note(records kafkastream.kafka_record[]) RETURNS void LANGUAGE sql
            AS 'INSERT INTO state VALUES (0) ON CONFLICT DO NOTHING'"""
    group = Group(topic, schema, processor="note", dedup_by="raw_value", state_tables=["state"])
    ids = named("id", 60_000)
    topic.produce(ids)
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])

    second = group.prepare(make_postgres())
    second.execute("SELECT pg_advisory_lock(1)")
    group.join(second)
    wait_until(lambda: min(second.column(FIRST_OPEN)) > 0, "the summary")
    assert second.count(ENTRIES) == 0
    second.execute("SELECT pg_advisory_unlock(1)")
    topic.produce([*ids, "new"])
    group.settle()
    assert second.status("s").duplicates == len(ids)
    assert second.count("kafkastream.dedup_state") == len(ids) + 1


@pytest.mark.slow
@pytest.mark.parametrize(("oldest_stay", "most"), [(False, 80_000), (True, 170_000)])
def test_summary_sheds_the_marks_of_purged_ids(db, close_segments, oldest_stay, most):
    """Behind older ids that stay, stale marks go only as the 256 leaves fill up."""
    lasting = named("lasting", 1000)
    if oldest_stay:
        put(db, lasting)
    while db.count("filler") < 500_000:
        db.execute(f"""
            DELETE FROM {ENTRIES}
            WHERE store_id = (SELECT id FROM {ENTRIES}_store WHERE name = 'filler')""")
        db.execute(f"VACUUM (INDEX_CLEANUP on) {ENTRIES}")
        close_segments()
    assert db.value(MARKS) < most
    assert put(db, lasting) == ([] if oldest_stay else lasting)


@pytest.mark.parametrize(
    "change",
    [
        # A node can get this long if its marks are of very many segments.
        f"UPDATE {SUMMARY} SET node = node || decode(repeat('ff', 30000), 'hex')",
        f"VACUUM FULL {SUMMARY}, {ENTRIES}",
        f"TRUNCATE {SUMMARY}",
    ],
    ids=["toasted", "moved", "truncated"],
)
def test_ids_are_known_whatever_happens_to_the_rows_of_the_summary(db, close_segments, change):
    ids = named("id", 20_000)
    put(db, ids)
    close_segments(2)
    assert db.count(SUMMARY) > 16

    db.execute(change if "UPDATE" not in change else f"LOCK {SUMMARY}; {change}")
    ids = ids[::10]
    assert put(db, ids) == []
    close_segments()
    assert put(db, ids) == []


def test_ids_survive_a_crash_and_are_found_on_a_standby(make_postgres, broker, topic):
    db = make_postgres().create_database(broker=broker)
    ids = named("id", 20_000)
    topic.produce({"id": id_} for id_ in ids)
    keep_new(db, "s", topic, batch_size=500)
    db.catch_up("s")
    assert put(db, ["single"])
    assert db.count(SUMMARY) > 0
    db.server.crash()
    assert put(db, [*ids, "single"]) == []
    standby = make_postgres(primary=db.server).connect(db.dbname)
    for id_ in [*ids[::500], "single"]:
        assert standby.column("SELECT store FROM kafkastream.dedup_state WHERE id_text = %s", id_)
