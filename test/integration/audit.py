"""A processor that records every call it commits, and the verdict on what it recorded."""

from typing import NamedTuple

from harness.topic import Record
from harness.wait import wait_until

# The table has no unique index, so nothing but the engine keeps a record from appearing twice.
# `alone` is false if another open transaction had run the same key.
SCHEMA = """
CREATE TABLE audit (
    seq bigserial, topic text, partition int, "offset" bigint, key text, n int, alone boolean,
    pid int DEFAULT pg_backend_pid(), xid xid8 DEFAULT pg_current_xact_id());
CREATE TABLE audit_gate (n int);
CREATE TABLE audit_poison (n int);

CREATE FUNCTION audit_record(r kafkastream.kafka_record, n int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (topic, partition, "offset", key, n, alone)
    VALUES (r.topic, r.partition, r."offset", convert_from(r.key, 'UTF8'), n,
            pg_try_advisory_xact_lock(hashtextextended(encode(r.key, 'hex'), 0)));
    IF EXISTS (SELECT FROM audit_poison p WHERE p.n = audit_record.n) THEN
        RAISE EXCEPTION 'record number % is poisoned', n USING ERRCODE = '22023';
    END IF;
    WHILE EXISTS (SELECT FROM audit_gate g WHERE g.n = audit_record.n) LOOP
        PERFORM pg_sleep(0.02);
    END LOOP;
    IF n % {slow_every} = 0 THEN
        PERFORM pg_sleep({delay});
    END IF;
END $$;
"""


class Verdict(NamedTuple):
    lost: int = 0
    repeated: int = 0
    unexpected: int = 0
    out_of_order: int = 0
    overlapping: int = 0


EXACT = Verdict()


class Audit:
    """Numbers the records that it produces. Every `slow_every`th takes `delay` seconds."""

    processor = "audit_record"

    def __init__(self, db, *, delay=0, slow_every=1):
        self.db = db
        self.expected = set()
        self._next = 0
        db.execute(SCHEMA.format(delay=delay, slow_every=slow_every))

    def create_stream(self, topic, name="audit", **settings):
        self.db.create_stream(name, topic, processor=self.processor, **settings)

    def records(self, count, *, keys=20, partition=-1, expected=True):
        """The next records, on `keys` keys in turn; with null keys if `keys` is None."""
        numbers = range(self._next, self._next + count)
        self._next += count
        if expected:
            self.expected.update(numbers)
        return [Record(n, keys and f"key-{n % keys}", partition) for n in numbers]

    def produce(self, topic, count, *, producer=None, **options):
        topic.produce(self.records(count, **options), producer)

    def block(self, *numbers):
        """These records wait inside the processor until `unblock`."""
        self.db.execute("INSERT INTO audit_gate SELECT unnest(%s::int[])", list(numbers))

    def unblock(self):
        self.db.execute("DELETE FROM audit_gate")

    def wait_until_blocked(self):
        """The pids of the blocked workers, once there is one. For an audit with no delay."""
        return wait_until(
            lambda: self.db.column(
                "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
                " AND backend_type = 'kafkastream worker' AND wait_event = 'PgSleep'"
            ),
            "a worker to block",
        )

    def poison(self, *numbers):
        """These records raise an error until `cure`."""
        self.db.execute("INSERT INTO audit_poison SELECT unnest(%s::int[])", list(numbers))

    def cure(self):
        self.db.execute("DELETE FROM audit_poison")

    def count(self):
        return self.db.count("audit")

    def numbers(self):
        """What has committed, in the order in which it ran."""
        return self.db.column("SELECT n FROM audit ORDER BY seq")

    def wait_for_count(self, count):
        wait_until(lambda: self.count() >= count, f"{count} audited records")

    def out_of_order(self, within="topic, partition, key"):
        return self.db.value(
            f"""SELECT count(*) FROM (
                    SELECT "offset" < lag("offset") OVER (PARTITION BY {within} ORDER BY seq) late
                    FROM audit WHERE key IS NOT NULL) calls WHERE late"""
        )

    def verdict(self):
        numbers = self.numbers()
        seen = set(numbers)
        return Verdict(
            lost=len(self.expected - seen),
            repeated=len(numbers) - len(seen),
            unexpected=len(seen - self.expected),
            out_of_order=self.out_of_order(),
            overlapping=self.db.count("audit WHERE NOT alone"),
        )

    def check(self, stream="audit"):
        """Catch up, and require that every record ran exactly once, in its key's order."""
        self.db.catch_up(stream, "2 min")
        assert self.verdict() == EXACT
        assert self.db.status(stream).lag == 0
