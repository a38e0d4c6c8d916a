"""What it costs a processor to move its key's timer with every record.

The accounts get payments in turn, and time out if six of their turns pass without one. With 10,000
accounts, the stream's buffer holds many payments of each, and their moves become one write. With
500,000 accounts, every payment is a write.
"""

from bench import payments, timers
from bench.bench import require

SCHEMA = """
CREATE TABLE timeouts (account text);
CREATE FUNCTION add_payment_and_wait(p payment, kafka_event_time timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO balances AS b VALUES (p.account, p.amount)
    ON CONFLICT (account) DO UPDATE SET total = b.total + excluded.total;
    PERFORM kafkastream.set_timer(kafka_event_time + '{timeout} ms');
END $$;
CREATE FUNCTION note_timeout(t kafkastream.timer) RETURNS void LANGUAGE sql AS
    'INSERT INTO timeouts VALUES (t.key_text)';
"""


class TimedPayments(payments.Payments):
    def __init__(self, bench, count, accounts):
        self.bench = bench
        self.count = count
        self.accounts = accounts
        self.timeout = 6 * accounts
        self.start = timers.yesterday()
        records = (
            (f"a{n % accounts}", f'{{"account": "a{n % accounts}", "amount": {n}}}')
            for n in range(count)
        )
        self.topic = timers.timed_topic(bench, records, self.start)

    def rate_with_timers(self):
        settings = {"processor": "add_payment_and_wait", "on_timer": "note_timeout"}
        with self.bench.database(payments.SCHEMA + SCHEMA.format(timeout=self.timeout)) as db:
            rate = self.bench.stream_rate(db, self.topic, idle_after="1 day", **settings)
            self.check(db)
            pending = db.rows(
                "SELECT key_text, extract(epoch FROM fire_at) * 1000 FROM kafkastream.timers"
            )
            last = range(max(self.count - self.accounts, 0), self.count)
            expected = [(f"a{n % self.accounts}", self.start + n + self.timeout) for n in last]
            require(sorted(pending), sorted(expected), "timers")
            require(db.count("timeouts"), 0, "number of timeouts")
        return rate


def run(bench):
    for accounts in (10_000, bench.scaled(500_000)):
        workload = TimedPayments(bench, bench.scaled(2_000_000), accounts)
        yield bench.compare(
            f"an upsert that moves a timer, against the upsert without time, {accounts:,} keys",
            workload.rate_with_timers,
            workload.stream_rate,
            must=0.6,
            aim=0.85,
        )
