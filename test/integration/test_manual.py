"""The SQL in the README and the manual does what they say, and the reference is complete.

A page's test runs all of the page's examples, or unpacks them, so that it cannot miss a new one.
"""

import re
from decimal import Decimal

import pytest

from harness.system import ROOT
from harness.topic import Record
from harness.wait import wait_until
from test_takeover import OldConsumer

SQL_BLOCK = re.compile(r"```sql\n(.*?)```", re.DOTALL | re.IGNORECASE)


def examples(page):
    return SQL_BLOCK.findall((ROOT / page).read_text())


def psql(db, sql, **options):
    """The rows that psql prints when this is pasted into it."""
    arguments = ["-XAtq", "-v", "ON_ERROR_STOP=1"]
    output = db.server.client("psql", *arguments, dbname=db.dbname, input=sql, **options)
    return [line for line in output.splitlines() if line]


def test_every_page_with_sql_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("test/integration/test_*.py"))
    tested = set(re.findall(r'(?:examples\(|finditer\(\(ROOT / )"(\S+\.md)"', tests))
    pages = [path.relative_to(ROOT) for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))]
    assert {str(page) for page in pages if examples(page)} == tested


def run_readme(postgres, broker):
    """Runs its SQL as the role that it creates. Returns a session, and the closing query."""
    streaming, connecting = examples("README.md")
    db = postgres.create_database(extension=False)
    psql(db, connecting.replace("localhost:9092", broker.bootstrap))
    psql(db, f"\\connect - app\n{streaming}")
    assert db.column("SELECT owner FROM kafkastream.streams") == ["app"] * 3
    return db, streaming.splitlines()[-1]


def check_readme_outcome(db, status):
    done = ["balances|running|1|0|", "load|running|1|0|", "per_minute|running|1|0|"]
    wait_until(lambda: sorted(psql(db, status)) == done, "the streams to run with no error")
    assert db.rows("TABLE payments") == [("a1", Decimal("19.99"), None)]
    assert db.rows("TABLE balances") == [("a1", Decimal("19.99"))]
    assert db.rows("SELECT payers, total FROM per_minute_open") == [(1, Decimal("19.99"))]


def test_readme_waits_for_its_topic_then_loads_and_sums_a_payment(postgres, broker, make_topic):
    db, status = run_readme(postgres, broker)
    wait_until(lambda: "".join(psql(db, status)).count('topic "payments" does not exist') == 3)
    make_topic("payments")
    check_readme_outcome(db, status)
    assert "payments" in db.column("SELECT topic FROM kafkastream.topics('kafka')")


@pytest.mark.slow
def test_readme_needs_no_topic_on_a_broker_that_creates_them(postgres, make_broker):
    check_readme_outcome(*run_readme(postgres, make_broker({"auto.create.topics.enable": "true"})))


def test_processor_examples_keep_the_latest_reading_and_count_them(db, make_topic):
    each, feeding, batches = examples("docs/processors.md")
    readings = make_topic("readings")
    readings.produce(Record({"sensor": "s", "celsius": c}, "s") for c in (20, 21.5, -300))

    psql(db, each + batches)
    db.catch_up("latest")
    db.catch_up("counts")

    assert any(row.startswith("attic|31.5|") for row in psql(db, feeding))
    assert db.rows("SELECT sensor, celsius FROM latest") == [("s", Decimal("21.5"))]
    assert db.rows("TABLE counts") == [("s", 3)]
    assert "absolute zero" in db.value("SELECT error FROM kafkastream.dead_letters")


def test_loading_examples_fill_a_table_and_mirror_another(db, make_topic):
    loading, _, mirroring = examples("docs/loading.md")
    make_topic("payments").send({"account": "a2", "amount": 5})
    changes = [("c", 1, "new"), ("c", 2, "new"), ("u", 1, "paid"), ("d", 2, "new")]
    make_topic("shop.public.orders").produce(
        Record({"op": op, "before" if op == "d" else "after": {"id": n, "status": s}}, {"id": n})
        for op, n, s in changes
    )

    assert psql(db, loading + mirroring) == ["processed"]
    db.catch_up("load")
    db.catch_up("mirror")

    assert db.rows("TABLE payments") == [("a2", 5, None)]
    assert db.rows("TABLE orders") == [(1, "paid")]


def test_first_look_prints_what_the_manual_shows_and_gexec_runs_it(db, make_topic):
    query = examples("docs/loading.md")[1]
    view = {"userId": 1, "url": "/", "seenAt": "2026-01-01T00:00:00Z", "device": {"os": "x"}}
    make_topic("page-views").produce([view] * 1001)

    assert "```\n" + "\n".join(psql(db, query)) + "\n```" in (ROOT / "docs/loading.md").read_text()
    psql(db, query.replace(";", " \\gexec"))
    db.catch_up("page_views")
    assert db.count("page_views") == 1001


def test_mirror_examples_create_a_table_from_its_events(db, make_topic):
    creating, looking, own_tables, history = examples("docs/mirror.md")
    fields = [
        {"field": "id", "type": "int32"},
        {"field": "placedOn", "type": "int32", "name": "io.debezium.time.Date"},
    ]
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}

    def event(n):
        payload = {"op": "c", "after": {"id": n, "placedOn": 20454}}
        payload["source"] = {"ts_ms": 1767225600000}
        return Record({"schema": schema, "payload": payload}, {"id": n})

    topic = make_topic("shop.public.orders")
    topic.produce([event(1)])
    assert psql(db, creating + looking) == ["running|0|", "1|2026-01-01"]

    db.execute("CREATE TABLE mirror.days (day date PRIMARY KEY)")
    db.execute(
        "ALTER TABLE mirror.orders ADD FOREIGN KEY (placed_on) REFERENCES mirror.days NOT VALID"
    )
    psql(db, own_tables)
    topic.produce([event(2)])
    assert psql(db, looking)[1:] == ["1|2026-01-01", "2|2026-01-01"]

    psql(db, history)
    db.catch_up("order_history")
    assert db.count("order_history WHERE op = 'c' AND changed_at = '2026-01-01 00:00Z'") == 2


def test_dedup_examples_forward_each_event_once_and_show_where_it_was(db, make_topic):
    forwarding, storing = examples("docs/dedup.md")
    make_topic("raw").produce({"event_id": f"e-{1015 + n % 4}"} for n in range(10))
    clean = make_topic("clean")

    # With several workers, any copy can be the one that is kept.
    psql(db, forwarding.replace("dedup_by =>", "workers => 1, dedup_by =>"))
    db.catch_up("dedup")

    assert len(clean.read()) == 4
    was_new, was_held, entry = psql(db, storing)
    assert (was_new, was_held) == ("t", "t")
    assert entry.endswith("|raw|0|2")


def test_output_examples_publish_retry_and_resume(db, postgres, broker, make_topic):
    publishing, retrying, resuming = examples("docs/output.md")
    raw, invoices, copy = map(make_topic, ("raw", "invoices", "copy"))
    raw.send("event")
    db.create_server(broker.bootstrap, "other_cluster")

    psql(db, publishing)
    db.catch_up("mirror")
    assert [message.value() for message in copy.read()] == [b"event"]
    (invoice,) = wait_until(invoices.read, "the invoice")
    assert (invoice.key(), invoice.headers()) == (b"account-7", [("source", b"billing")])

    compacted = make_topic(config={"cleanup.policy": "compact"})
    db.call("produce", "kafka", compacted.name, "no key")
    wait_until(lambda: db.count("kafkastream.outbox WHERE error IS NOT NULL"), "a refusal")
    refused, *_, retried, _discarded = psql(db, retrying)
    assert refused.startswith(f"{compacted}||")
    assert retried == "1"

    db.close()
    with postgres.connect() as admin:
        admin.execute(f"CREATE DATABASE copied TEMPLATE {db.dbname}")
    copied = postgres.connect("copied")
    state = "SELECT state FROM kafkastream.publishers WHERE server = 'kafka'"
    assert copied.value(state) == "stopped"
    psql(copied, resuming)
    assert copied.value(state) != "stopped"


def test_runbook_finds_and_gets_past_a_bad_record(db, make_topic):
    watching, failing, blocking, letters, seeking = examples("docs/operations.md")
    topic = make_topic("orders", partitions=4)
    topic.produce(Record({"n": n}, partition=3) for n in range(1042))
    topic.send("not JSON", "k", partition=3)
    db.execute("CREATE TABLE orders (n int); CREATE TABLE balances (n int)")

    with db.another() as locker, locker.transaction():
        db.create_stream("orders", topic, target="orders", ordering="partition", paused=True)
        locker.execute("LOCK orders IN SHARE MODE")
        blocker = f"|relation|{{{locker.value('SELECT pg_backend_pid()')}}}"
        db.call("resume_stream", "orders")
        wait_until(lambda: blocker in "".join(psql(db, blocking)), "the blocker to be named")

    db.wait_for_status("orders", state="failed")
    assert psql(db, watching)[0].startswith("orders|failed|")
    *_, error, record = psql(db, failing)
    assert error.endswith("|orders|3|1042")
    assert record == "k|not JSON"

    db.call("skip_record", "orders")
    db.catch_up("orders")
    letter, *_, retried, discarded = psql(db, letters)
    assert letter.startswith("1|1042|k|not JSON|f|")
    assert (retried, discarded) == ("0", "1")

    db.call("pause_stream", "orders")
    topic.produce(Record({"n": n}, partition=3) for n in range(1043, 2001))
    db.create_stream("balances", topic, target="balances", on_error="dead_letter")
    db.catch_up("balances")
    psql(db, seeking)
    db.call("resume_stream", "orders")

    db.catch_up("balances")
    db.catch_up("orders")
    assert db.status("balances").processed == 2 * db.count("balances") == 4000
    assert db.column("SELECT n FROM orders WHERE n > 1041") == [2000]


def test_reference_examples_filter_a_topic_and_repair_a_record(db, make_topic):
    filtering, _, repairing, producing = examples("docs/reference.md")
    events = [("signup", 1), ("login", 1), ("signup", "#8")]
    make_topic("activity").produce({"type": kind, "user_id": user} for kind, user in events)

    assert psql(db, filtering) == ["filtered"]
    db.catch_up("signups")
    assert psql(db, repairing) == ['1|{"type": "signup", "user_id": "#8"}', "processed"]
    assert db.column("SELECT user_id FROM signups ORDER BY 1") == [1, 8]

    psql(db, producing)
    wait_until(lambda: db.count("signups WHERE user_id = 9"), "the record that was produced")


def test_reference_example_takes_over_from_a_sink(db, broker, make_topic):
    _, taking_over, *_ = examples("docs/reference.md")
    topic = make_topic("shipments")
    topic.produce({"id": n, "status": "sent"} for n in range(3))
    OldConsumer(broker, "connect-shipments-sink").commit(topic, {0: 2})

    psql(db, taking_over)
    db.catch_up("shipments")
    assert db.rows("TABLE shipments") == [(2, "sent")]


NAMES = {
    "calls": "SELECT proname FROM pg_proc WHERE pronamespace = 'kafkastream'::regnamespace",
    "parameters": """SELECT unnest(proargnames) FROM pg_proc
                     WHERE pronamespace = 'kafkastream'::regnamespace""",
    "views and types": """SELECT unnest(ARRAY[relname, attname])
                          FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                          WHERE relnamespace = 'kafkastream'::regnamespace""",
    "settings": "SELECT name FROM pg_settings WHERE name ^@ 'kafkastream.'",
}


def unmentioned(page, names):
    """Those that the page does not have in code quotes."""
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / page).read_text()))
    assert names
    return set(names) - set(re.findall(r"[\w.]+", quoted))


@pytest.mark.parametrize("kind", NAMES)
def test_reference_names_every_object_of_the_extension(offline_db, kind):
    assert not unmentioned("docs/reference.md", offline_db.column(NAMES[kind]))


def test_reference_names_all_metrics():
    metrics = re.findall(r"'(\w+)', '[A-Z1]", (ROOT / "src/sql/90_metrics.sql").read_text())
    assert not unmentioned("docs/reference.md", metrics)


@pytest.mark.parametrize(
    ("source", "page"),
    [("src/kafka/options.c", "docs/security.md"), ("src/format/options.c", "docs/loading.md")],
)
def test_manual_names_all_options(source, page):
    assert not unmentioned(page, re.findall(r'\n\t\{"(\S+)", ', (ROOT / source).read_text()))
