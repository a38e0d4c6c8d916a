"""Cases for `make test-cassert`, small enough to run with PostgreSQL's caches discarded."""

import pytest

from harness import cassert
from harness.topic import Record
from loading import Table, both_paths

pytestmark = pytest.mark.skipif(not cassert.wanted(), reason="is for make test-cassert")


def test_workers_run_with_assertions_and_discard_caches_when_asked(db, topic):
    db.execute("""
        CREATE TABLE seen (assertions text, discarding text);
        CREATE FUNCTION see(n int) RETURNS void LANGUAGE sql AS $$
            INSERT INTO seen
            VALUES (current_setting('debug_assertions'), current_setting('debug_discard_caches'))
        $$""")
    topic.send(1)
    db.create_stream("s", topic, processor="see")
    db.catch_up("s")
    assert db.rows("SELECT * FROM seen") == [("on", "1" if cassert.discards_caches() else "0")]


@both_paths
def test_table_takes_an_insert_an_update_and_a_delete(db, topic, through_sql):
    changes = [(1, {"id": 1, "v": "a"}), (2, {"id": 2}), (1, {"id": 1, "v": "b"}), (2, None)]
    topic.produce(Record(value, key) for key, value in changes)
    columns = "id int PRIMARY KEY, v text DEFAULT 'none'"
    table = Table(db, columns, topic=topic, mode="upsert", through_sql=through_sql)
    assert table.caught_up() == [(1, "b")]
