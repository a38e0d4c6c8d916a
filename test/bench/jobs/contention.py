"""Processors whose records, though of different keys, update the same rows."""

from bench.bench import require
from bench.payments import SCHEMA, Payments

SHARED = """
CREATE TABLE shared (id int PRIMARY KEY, total bigint NOT NULL);
INSERT INTO shared SELECT id, 0 FROM generate_series(0, 19) id;

CREATE FUNCTION twenty_rows(p payment) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_payment(p);
    UPDATE shared SET total = total + p.amount WHERE id = abs(hashint8(p.amount) % 20);
END $$;

CREATE FUNCTION one_counter(p payment) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.01);
    PERFORM add_payment(p);
    UPDATE shared SET total = total + p.amount WHERE id = 0;
END $$;
"""


def side(bench, processor, count, workers):
    payments = Payments(bench, bench.scaled(count), accounts=10_000)

    def rate():
        with bench.database(SCHEMA + SHARED) as db:
            result = bench.stream_rate(db, payments.topic, processor=processor, workers=workers)
            payments.check(db)
            total = db.value("SELECT sum(total) FROM shared")
            require(total, sum(range(payments.count)), "shared total")
        return result

    return rate


def run(bench):
    yield bench.compare(
        "each record also updates one of 20 shared rows, 16 workers against 1",
        side(bench, "twenty_rows", 300_000, workers=16),
        side(bench, "twenty_rows", 300_000, workers=1),
        must=0.7,
    )
    yield bench.compare(
        "a 10 ms processor that ends on one shared counter, 16 workers against 1",
        side(bench, "one_counter", 12_000, workers=16),
        side(bench, "one_counter", 800, workers=1),
        must=8,
    )
