"""What may run at once, and what must wait, under each ordering."""

import pytest

from audit import Audit
from harness.topic import Record


def run_behind_a_blocked_record(db, topic, first, later, *, overtaking, **settings):
    """Block `first`, produce `later`, and return the numbers that committed meanwhile.

    Values are numbers, with 0 for the blocked one. Records are taken in arrival order, so once
    the `overtaking` that may pass have committed, one that must not has had its chance too.
    """
    audit = Audit(db)
    audit.block(0)
    audit.create_stream(topic, **settings)
    topic.produce([first])
    audit.wait_until_blocked()
    for record in later:
        topic.produce([record])
    audit.wait_for_count(overtaking)
    passed = sorted(audit.numbers())

    audit.unblock()
    db.catch_up("audit")
    assert sorted(audit.numbers()) == list(range(len(later) + 1))
    return passed


@pytest.mark.every_librdkafka
def test_keys_of_one_partition_run_in_parallel_each_in_order(db, topic):
    audit = Audit(db, delay=0.002, slow_every=3)
    audit.produce(topic, 3000, keys=50)
    audit.create_stream(topic, workers=8)
    audit.check()
    assert db.value("SELECT count(DISTINCT pid) FROM audit") > 1
    assert audit.out_of_order(within="partition") > 0


def test_blocked_record_holds_back_only_its_key(db, topic):
    later = [Record(1, "a"), Record(2, "b"), Record(3, "a"), Record(4, "c")]
    assert run_behind_a_blocked_record(db, topic, Record(0, "a"), later, overtaking=2) == [2, 4]


def test_equal_keys_wait_for_each_other_across_partitions(db, make_topic):
    later = [Record(1, "a", partition=1), Record(2, "b", partition=1)]
    first = Record(0, "a", partition=0)
    topic = make_topic(partitions=2)
    assert run_behind_a_blocked_record(db, topic, first, later, overtaking=1) == [2]


def test_equal_keys_never_overlap_across_topics(db, make_topic):
    topics = [make_topic(), make_topic()]
    audit = Audit(db, delay=0.001, slow_every=5)
    for topic in topics:
        audit.produce(topic, 600, keys=6)
    audit.create_stream(",".join(map(str, topics)), workers=6, batch_size=5)
    audit.check()


def test_null_keys_are_unordered(db, topic):
    later = [Record(1), Record(2)]
    assert run_behind_a_blocked_record(db, topic, Record(0), later, overtaking=2) == [1, 2]


def test_empty_key_is_a_key(db, topic):
    later = [Record(1, b""), Record(2)]
    assert run_behind_a_blocked_record(db, topic, Record(0, b""), later, overtaking=1) == [2]


def test_partition_ordering_holds_back_only_the_blocked_partition(db, make_topic):
    later = [Record(1, "b", partition=0), Record(2, partition=0), Record(3, "a", partition=1)]
    passed = run_behind_a_blocked_record(
        db, make_topic(partitions=2), Record(0, "a", 0), later, overtaking=1, ordering="partition"
    )
    assert passed == [3]


def test_partition_ordering_keeps_strict_offset_order(db, make_topic):
    topic = make_topic(partitions=4)
    audit = Audit(db, delay=0.001, slow_every=7)
    audit.produce(topic, 2000, keys=100)
    audit.create_stream(topic, ordering="partition", workers=8, batch_size=20)
    audit.check()
    assert audit.out_of_order(within="partition") == 0


def test_no_ordering_lets_a_record_overtake_its_own_key(db, topic):
    later = [Record(1, "a"), Record(2, "a")]
    passed = run_behind_a_blocked_record(
        db, topic, Record(0, "a"), later, overtaking=2, ordering="none"
    )
    assert passed == [1, 2]


def test_one_worker_runs_the_same_processor_sequentially(db, topic):
    audit = Audit(db)
    audit.produce(topic, 2000)
    audit.create_stream(topic, workers=1, batch_size=50)
    audit.check()
    assert audit.numbers() == list(range(2000))
    assert db.value("SELECT count(DISTINCT pid) FROM audit") == 1


def test_one_hot_key_is_batched_and_stays_in_order(db, topic):
    audit = Audit(db)
    audit.produce(topic, 2000, keys=1)
    audit.create_stream(topic, workers=8)
    audit.check()
    assert db.value("SELECT count(DISTINCT xid::text) FROM audit") < 2000


def test_batch_size_bounds_a_transaction(db, topic):
    audit = Audit(db)
    audit.produce(topic, 500)
    audit.create_stream(topic, batch_size=7)
    audit.check()
    assert 1 < max(db.column("SELECT count(*) FROM audit GROUP BY xid")) <= 7


# Under each expression record 1 shares the blocked record's ordering key and record 2 does not,
# though their Kafka keys say the opposite.
@pytest.mark.parametrize(
    "order_by",
    [
        "value::int % 2 = 1 OR value::int = 0",
        "raw_value IN ('0', '1')",
        "split_part(key_text, '/', 1) || (raw_value = '2')",
        "kafkastream.header_value(headers, 'tenant')",
    ],
)
def test_order_by_replaces_the_kafka_key(db, topic, order_by):
    first = Record(0, "x/1", headers=[("tenant", b"a")])
    later = [
        Record(1, "x/2", headers=[("tenant", b"a")]),
        Record(2, "x/1", headers=[("tenant", b"b")]),
    ]
    passed = run_behind_a_blocked_record(db, topic, first, later, overtaking=1, order_by=order_by)
    assert passed == [2]


def test_null_from_order_by_is_unordered(db, topic):
    passed = run_behind_a_blocked_record(
        db, topic, Record(0, "a"), [Record(1, "a")], overtaking=1, order_by="nullif(key_text, 'a')"
    )
    assert passed == [1]


def test_order_by_a_json_field_keeps_children_behind_their_parent(db, topic):
    db.execute("""
        CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node);
        CREATE FUNCTION add_node(n node) RETURNS void LANGUAGE sql AS $$
            SELECT pg_sleep(0.003) WHERE n.parent IS NULL;
            INSERT INTO node VALUES (n.id, n.parent) $$""")
    topic.produce(
        Record({"id": n, "parent": n - n % 5 if n % 5 else None}, key=str(n)) for n in range(1000)
    )
    db.create_stream(
        "s",
        topic,
        processor="add_node",
        order_by="coalesce(value->>'parent', value->>'id')",
        workers=8,
        batch_size=2,
        max_attempts=1,
    )
    db.catch_up("s")
    assert db.count("node") == 1000
    assert db.status("s").retries == 0


def test_order_by_decodes_only_what_it_names(db, topic):
    db.execute("""
        CREATE TABLE seen (value bytea);
        CREATE FUNCTION see(v bytea) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (v)'""")
    topic.send(b"\xff not JSON", key=b"\xff not text")
    db.create_stream("s", topic, processor="see", order_by="topic || partition")
    db.catch_up("s")
    assert db.column("SELECT value FROM seen") == [b"\xff not JSON"]
