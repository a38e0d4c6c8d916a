"""A dedup store stays exact as its ids are packed, and its segments are closed and summarised."""

import itertools
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState

from harness.group import Group
from harness.system import CommandError
from harness.topic import Record
from harness.wait import wait_until

ENTRIES = "kafkastream_internal.dedup"
SUMMARY = "kafkastream_internal.dedup_summary"

# For each shard, the first segment that is not closed.
FIRST_OPEN = f"""
SELECT coalesce(max(end_segment), 0)
FROM generate_series(0, 15) shard LEFT JOIN {SUMMARY} ON key >> 59 = shard
GROUP BY shard ORDER BY shard"""

LAST_USED = f"""
SELECT coalesce(max(segment), 0)
FROM generate_series(0, 15) shard LEFT JOIN {ENTRIES} ON hash >> 59 = shard
GROUP BY shard ORDER BY shard"""

MARKS = f"SELECT sum(count) FROM {SUMMARY}"

# Two ids with one hash.
TWINS = ("twin 260395", "twin 2335576")


def put(db, ids, store="s"):
    """Those of the ids that were new."""
    query = "SELECT id FROM unnest(%s::text[]) id WHERE kafkastream.put_if_absent(%s, id)"
    return db.column(query, list(ids), store)


def named(prefix, count):
    return [f"{prefix} {n}" for n in range(count)]


def keep_new(db, name, topic, **settings):
    db.execute(f"CREATE TABLE {name} (id text)")
    db.create_stream(name, topic, target=name, dedup_by="value->>'id'", **settings)


def pages_touched(db, query):
    plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def held(db, store="s"):
    query = "SELECT id_text FROM kafkastream.dedup_state WHERE store = %s"
    return sorted(db.column(query, store))


def is_packed(db, id_):
    query = f"""
        SELECT kind = 'p' FROM {ENTRIES} d,
             kafkastream_internal.dedup_entries(kind, segment, hash, d.id, ordinal, "offset") e
        WHERE e.id = %s"""
    return db.value(query, id_.encode())


@pytest.fixture
def close_segments(db, make_topic):
    """Fills another store until each shard has closed its open segments, `times` over."""
    topic, numbers = make_topic(), itertools.count()
    keep_new(db, "filler", topic, batch_size=500)

    def close(times=1):
        for _ in range(times):
            last = list(map(max, db.column(LAST_USED), db.column(FIRST_OPEN)))

            def fill(last=last):
                topic.produce({"id": f"filler {next(numbers)}"} for _ in range(5000))
                db.catch_up("filler")
                return all(map(int.__gt__, db.column(FIRST_OPEN), last))

            wait_until(fill, "the segments to be closed", timeout=120)

    return close


@pytest.fixture
def stream(db, broker, make_topic):
    """stream(ids) gives the stream `s` these ids at once, so that it packs most of them."""
    topic = make_topic(partitions=2)
    keep_new(db, "s", topic, workers=1, batch_size=10_000)
    producer = broker.transactional_producer()

    def send(ids, wait=True):
        producer.begin_transaction()
        records = (Record({"id": id_}, partition=n % 2) for n, id_ in enumerate(ids))
        topic.produce(records, producer=producer)
        producer.commit_transaction(60)
        if wait:
            db.catch_up("s")

    send.topic = topic
    return send


@pytest.fixture
def packed(db, stream):
    """Ids of the store `s` that are in one pack, among 8,000 others."""
    stream(named("id", 8000))
    return db.column(f"""
        SELECT convert_from(e.id, 'UTF8')
        FROM (SELECT * FROM {ENTRIES} WHERE kind = 'p' ORDER BY length(id) DESC LIMIT 1) d,
             kafkastream_internal.dedup_entries(kind, segment, hash, d.id, ordinal, "offset") e""")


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


def test_restored_store_is_exact_before_and_after_its_summary_is_rebuilt(
    db, close_segments, tmp_path
):
    ids = []
    for prefix in ("first", "second", "third"):
        close_segments()
        ids += put(db, named(prefix, 1000))
    db.server.client("pg_dump", "-Fc", "-f", tmp_path / "dump", dbname=db.dbname)
    copy = db.server.create_database(extension=False)
    db.server.client("pg_restore", "-e", "-j", "2", "-d", copy.dbname, tmp_path / "dump")

    # The first commit starts the purger, which rebuilds the summary.
    copy.execute("BEGIN")
    assert put(copy, ids) == []
    assert put(copy, named("filler", 5000), "filler") == []
    assert copy.count("kafkastream.dedup_state WHERE id = 'third 7'") == 1
    assert copy.count(SUMMARY) == 0
    copy.execute("COMMIT")
    ids += put(copy, named("after", 3000))
    wait_until(lambda: min(copy.column(FIRST_OPEN)) > 0, "the summary")
    assert len(ids) == 6000
    assert put(copy, ids) == []


def restore_ids(db, copy, directory, *options):
    """Restores only the dedup entries, so that no other table's key can stop the restore."""
    dump, listing = directory / "dump", directory / "listing"
    db.server.client("pg_dump", "-Fc", "-f", dump, dbname=db.dbname)
    lines = db.server.client("pg_restore", "-l", dump).splitlines(keepends=True)
    listing.write_text("".join(line for line in lines if re.search(r" dedup_\d+ ", line)))
    db.server.client("pg_restore", "-e", "-a", "-L", listing, *options, "-d", copy.dbname, dump)


def test_ids_restored_without_triggers_wait_for_a_new_summary(db, stream, tmp_path):
    stream(named("id", 8000))
    copy = db.server.create_database(broker=stream.topic.broker)
    keep_new(copy, "s", stream.topic, paused=True)
    put(copy, named("other", 50_000))
    wait_until(lambda: min(copy.column(FIRST_OPEN)) > 65, "the summary")
    restore_ids(db, copy, tmp_path, "--disable-triggers")

    with pytest.raises(ObjectNotInPrerequisiteState, match=f"TRUNCATE {SUMMARY}"):
        put(copy, ["id 1"])
    copy.call("resume_stream", "s")
    wait_until(lambda: "triggers disabled" in (copy.status("s").current_error or ""), "the error")

    copy.execute(f"TRUNCATE {SUMMARY}")
    copy.catch_up("s")
    assert (copy.status("s").duplicates, copy.count("s")) == (8000, 0)


def test_entries_are_purged_while_the_summary_is_suspect(db, stream):
    stream(named("id", 100))
    db.execute(f"ALTER TABLE {ENTRIES}_0 ENABLE TRIGGER ALL")
    db.call("drop_stream", "s")
    wait_until(lambda: db.count(ENTRIES) == 0, "the entries to be purged")


@pytest.mark.parametrize("has_triggers", [True, False])
def test_restored_packs_are_not_mixed_with_those_of_a_running_stream(
    db, stream, tmp_path, has_triggers
):
    stream(named("id", 8000))
    copy = db.server.create_database(broker=stream.topic.broker)
    keep_new(copy, "s", stream.topic, workers=1, batch_size=10_000)
    copy.catch_up("s")

    if has_triggers:
        with pytest.raises(CommandError, match="cannot add restored dedup ids"):
            restore_ids(db, copy, tmp_path)
    else:
        restore_ids(db, copy, tmp_path, "--disable-triggers")
        with pytest.raises(ObjectNotInPrerequisiteState, match="cannot add restored dedup ids"):
            copy.execute(f"TRUNCATE {SUMMARY}")


def load_as_0_1_0(db, table, ids, segment):
    """Stores ids for `s` as version 0.1.0 did, with the segment and the store in the hash."""
    db.execute(
        f"""
        INSERT INTO {table}
        SELECT kafkastream_internal.dedup_hash(new) | (%s::int8 << 53)
                   | (hashtext(new) & 130816) | id,
               'infinity', now(), -1, id, -1, convert_to(new, 'UTF8')
        FROM {ENTRIES}_store, unnest(%s::text[]) new WHERE name = 's'""",
        segment,
        ids,
    )


@pytest.mark.parametrize("role", ["origin", "replica"])
@pytest.mark.parametrize("through_the_shard", [False, True])
def test_entry_that_is_loaded_by_sql_into_a_closed_segment_is_known(
    db, close_segments, through_the_shard, role
):
    put(db, ["another"])
    close_segments()
    shard = db.value("SELECT kafkastream_internal.dedup_hash('id'::text) >> 59")
    db.execute(f"SET session_replication_role = {role}")
    load_as_0_1_0(db, f"{ENTRIES}_{shard}" if through_the_shard else ENTRIES, ["id"], 0)
    assert put(db, ["id", "another"]) == []


def test_large_store_of_0_1_0_is_exact_before_and_after_it_is_summarised_in_steps(db, stream):
    ids = db.column("""
        SELECT 'old ' || n FROM generate_series(1, 640000) n
        WHERE kafkastream_internal.dedup_hash('old ' || n) >> 59 = 3""")
    put(db, ["another"])
    some = ids[::100]
    with db.transaction():
        for segment, part in [(0, ids[:100]), (1, ids[100:-100]), (63, ids[-100:])]:
            load_as_0_1_0(db, ENTRIES, part, segment)
        assert put(db, some) == []
    stream([*some, "new"])
    db.call("put_if_absent", "s", "to wake the purger", "1 ms")
    wait_until(lambda: db.column(FIRST_OPEN)[3] >= 64, "the summary")
    stream(ids)
    assert db.column("TABLE s") == ["new"]
    assert db.count(f"kafkastream.dedup_state WHERE id_text = '{ids[-1]}'") == 1
    assert db.call("forget", "s", ids[-1])
    assert put(db, ids[-2:]) == ids[-1:]


@pytest.mark.slow
def test_backlog_of_segments_as_in_a_large_dump_is_closed_in_one_transaction(db):
    ids = db.column("""
        SELECT 'id ' || n FROM generate_series(1, 30000) n
        WHERE kafkastream_internal.dedup_hash('id ' || n) >> 59 = 3""")
    put(db, ["another"])
    with db.transaction():
        # More entries than are marked at a time, most of them under made-up hashes.
        db.execute(
            f"""
            INSERT INTO {ENTRIES}_3
            SELECT coalesce(kafkastream_internal.dedup_hash(new), (3::int8 << 59) | (n << 34)),
                   'infinity', now(), -1, id, -1, convert_to(coalesce(new, ''), 'UTF8'),
                   's', 64 + n %% 300 * 2
            FROM {ENTRIES}_store,
                 ROWS FROM (generate_series(1::int8, 280000), unnest(%s::text[])) r (n, new)
            WHERE name = 's'""",
            ids,
        )
        assert put(db, ids[:20]) == []
    wait_until(lambda: db.column(FIRST_OPEN)[3] > 0, "the summary")
    assert db.value(MARKS) >= 280_000
    assert db.value(f"SELECT count(DISTINCT xmin::text) FROM {SUMMARY}") == 1
    assert put(db, ids) == []


@pytest.mark.parametrize("closed", [False, True])
def test_packed_id_is_shown_forgotten_and_stored_again(db, packed, close_segments, closed):
    if closed:
        close_segments()
    id_, number = packed[1], int(packed[1].split()[1])
    lookup = f"""SELECT partition, "offset" FROM kafkastream.dedup_state WHERE id = '{id_}'"""
    assert db.rows(lookup) == [(number % 2, number // 2)]
    assert pages_touched(db, lookup) < 60
    assert put(db, packed) == []

    assert [db.call("forget", "s", id_) for _ in range(2)] == [True, False]
    assert db.rows(lookup) == []
    assert held(db) == sorted(set(named("id", 8000)) - {id_})
    assert put(db, packed) == [id_]
    assert db.rows(lookup) == [(None, None)]
    assert put(db, packed) == []
    assert put(db, packed, "other") == packed


@pytest.mark.parametrize(("ending", "answer"), [("COMMIT", True), ("ROLLBACK", False)])
def test_forgetting_a_packed_id_holds_up_only_that_id(db, packed, ending, answer):
    first, second = db.another(), db.another()
    with ThreadPoolExecutor() as pool, first:
        first.execute("BEGIN")
        assert first.call("forget", "s", packed[0])
        second.execute("SET lock_timeout = '20 s'")
        assert put(second, packed[1:]) == []
        assert second.call("forget", "s", packed[1])
        outcome = pool.submit(second.call, "put_if_absent", "s", packed[0])
        db.wait_for_lock_wait()
        first.execute(ending)
        assert outcome.result() is answer


@pytest.mark.parametrize("batch_fails", [False, True])
def test_id_in_an_uncommitted_pack_is_waited_for(db, stream, close_segments, batch_fails):
    stream(named("to let batches grow", 8000))
    db.execute(f"""
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF (SELECT count(*) FROM new) > 500 THEN
                PERFORM pg_advisory_xact_lock_shared(1);
                ASSERT NOT {batch_fails} OR nextval('tries') > 1;
            END IF;
            RETURN NULL;
        END $$;
        CREATE SEQUENCE tries;
        CREATE TRIGGER gate AFTER INSERT ON s REFERENCING NEW TABLE new EXECUTE FUNCTION gate();
        SELECT pg_advisory_lock(1)""")
    ids = named("id", 4000)
    stream(ids, wait=False)
    at_gate = "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    wait_until(lambda: db.count(at_gate), "the batch to reach the gate")
    close_segments()

    with ThreadPoolExecutor() as pool, db.another() as caller:
        pid = caller.value("SELECT pg_backend_pid()")
        outcome = pool.submit(
            lambda: [id_ for id_ in ids[:1000] if caller.call("put_if_absent", "s", id_)]
        )
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pid), "the call to wait")
        db.execute("SELECT pg_advisory_unlock(1)")
        won = outcome.result()
    db.catch_up("s")
    assert sorted(won + db.column("SELECT id FROM s WHERE id LIKE 'id %'")) == sorted(ids)


def test_ids_with_one_hash_and_long_ids_are_told_apart_among_packed_ones(db, stream):
    hashes = {db.value("SELECT kafkastream_internal.dedup_hash(%s::text)", id_) for id_ in TWINS}
    assert len(hashes) == 1
    stream(named("to let batches grow", 8000))
    long = ["x" * length for length in (0, 127, 128, 475, 476, 3000, 100_000)]
    ids = named("id", 4000)
    stream([*ids[:2000], TWINS[0], *long, *ids[2000:]])
    assert is_packed(db, TWINS[0])
    assert put(db, [*TWINS, *long]) == [TWINS[1]]

    assert all(db.call("forget", "s", id_) for id_ in TWINS)
    others = named("other", 4000)
    stream([*others[:2000], *TWINS, *TWINS, *long, *others[2000:]])
    assert db.status("s").duplicates == len(TWINS) + len(long)
    assert db.call("forget", "s", TWINS[1])
    assert put(db, TWINS) == [TWINS[1]]


def test_seeking_back_takes_only_the_rewound_ids_out_of_packs(db, packed, stream, close_segments):
    close_segments()
    ids = named("id", 8000)
    forgotten = ids[2001], ids[6000], ids[6001]
    assert all(db.call("forget", "s", id_) for id_ in forgotten)
    db.execute("DELETE FROM s")
    db.call("seek_stream", "s", stream.topic.name, 1, 1500)
    db.catch_up("s")
    assert sorted(db.column("TABLE s")) == sorted(ids[3001::2])
    assert held(db) == sorted(set(ids) - set(forgotten[:2]))
    assert put(db, ids) == [*forgotten[:2]]


def test_packs_and_their_tombstones_are_purged_once_they_expire(db, packed):
    assert db.call("forget", "s", packed[0])
    assert db.value(f"SELECT kind FROM {ENTRIES} ORDER BY expires_at DESC LIMIT 1") == "t"
    db.execute(f"UPDATE {ENTRIES} SET expires_at = now()")
    assert put(db, packed) == packed
    db.call("put_if_absent", "s", "to wake the purger", "1 ms")
    wait_until(lambda: db.count(ENTRIES) == len(packed), "the purge")


@pytest.mark.slow
def test_store_agrees_with_a_set_under_random_batches_calls_and_vacuums(db, stream):
    generator, model, passed = random.Random(7), set(), 0

    def some(count):
        return [f"id {generator.randrange(150_000)}" for _ in range(count)]

    for _ in range(25):
        ids = some(generator.choice([50, 1000, 8000]))
        stream(ids)
        passed += len(set(ids) - model)
        model |= set(ids)
        assert db.status("s").processed == passed

        ids = [*{*some(300), *ids[:40]}]
        query = "SELECT id FROM unnest(%s::text[]) id WHERE kafkastream.forget('s', id)"
        assert set(db.column(query, ids)) == model & set(ids)
        model -= set(ids)

        ids = [*some(300), *ids[:100]]
        assert set(put(db, ids)) == set(ids) - model
        model |= set(ids)
        if generator.random() < 0.2:
            db.execute(f"VACUUM (INDEX_CLEANUP on) {ENTRIES}, {SUMMARY}")
    assert held(db) == sorted(model)
