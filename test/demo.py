"""`make demo`: one stream from start to finish, on private servers that go when it ends.

KEEP=1 opens psql at the end. BROKERS=host:port uses that cluster instead of a private one and
produces nothing to it; TOPIC=name then says what to read.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

from harness.build import Build
from harness.kafka import Broker
from harness.postgres import Postgres
from harness.stage import staged
from harness.system import CommandError, run_main
from harness.topic import Record

PAYMENTS = 30_000
ACCOUNTS = 1000
READ_SECONDS = 15


def say(text):
    print(f"\n== {text}")


def show(db, sql):
    """Print SQL and run it in psql, as the reader would."""
    sql = textwrap.dedent(sql).strip()
    print(textwrap.indent(sql, "   "))
    quiet = sql.startswith("SELECT kafkastream.")
    options = ["-Xq", "-v", "ON_ERROR_STOP=1", "-P", "footer=off", "-c", sql]
    output = db.server.client("psql", *options, dbname=db.dbname)
    if output and not quiet:
        print("\n" + textwrap.indent(output.rstrip(), "   ") + "\n")


def connect_to_kafka(db, bootstrap):
    say("Name the Kafka cluster")
    literal = db.value("SELECT quote_literal(%s)", bootstrap)
    show(
        db,
        f"""
        CREATE EXTENSION kafkastream;
        CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream
          OPTIONS ("bootstrap.servers" {literal});""",
    )


def watch(db, stream, until, seconds=120):
    """Print progress twice a second until `until(status)`, or for that long."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.5)
        status = db.status(stream)
        if status.state == "failed":
            raise CommandError(f"The stream has failed: {status.last_error}")
        total = status.processed + (status.lag or 0)
        bar = "#" * (30 * status.processed // total if total and status.lag is not None else 0)
        print(
            f"   [{bar:.<30}] {status.processed:>9,} done  {status.workers or 0:>2} workers "
            f"{status.records_per_second or 0:>8,.0f} records/s  {status.state}"
        )
        if until(status):
            return


def payments_story(db, broker):
    say(f"Produce {PAYMENTS:,} payments for {ACCOUNTS:,} accounts, all to ONE partition")
    payments = [
        {"account": f"account-{n % ACCOUNTS:03}", "amount": n % 97 + 1} for n in range(PAYMENTS)
    ]
    broker.create_topic("payments").produce(Record(p, key=p["account"]) for p in payments)
    connect_to_kafka(db, broker.bootstrap)

    say("Run them through a slow SQL function, with one worker")
    show(
        db,
        """
        CREATE TYPE payment AS (account text, amount numeric);
        CREATE TABLE balances (account text PRIMARY KEY, payments int, total numeric);
        CREATE FUNCTION add_payment(p payment) RETURNS void LANGUAGE sql AS $$
          SELECT pg_sleep(0.004);  -- stands for real work
          INSERT INTO balances AS b VALUES (p.account, 1, p.amount) ON CONFLICT (account)
          DO UPDATE SET payments = b.payments + 1, total = b.total + p.amount $$;""",
    )
    show(
        db,
        """
        SELECT kafkastream.create_stream('balances', server => 'kafka', topic => 'payments',
                                         processor => 'add_payment', workers => 1);""",
    )
    watch(db, "balances", lambda status: status.processed >= 500)

    say("Give it 32 workers; each account's payments still run in order")
    show(db, "SELECT kafkastream.alter_stream('balances', workers => 32);")
    watch(db, "balances", lambda status: status.processed >= PAYMENTS // 2)

    say("Crash PostgreSQL in mid-stream; the stream comes back by itself")
    db.server.restart("immediate")
    watch(db, "balances", lambda status: status.processed >= PAYMENTS)

    say("The results")
    show(db, "CALL kafkastream.catch_up('balances');")
    show(db, "SELECT stream, state, processed, lag, last_error FROM kafkastream.status;")
    show(db, "SELECT * FROM balances ORDER BY account LIMIT 3;")
    totals = "SELECT sum(payments) AS payments, sum(total) AS total FROM balances;"
    show(db, totals)

    sent = (PAYMENTS, sum(payment["amount"] for payment in payments))
    print("Kafka was sent {} payments with a total of {}.".format(*sent))
    if db.row(totals) != sent:
        raise CommandError("The totals differ.")
    print("The totals agree: nothing was lost and nothing ran twice.")


def own_cluster_story(db, brokers, topic):
    connect_to_kafka(db, brokers)
    show(db, "SELECT * FROM kafkastream.topics('kafka') ORDER BY 1, 2 LIMIT 30;")
    if not topic:
        print("Add TOPIC=name to run a stream on one of these.")
        return

    say(f"Count the records of {topic} by key, for up to {READ_SECONDS} seconds")
    show(
        db,
        r"""
        CREATE TABLE keys (key bytea PRIMARY KEY, records bigint, bytes bigint);
        CREATE FUNCTION count_key(rs kafkastream.kafka_record[]) RETURNS void LANGUAGE sql AS $$
          INSERT INTO keys AS k
          SELECT coalesce(key, ''), count(*), coalesce(sum(length(value)), 0)
          FROM unnest(rs) GROUP BY 1 ORDER BY 1 ON CONFLICT (key) DO UPDATE
          SET records = k.records + excluded.records, bytes = k.bytes + excluded.bytes $$;""",
    )
    literal = db.value("SELECT quote_literal(%s)", topic)
    show(
        db,
        f"""
        SELECT kafkastream.create_stream('demo', server => 'kafka', topic => {literal},
                                         processor => 'count_key');""",
    )
    watch(db, "demo", lambda status: status.state == "running" and status.lag == 0, READ_SECONDS)

    say("The results")
    show(db, "SELECT stream, state, processed, lag, last_error FROM kafkastream.status;")
    show(
        db,
        """
        SELECT encode(key, 'escape') AS key, records, bytes FROM keys
        ORDER BY records DESC LIMIT 10;""",
    )


def open_psql(db):
    say(r"Over to you. Try: TABLE kafkastream.status \gx    Leaving psql removes everything.")
    # Ctrl-C is psql's now. A handler, unlike SIG_IGN, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.call([db.server.stage.bindir / "psql"], env=db.server.environment(db.dbname))


def main():
    brokers, topic = os.environ.get("BROKERS"), os.environ.get("TOPIC")
    if topic and not brokers:
        sys.exit("TOPIC needs BROKERS")

    with contextlib.ExitStack() as stack:
        build = Build()
        say(f"Build the extension and start a private server ({build})")
        stage = stack.enter_context(staged(build))
        server = stack.enter_context(Postgres(stage, {"fsync": "on"}))
        db = server.create_database("demo", extension=False)
        if brokers:
            own_cluster_story(db, brokers, topic)
        else:
            say("Start a private Apache Kafka")
            broker = stack.enter_context(Broker(stage.scratch))
            print(f"   listening on {broker.bootstrap}")
            payments_story(db, broker)
        if os.environ.get("KEEP", "") not in ("", "0"):
            open_psql(db)
    print("The private servers are stopped and their files removed.")


if __name__ == "__main__":
    run_main(main)
