"""A stream that stores each record's event time and cutoff, with times as seconds from a start."""

from datetime import datetime, timedelta, timezone

from harness.topic import Record
from harness.wait import wait_until

START = datetime(2024, 1, 1, tzinfo=timezone.utc)
NEVER = float("-inf")

# A record fails for as long as its offset is in `poison`.
SCHEMA = f"""
CREATE FUNCTION seconds(t timestamptz) RETURNS float8 LANGUAGE sql
    RETURN extract(epoch FROM t) - {START.timestamp()};
CREATE TABLE seen (partition int, "offset" bigint, at float8, cutoff float8);
CREATE TABLE poison ("offset" bigint);
CREATE FUNCTION see(kafka_partition int, kafka_offset bigint, kafka_event_time timestamptz,
                    kafka_late_before timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF kafka_offset IN (TABLE poison) THEN
        RAISE EXCEPTION 'offset % is poisoned', kafka_offset;
    END IF;
    INSERT INTO seen
    VALUES (kafka_partition, kafka_offset, seconds(kafka_event_time), seconds(kafka_late_before));
END $$;
"""

FROM_VALUE = "value->>'at'"


def record(seconds, partition=0, key=None, **fields):
    """A record that has the time both in its value and as its Kafka timestamp."""
    at = START + timedelta(seconds=seconds)
    value = {"at": at.isoformat(), **fields}
    return Record(value, key, partition, timestamp=round(at.timestamp() * 1000))


def records(*times, partition=0):
    return [record(seconds, partition) for seconds in times]


def cutoffs_of(times, max_delay=5):
    """Each record's cutoff, by the rule for a partition that is never idle."""
    highest, cutoffs = NEVER, []
    for seconds in times:
        cutoffs.append(highest - max_delay)
        highest = max(highest, seconds)
    return cutoffs


class Timed:
    """The stream `s`."""

    def __init__(self, db):
        self.db = db
        db.execute(SCHEMA)

    def create_stream(self, topic, **settings):
        self.db.create_stream(
            "s", topic, **{"processor": "see", "event_time": FROM_VALUE, **settings}
        )

    def poison(self, *offsets):
        self.db.execute("INSERT INTO poison SELECT unnest(%s::bigint[])", list(offsets))

    def cure(self):
        self.db.execute("DELETE FROM poison")

    def column(self, name, partition=0):
        return self.db.column(
            f'SELECT {name} FROM seen WHERE partition = %s ORDER BY "offset", ctid', partition
        )

    def status(self):
        """With the watermark in seconds, or NEVER."""
        return self.db.row(
            """SELECT coalesce(seconds(watermark), '-infinity') AS watermark,
                      watermark_held_by AS held_by, late, early,
                      processed, filtered, duplicates, dead_letters, retries, state, lag
               FROM kafkastream.status WHERE stream = 's'"""
        )

    def caught_up(self):
        self.db.catch_up("s")
        return self.status()

    def wait_for(self, condition, what):
        def matching():
            status = self.status()
            return status if condition(status) else None

        return wait_until(matching, what)

    def wait_until_held(self, reason):
        return self.wait_for(lambda s: reason in s.held_by, f"the watermark to be held: {reason}")

    def wait_for_watermark(self, seconds):
        return self.wait_for(lambda s: s.watermark >= seconds, f"the watermark {seconds}")
