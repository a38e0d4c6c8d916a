"""What version 0.2.0 keeps in Kafka, byte for byte. Later versions must read all of it.

test_group_changelog.py and test_group_time.py have the changelog's other records.
"""

import json
import re
import struct
from datetime import UTC, datetime

from harness import wire
from harness.group import Group
from harness.topic import Record, Topic
from harness.wait import wait_until
from test_group_changelog import counting
from test_group_refusals import skip
from test_group_time import at, with_timers


def latest(group, start):
    """The changelog's last message for each key that starts with those bytes."""
    messages = {message.key(): message for message in group.log().read()}
    return [message for key, message in messages.items() if key.startswith(start)]


def note_at(group, offset):
    """Waits, since a broker answers a transaction's commit before its offsets can be read."""

    def note():
        port = group.topic.broker.ports["PLAINTEXT"]
        found, metadata = wire.committed(port, group.id, group.topic.name, 0)
        return found == offset and metadata

    return wait_until(note, f"a commit of offset {offset}")


def test_a_marker(db, broker, topic):
    db.call("produce", "kafka", topic.name, "value")
    sent = "SELECT sent_batch, sent_token FROM kafkastream_internal.stamp WHERE sent_batch > 0"
    ((batch, token),) = wait_until(lambda: db.rows(sent), "the batch to be sent")

    key = db.value("SELECT transactional_id FROM kafkastream.publishers").encode()
    # The topic is shared, and an earlier test may have left a transaction open on it.
    markers = Topic(broker, "__kafkastream_publishers", 1).read("read_uncommitted")
    values = {marker.key(): marker.value() for marker in markers}
    assert values[key] == b'{"version":1,"batch":%d,"token":%d}' % (batch, token)


def test_the_fingerprint_of_a_position(postgres, make_topic):
    group = counting(make_topic)
    group.topic.produce([Record("1", "key", timestamp=1_000_000_000)])
    group.add(postgres)
    group.settle()
    (position,) = latest(group, b"\1p")
    ((name, numbers),) = position.headers()
    *fingerprint, leader_epoch = struct.unpack(">4q", numbers)
    assert (name, fingerprint) == ("fingerprint", [0, 1, 2276517392])
    assert leader_epoch in (-1, 0)  # -1 with a librdkafka that does not tell


def test_the_note_beside_a_groups_offset(postgres, make_topic):
    group = with_timers(make_topic)
    group.topic.produce([at(1)])
    group.add(postgres)
    group.settle()
    form = r"kafkastream-[0-9a-f]{16}\.[0-9a-f]{16}\.(\d+)\.0\.(\w+)"
    changelog_end, settings = re.fullmatch(form, note_at(group, 1)).groups()
    assert 0 < int(changelog_end) <= group.log().end_offsets()[0]
    assert settings == "641f1ae01ae0eb50000000000000"


def test_a_timer_that_is_a_dead_letter(postgres, make_topic):
    group = with_timers(make_topic, on_error="dead_letter")
    group.add(postgres).execute("INSERT INTO broken DEFAULT VALUES")
    group.topic.produce([at(1, {"in": "1 s", "data": [1]}), at(3, key="other")])
    group.settle()
    (record,) = latest(group, b"\2f")
    letter = json.loads(record.value())
    assert record.key() == b"\2f" + struct.pack(">q", letter["offset"])
    assert letter.pop("offset") < 0
    assert letter.pop("error").startswith("broken")
    assert datetime.fromisoformat(letter.pop("failed_at")) <= datetime.now(UTC)
    assert letter == {
        "topic": None,
        "partition": 0,
        "timestamp": "2025-03-03T09:00:02+00:00",
        "key": "\\x" + b"k".hex(),
        "value": "\\x" + b"[1]".hex(),
        "headers": [],
        "held": False,
        "holds_key": None,
        "error_sqlstate": "KS002",
        "attempts": 1,
        "held_key": None,
        "timer": "näme",
    }


def test_a_refused_record(postgres, make_topic):
    output = make_topic(config={"max.message.bytes": 2000})
    emit = f"""
        CREATE FUNCTION emit(size int) RETURNS void LANGUAGE sql AS $$
            SELECT kafkastream.produce('kafka', '{output}', repeat('x', size), 'large',
                                       kafka_timestamp => to_timestamp(1e9)) $$"""
    group = Group(make_topic(), emit, processor="emit")
    group.topic.produce([Record(600_000)])
    db = group.add(postgres)
    skip(db, processed=1)
    group.settle()

    set_aside_at, error = db.row("""
        SELECT (extract(epoch FROM id) * 1e6)::int8, error FROM kafkastream_internal.set_aside
        WHERE piece = 0""")
    packed = struct.pack(">qiii", 10**12, 5, 600_000, 0) + b"large" + b"x" * 600_000
    pieces = [packed[: 512 << 10], packed[512 << 10 :]]
    assert [(record.key(), record.value()) for record in latest(group, b"\2u")] == [
        (b"\2u" + struct.pack(">qq", set_aside_at, number), f"{output}\0{error}\0".encode() + piece)
        for number, piece in enumerate(pieces)
    ]
