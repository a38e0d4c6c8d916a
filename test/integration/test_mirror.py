"""One stream mirrors a whole database that a real Debezium captures, or takes over from a sink."""

import concurrent.futures
import contextlib
import itertools
import threading

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from psycopg import errors

import test_load_debezium as kinds
from harness import connect
from harness.topic import Topic
from harness.wait import wait_until

pytestmark = pytest.mark.slow

# The connector's settings that docs/mirror.md asks for.
CONNECTOR = {
    "interval.handling.mode": "string",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.replace.null.with.default": "false",
}
STREAM = {
    "topic": r"^shop\.public\.",
    "envelope": "debezium",
    "target": "mirror.*",
    "target_options": {"evolve": "tables"},
}

ORDERS = """
CREATE TABLE customers (id int PRIMARY KEY, name varchar(12), visits int, tier int DEFAULT 1);
CREATE TABLE orders (id bigint PRIMARY KEY, customer int NOT NULL REFERENCES customers,
                     total numeric(8, 2), placed_at timestamptz DEFAULT now());
CREATE TABLE "OrderLines" ("orderId" bigint REFERENCES orders ON DELETE CASCADE, line smallint,
                           sku text, PRIMARY KEY ("orderId", line));
"""
ORDER_WRITES = [
    "INSERT INTO customers VALUES ({n}, 'c' || {n}, 0, nullif({n} % 3, 0))",
    "INSERT INTO orders VALUES ({n}, {n}, {n} * 1.25)",
    """INSERT INTO "OrderLines" SELECT {n}, i, 'sku ' || i FROM generate_series(1, 3) i""",
    "UPDATE customers SET visits = visits + 1 WHERE id IN (1, {n} / 2)",
    """UPDATE "OrderLines" SET line = 9 WHERE "orderId" = {n} - 1 AND line = 2""",
    "DELETE FROM orders WHERE id = {n} - 3 AND id % 4 = 0",
]

# Each refers to the one before it, so a delete cascades through all of them.
CHAIN = [f"step_{n}" for n in range(25)]
SHOP = (
    f"""{kinds.TYPES} {kinds.BIG}; {kinds.TABLE.format("kinds")}; {ORDERS}
    CREATE TABLE clicks (id int, page text);
    ALTER TABLE clicks REPLICA IDENTITY FULL;
    CREATE TABLE step_0 (id int PRIMARY KEY, state text);"""
) + "".join(
    f"CREATE TABLE {table} (id int PRIMARY KEY REFERENCES {before} ON DELETE CASCADE, state text);"
    for before, table in itertools.pairwise(CHAIN)
)
SHOP_WRITES = [
    *ORDER_WRITES,
    kinds.insert("kinds", "{n}", "{n}"),
    # This update leaves the large values alone, so Debezium does not send them.
    "UPDATE kinds SET small = small + 1 WHERE id = {n} / 2",
    "DELETE FROM kinds WHERE id = {n} - 5 AND id % 3 = 0",
    "INSERT INTO clicks VALUES ({n}, 'home')",
    *(f"INSERT INTO {table} VALUES ({{n}}, 'new')" for table in CHAIN),
    *(f"UPDATE {table} SET state = 'seen at {{n}}' WHERE id = {{n}} / 2" for table in CHAIN),
    "DELETE FROM step_0 WHERE id = {n} - 2 AND id % 5 = 0",
]

MIRRORED_NAMES = {"OrderLines": "order_lines", "orderId": "order_id"}

# A value is compared as the source's type, except where Debezium sends another kind of value.
# These are expressions for the source and for the mirror.
COMPARED_AS = {
    "bit(1)": ("{}::int", "{}::int"),
    "hstore": ("{}::jsonb", "{}"),
    "json": ("{}::jsonb", "{}"),
    "point": ("{}", "point(({0}->>'x')::float8, ({0}->>'y')::float8)"),
}


class Application:
    """Writes to the source in rounds. In a statement, {n} is the number of the round."""

    def __init__(self, source, statements):
        self.statements = list(statements)
        self._session = source.another()
        self._rounds = itertools.count(1)

    def write(self, rounds):
        for n in itertools.islice(self._rounds, rounds):
            self._session.execute(";".join(self.statements).replace("{n}", str(n)))

    @contextlib.contextmanager
    def running(self):
        stopping = threading.Event()

        def keep_writing():
            while not stopping.wait(0.1):
                self.write(1)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            writing = pool.submit(keep_writing)
            try:
                yield
            finally:
                stopping.set()
                writing.result()


def digest(expression, column):
    value = expression.format(f'"{column}"')
    return f'md5(({value})::text) AS "{column}"'


def differences(source, db, names):
    """The columns whose values differ, each with its number of rows in source and mirror."""
    found = {}
    for table in source.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        columns = source.rows(
            """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
               WHERE attrelid = quote_ident(%s)::regclass AND attnum > 0 ORDER BY attnum""",
            table,
        )
        theirs, ours = [], []
        for name, kind in columns:
            in_source, in_mirror = COMPARED_AS.get(kind, ("{}", f"{{}}::{kind}"))
            theirs.append(digest(in_source, name))
            ours.append(digest(in_mirror, names.get(name, name)))
        order = ", ".join(str(n + 1) for n in range(len(columns)))
        expected = source.rows(f'SELECT {", ".join(theirs)} FROM "{table}" ORDER BY {order}')
        copy = f'mirror."{names.get(table, table)}"'
        rows = db.rows(f"SELECT {', '.join(ours)} FROM {copy} ORDER BY {order}")
        assert expected, f"{table} is empty"
        for n, (name, _) in enumerate(columns):
            if [row[n] for row in rows] != [row[n] for row in expected]:
                found[f"{table}.{name}"] = (len(expected), len(rows))
    return found


def wait_for_mirror(db, query, *parameters):
    """Until the query gives true. What it names need not exist yet."""

    def holds():
        status = db.status("shop")
        assert status.state != "failed", status.current_error
        with contextlib.suppress(errors.UndefinedTable, errors.UndefinedColumn):
            return db.value(query, *parameters)
        return False

    wait_until(holds, query, timeout=180)


def wait_until_sent(source):
    """Until Kafka has all of the source's changes. Debezium confirms only what Kafka has taken."""
    before = source.value("SELECT pg_current_wal_lsn()::text")

    def confirmed():
        source.execute("UPDATE customers SET visits = visits WHERE id = 1")
        return source.count(f"pg_replication_slots WHERE confirmed_flush_lsn > '{before}'")

    wait_until(confirmed, "Debezium to confirm the last change", timeout=180)


@pytest.fixture
def source(make_postgres):
    return make_postgres(connect.SOURCE_SETTINGS).create_database(extension=False)


@pytest.fixture
def broker(make_broker):
    return make_broker({"auto.create.topics.enable": "true", "num.partitions": 2})


@pytest.fixture
def db(make_postgres, broker):
    """On a server with PostgreSQL's default number of worker slots."""
    server = make_postgres({"max_worker_processes": 8, "listen_addresses": "127.0.0.1"})
    session = server.create_database(broker=broker)
    session.execute("CREATE SCHEMA mirror")
    return session


def test_one_stream_follows_thirty_tables_through_changes_and_crashes(source, db, broker):
    source.execute(SHOP)
    assert source.count("pg_tables WHERE schemaname = 'public'") == 30
    db.execute(kinds.TYPES)  # only to compare: the mirror's columns have built-in types
    application = Application(source, SHOP_WRITES)
    application.write(20)

    def migrate(change, write):
        source.execute(change)
        application.statements.append(write)

    def kill_server():
        db.server.kill()
        db.server.start()

    with connect.capturing(source, broker, {"shop": CONNECTOR}):
        with application.running():
            db.create_stream("shop", **STREAM)
            wait_for_mirror(db, "SELECT count(*) > 5 FROM pg_tables WHERE schemaname = 'mirror'")
            kill_server()
            wait_for_mirror(db, "SELECT max(id) > 20 FROM mirror.step_24")

            migrate(
                "CREATE TABLE refunds (id uuid PRIMARY KEY, customer int REFERENCES customers)",
                "INSERT INTO refunds VALUES (gen_random_uuid(), {n})",
            )
            migrate(
                "ALTER TABLE orders ADD shipped_on date",
                "UPDATE orders SET shipped_on = current_date + {n} WHERE id = {n} - 1",
            )
            wait_for_mirror(db, "SELECT count(shipped_on) > 0 FROM mirror.orders")
            migrate(
                "ALTER TABLE customers ALTER visits TYPE bigint, ALTER name TYPE varchar(99)",
                "UPDATE customers SET visits = 5e9 + id, name = repeat('x', 99) WHERE id = {n}",
            )
            kill_server()
            wait_for_mirror(db, "SELECT max(visits) > 5e9 FROM mirror.customers")
            wait_for_mirror(db, "SELECT count(*) > 0 FROM mirror.refunds")

        wait_until_sent(source)
        db.catch_up("shop")
        assert differences(source, db, MIRRORED_NAMES) == {}
        assert db.count("pg_tables WHERE schemaname = 'mirror'") == 31
        assert db.count("kafkastream.dead_letters") == db.status("shop").skipped == 0

        source.execute("UPDATE clicks SET page = 'cart' WHERE id < 5")
        source.execute("DELETE FROM clicks WHERE id = 3")
        error = db.wait_for_status("shop", state="failed").current_error
        assert 'table "clicks" has no primary key, so it can take only inserts' in error
        assert "Give the source table a primary key" in error
        assert set(differences(source, db, MIRRORED_NAMES)) == {"clicks.id", "clicks.page"}

        source.execute("ALTER TABLE clicks ADD PRIMARY KEY (id)")
        db.execute("ALTER TABLE mirror.clicks ADD PRIMARY KEY (id)")
        db.call("resume_stream", "shop")

        # The changes without a key can be in another partition than the next, which have one.
        wait_until_sent(source)
        db.catch_up("shop")
        source.execute("UPDATE clicks SET page = 'paid' WHERE id IN (4, 5)")
        application.write(3)
        wait_until_sent(source)
        db.catch_up("shop")
        assert differences(source, db, MIRRORED_NAMES) == {}


def test_a_stream_takes_over_from_a_running_jdbc_sink_with_no_gap(source, db, broker):
    source.execute(ORDERS)
    application = Application(source, ORDER_WRITES)
    application.write(20)
    tables = ("customers", "orders", "OrderLines")
    names = {table: f"shop_public_{table}" for table in tables}
    sink = {
        "name": "sink",
        "connector.class": connect.JDBC_SINK_CLASS,
        "topics.regex": "shop[.]public[.].*",
        "connection.url": f"jdbc:postgresql://127.0.0.1:{db.server.port}/{db.dbname}",
        "connection.username": "sink",
        "connection.password": connect.admit_over_tcp(db.server, "sink"),
        "collection.name.format": "mirror.${topic}",
        "quote.identifiers": "true",
        "schema.evolution": "basic",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": "true",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default": "false",
        "consumer.override.metadata.max.age.ms": 1000,
    }
    worker = connect.Worker(db.server.stage.scratch, broker, connect.jdbc_sink_classpath(), [sink])

    def take_over():
        with contextlib.suppress(errors.ObjectInUse):
            db.create_stream(
                "shop",
                **STREAM,
                route_by="replace(topic, '.', '_')",
                start_from="group:connect-sink",
            )
            return True
        return False

    def sink_has_streamed():
        worker.require_running()
        with contextlib.suppress(errors.UndefinedTable):
            return all(db.count(f'mirror."{name}"') > 30 for name in names.values())
        return False

    with worker, connect.capturing(source, broker, {"shop": CONNECTOR}):
        with application.running():
            wait_until(sink_has_streamed, "the sink to fill its tables", timeout=180)
            assert not take_over()
            worker.request("PUT", "/connectors/sink/stop")
            wait_until(take_over, "the sink to leave its group")
            last = source.value("SELECT max(id) FROM customers")
            wait_for_mirror(db, "SELECT max(id) > %s + 10 FROM mirror.shop_public_customers", last)
        wait_until_sent(source)

    group = ConsumerGroupTopicPartitions("connect-sink")
    committed = broker.admin.list_consumer_group_offsets([group])["connect-sink"].result()
    by_sink = sum(partition.offset for partition in committed.topic_partitions)
    total = sum(sum(Topic(broker, f"shop.public.{table}", 2).end_offsets()) for table in tables)
    assert 0 < by_sink < total

    db.catch_up("shop")
    assert differences(source, db, names) == {}

    # The stream has read just what the sink had not.
    status = db.status("shop")
    assert status.processed + status.filtered == total - by_sink
