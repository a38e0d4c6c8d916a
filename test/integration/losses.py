"""Making Kafka lose what the stream `audit` has read, and accepting that as the hint says."""

import re


def wait_for_loss(db):
    return db.wait_for_status("audit", state="failed", error_sqlstate="KS003").last_error


def advised_calls(message):
    calls = re.findall(r"SELECT kafkastream\.seek_stream.*?(?=;)", message)
    assert calls, message
    return calls


def follow_advice(db, message):
    with db.transaction():
        for call in advised_calls(message):
            db.execute(call)


def recreate(topic, make_topic):
    topic.delete()
    return make_topic(topic.name, partitions=topic.partitions)


def check_numbers(db, audit):
    """Offsets start again in a new topic, so only the records themselves can be compared."""
    db.catch_up("audit")
    assert sorted(audit.numbers()) == sorted(audit.expected)
