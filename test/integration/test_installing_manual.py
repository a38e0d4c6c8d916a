"""The SQL in docs/installing.md does what the page says. test_install.py tests the builds."""

from harness import cassert
from harness.manual import examples, psql
from harness.topic import Record
from harness.wait import wait_until

VERSION, CONNECTING, GRANTING, PUBLISHING, SUBSCRIBING, WATCHING = examples("docs/installing.md")


def test_setup_lets_a_role_run_a_stream(postgres, broker, topic):
    db = postgres.create_database(extension=False)
    topic.send({"n": 1})
    listed = psql(db, CONNECTING.replace("localhost:9092", broker.bootstrap))
    assert any(row.startswith(f"{topic}|") for row in listed)
    assert psql(db, VERSION) == [db.server.stage.build.librdkafka_version]
    psql(db, GRANTING)

    app = db.another("app")
    app.execute("CREATE TABLE numbers (n int)")
    app.create_stream("numbers", topic, target="numbers")
    app.catch_up("numbers")
    assert app.column("TABLE numbers") == [1]


def test_a_server_without_the_extension_gets_each_record_once(make_postgres, broker, make_topic):
    own = make_postgres({"wal_level": "logical"}).create_database("shop", broker=broker)
    hosted = make_postgres({"shared_preload_libraries": "", "wal_retrieve_retry_interval": "100ms"})
    hosted = hosted.create_database(extension=False)
    topic = make_topic("orders", partitions=2)

    def send(ids, status):
        topic.produce(Record({"id": n, "status": status}, str(n)) for n in ids)

    def wait_for_replica(expected):
        own.catch_up("orders")
        statuses = "SELECT status, count(*) FROM orders GROUP BY 1"
        assert dict(own.rows(statuses)) == expected
        wait_until(lambda: dict(hosted.rows(statuses)) == expected, "the rows to be replicated")

    send(range(1000), "new")
    psql(own, PUBLISHING)
    own.catch_up("orders")
    address = f"host={own.server.directory} port={own.server.port}"
    subscribing = SUBSCRIBING.replace("host=streams.example.com", address)
    if cassert.wanted():
        # That server is built without TLS, which a Unix socket does not use anyway.
        subscribing = subscribing.replace(" sslmode=require", "")
    psql(hosted, subscribing)
    wait_for_replica({"new": 1000})

    # A row that arrived twice would break the primary key, and stop the subscription.
    send(range(500, 3000), "paid")
    own.server.crash()
    send(range(2500, 4000), "sent")
    wait_for_replica({"new": 500, "paid": 2000, "sent": 1500})
    assert "duplicate key" not in hosted.server.log()
    assert psql(own, WATCHING)[0].startswith("streams|t|")
