"""A dedup store stays exact when its entries come by SQL, as in the restore of a dump."""

import re

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState

from dedup_store import ENTRIES, FIRST_OPEN, MARKS, SUMMARY, keep_new, named, put
from harness.system import CommandError
from harness.wait import wait_until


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
