"""A fast processor: a stream with its default settings, against no Kafka at all."""

import time

from bench.payments import SCHEMA, Payments

# The session has its rows already decoded, and commits as often as a stream does. In a single
# transaction it would be slower, since old row versions could not be pruned.
LOCAL = """
CREATE TABLE local (n int PRIMARY KEY, p payment);
INSERT INTO local SELECT n, ('a' || n % {accounts}, n)::payment FROM generate_series(0, {last}) n;
CREATE PROCEDURE add_local() LANGUAGE plpgsql AS $$
BEGIN
    FOR low IN 0 .. {last} BY 1000 LOOP
        PERFORM add_payment(p) FROM local WHERE n >= low AND n < low + 1000;
        COMMIT;
    END LOOP;
END $$;
"""


def run(bench):
    payments = Payments(bench, bench.scaled(1_000_000), accounts=10_000)

    def session_rate():
        local = LOCAL.format(accounts=payments.accounts, last=payments.count - 1)
        with bench.database(SCHEMA + local) as db:
            db.execute("VACUUM ANALYZE local")
            started = time.monotonic()
            db.execute("CALL add_local()")
            seconds = time.monotonic() - started
            payments.check(db)
        return payments.count / seconds

    yield bench.compare(
        "a PL/pgSQL upsert a record, against one session over a local table",
        payments.stream_rate,
        session_rate,
        must=1.0,
        aim=1.6,
    )
