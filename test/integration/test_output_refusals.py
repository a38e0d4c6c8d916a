"""A record that Kafka will never take is set aside, and holds up no other."""

import pytest
from confluent_kafka import admin

from harness.group import Group
from harness.kafka import Broker
from harness.topic import Record
from harness.wait import wait_until
from output import Output, publisher, values, wait_for_publisher

MARKERS = "__kafkastream_publishers"


def undelivered(db):
    return db.rows("SELECT * FROM kafkastream.outbox WHERE error IS NOT NULL ORDER BY id")


def produce_among_others(output, topic, value, key=None):
    with output.db.transaction():
        output.produce(50)
        output.db.call("produce", "kafka", str(topic), value, key=key)
        output.produce(50)


@pytest.mark.parametrize(
    ("limit", "size"),
    [
        pytest.param(None, 2_000_000, marks=pytest.mark.every_librdkafka),
        (2000, 5000),
        pytest.param(None, 70_000_000, marks=pytest.mark.slow),
    ],
)
def test_oversized_record_is_set_aside_alone(db, make_topic, limit, size):
    output = Output(db, make_topic(config={"max.message.bytes": limit} if limit else None))
    produce_among_others(output, output.topic, "x" * size, "large")
    output.check()
    (row,) = undelivered(db)
    assert (row.key_text, len(row.value)) == ("large", size)
    assert "too large" in row.error
    wait_for_publisher(db, undelivered=1, published=100)

    assert db.call("discard_undelivered", "kafka") == 1
    assert db.count("kafkastream.outbox") == 0
    output.publish(5)


def test_small_records_all_pass_a_limit_that_their_batch_exceeds(db, make_topic):
    Output(db, make_topic(config={"max.message.bytes": 2000})).publish(2000)
    assert undelivered(db) == []


@pytest.mark.parametrize(("compression", "refused"), [(None, 1), ("lz4", 0)])
def test_output_is_compressed_only_if_the_server_says_so(db, make_topic, compression, refused):
    if compression:
        db.execute(f"""ALTER SERVER kafka OPTIONS ("compression.type" '{compression}')""")
    small = make_topic(config={"max.message.bytes": 2000})
    db.call("produce", "kafka", small.name, "x" * 5000)
    wait_for_publisher(db, backlog=0, undelivered=refused)
    assert values(small) == [b"x" * 5000] * (1 - refused)


def test_many_oversized_records_take_no_small_one_with_them(db, make_topic):
    output = Output(db, make_topic(config={"max.message.bytes": 2000}))
    with db.transaction():
        for _ in range(60):
            db.call("produce", "kafka", output.topic.name, "x" * 5000)
            output.produce(1)
    output.check()
    assert len(undelivered(db)) == 60


def test_oversized_record_among_forwarded_ones_is_set_aside_alone(db, topic, make_topic):
    output = Output(db, make_topic(config={"max.message.bytes": 2000}))
    records = [Record(n, "k") for n in output.numbers(200)]
    records.insert(100, Record("x" * 3000, "k"))
    topic.produce(records)
    db.create_stream("s", topic, forward_to=output.topic.name)
    db.notices.clear()
    db.catch_up("s")
    output.check()
    assert [len(row.value) for row in undelivered(db)] == [3000]
    assert [notice for notice in db.notices if notice.startswith("WARNING")]


@pytest.mark.every_librdkafka
def test_record_for_a_missing_topic_waits_to_be_retried(db, topic, make_topic):
    output = Output(db, topic)
    name = f"{topic}-later"
    produce_among_others(output, name, "patient")
    output.check()
    (row,) = undelivered(db)
    assert name in row.error

    later = make_topic(name)
    assert db.call("retry_undelivered", "kafka") == 1
    wait_for_publisher(db, backlog=0, undelivered=0)
    assert values(later) == [b"patient"]


def test_null_key_on_a_compacted_topic_is_set_aside_alone(db, make_topic):
    output = Output(db, make_topic(config={"cleanup.policy": "compact"}))
    produce_among_others(output, output.topic, "keyless")
    output.check()
    assert [row.value_text for row in undelivered(db)] == ["keyless"]


def test_many_null_keys_on_a_compacted_topic_take_no_keyed_record_with_them(db, make_topic):
    output = Output(db, make_topic(config={"cleanup.policy": "compact"}))
    with db.transaction():
        for _ in range(80):
            output.produce(1)
            db.call("produce", "kafka", output.topic.name, "keyless")
    output.check()
    assert [row.value_text for row in undelivered(db)] == ["keyless"] * 80


@pytest.mark.every_librdkafka
def test_records_too_old_for_their_topic_are_set_aside_alone(db, topic, make_topic):
    output = Output(db, make_topic(config={"message.timestamp.before.max.ms": 3_600_000}))
    records = [Record(n, "k") for n in output.numbers(20)]
    records[10:10] = [Record("old", "k", timestamp=2000), Record("older", "k", timestamp=1000)]
    topic.produce(records)
    db.create_stream("s", topic, forward_to=output.topic.name)
    db.catch_up("s")
    output.check()
    assert [row.value_text for row in undelivered(db)] == ["old", "older"]


def test_refused_records_past_the_limit_hold_up_only_their_own_stream(
    make_postgres, broker, topic, make_topic
):
    db = make_postgres({"kafkastream.outbox_limit": "64kB"}).create_database(broker=broker)
    output = Output(db, make_topic())
    topic.produce(Record(f"{n:1000}", "k") for n in output.numbers(1000))
    name = f"{topic}-later"
    db.create_stream("refused", topic, forward_to=name, batch_size=20)
    wait_until(lambda: len(undelivered(db)) > 60, "records to be set aside")

    db.create_stream("s", topic, forward_to=output.topic.name)
    db.catch_up("s")
    output.check()
    assert db.wait_for_status("refused", limited_by="outbox").processed < 300

    later = make_topic(name)
    wait_for_publisher(db, backlog=0)
    db.call("retry_undelivered", "kafka")
    db.catch_up("refused")
    wait_for_publisher(db, backlog=0, undelivered=0)
    assert sorted(values(later)) == values(topic)


class Guarded:
    """A broker that allows a SASL user nothing but what `allow` grants."""

    def __init__(self, broker, user):
        self.broker = broker
        self.user = user

    def allow(self, kind, name, *operations, pattern="LITERAL"):
        resource = [admin.ResourceType[kind], name, admin.ResourcePatternType[pattern]]
        client = self.broker.admin
        for operation in operations:
            grant = [admin.AclOperation[operation], admin.AclPermissionType.ALLOW]
            fields = [*resource, f"User:{self.user}", "*", *grant]
            rule = admin.AclBinding(*fields)
            client.create_acls([rule])[rule].result()
            described = admin.AclBindingFilter(*fields)
            wait_until(lambda d=described: client.describe_acls(d).result(), "the rule to apply")

    def output(self, postgres):
        """To a new topic that the user may write."""
        db = postgres.create_database()
        options = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        db.create_server(self.broker.address("SASL"), options=options)
        db.execute(
            """CREATE USER MAPPING FOR CURRENT_USER SERVER kafka
               OPTIONS ("sasl.username" %s, "sasl.password" 'secret')""",
            self.user,
        )
        topic = self.broker.create_topic()
        self.allow("TOPIC", topic.name, "WRITE")
        return Output(db, topic)


@pytest.fixture(scope="module")
def guarded_broker(stage):
    login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    users = 'user_equipped="secret" user_newcomer="secret" user_member="secret"'
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": f"{login} {users};",
    }
    with Broker(stage.scratch, properties, listeners={"SASL": "SASL_PLAINTEXT"}) as broker:
        yield broker


@pytest.mark.every_librdkafka
@pytest.mark.parametrize("describable", [True, False])
def test_record_for_a_forbidden_topic_waits_to_be_retried(postgres, guarded_broker, describable):
    guarded = Guarded(guarded_broker, "equipped")
    guarded.allow("TOPIC", MARKERS, "CREATE", "READ", "WRITE")
    guarded.allow("TRANSACTIONAL_ID", "kafkastream-", "WRITE", pattern="PREFIXED")
    output = guarded.output(postgres)
    db = output.db
    forbidden = guarded.broker.create_topic()
    if describable:
        guarded.allow("TOPIC", forbidden.name, "DESCRIBE")
    produce_among_others(output, forbidden, "patient")
    output.check()
    (row,) = undelivered(db)
    assert row.topic == forbidden.name
    assert "authoriz" in row.error

    guarded.allow("TOPIC", forbidden.name, "WRITE")
    assert db.call("retry_undelivered", "kafka") == 1
    wait_for_publisher(db, backlog=0, undelivered=0)
    assert values(forbidden) == [b"patient"]


@pytest.mark.slow
def test_each_right_that_the_publisher_lacks_is_named_and_sets_nothing_aside(
    postgres, guarded_broker
):
    guarded = Guarded(guarded_broker, "newcomer")
    output = guarded.output(postgres)
    db = output.db
    output.produce(10)

    def wait_for_error(text):
        wait_until(lambda: text in (publisher(db).last_error or ""), f"an error with {text}")

    wait_for_error(MARKERS)
    guarded.allow("TOPIC", MARKERS, "CREATE", "READ")
    wait_for_error("transactional ids")
    guarded.allow("TRANSACTIONAL_ID", "kafkastream-", "WRITE", pattern="PREFIXED")
    wait_for_error(f'could not write to topic "{MARKERS}"')
    guarded.allow("TOPIC", MARKERS, "WRITE")
    output.check()
    assert undelivered(db) == []


@pytest.mark.slow
@pytest.mark.parametrize("describable", [True, False])
def test_in_a_group_a_record_for_a_forbidden_topic_can_be_set_aside(
    postgres, guarded_broker, describable
):
    guarded = Guarded(guarded_broker, "member")
    output = guarded.output(postgres)
    db, forbidden = output.db, guarded_broker.create_topic()
    group = Group(guarded_broker.create_topic(), processor="route")
    guarded.allow("TOPIC", group.topic.name, "READ")
    guarded.allow("GROUP", group.id, "READ")
    guarded.allow("TOPIC", "__kafkastream-", "ALL", pattern="PREFIXED")
    guarded.allow("TRANSACTIONAL_ID", "kafkastream-", "WRITE", pattern="PREFIXED")
    if describable:
        guarded.allow("TOPIC", forbidden.name, "DESCRIBE")
    db.execute("""CREATE FUNCTION route(kafka_key text) RETURNS void LANGUAGE sql
                  AS $$SELECT kafkastream.produce('kafka', kafka_key, 'routed'::text)$$""")
    group.topic.produce(Record(1, each.name) for each in (output.topic, forbidden, output.topic))
    group.join(db)
    db.wait_for_status("s", lambda s: "skip_record" in (s.current_error or ""), processed=3)
    db.call("skip_record", "s")
    group.settle()
    assert [row.topic for row in undelivered(db)] == [forbidden.name]
    assert values(output.topic) == [b"routed"] * 2
