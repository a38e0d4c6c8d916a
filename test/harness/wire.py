"""Requests to a broker's port that the Python client cannot make, or whose answer it misreads."""

import io
import socket
import struct

from harness.wait import wait_until

OFFSET_FETCH, LEAVE_GROUP, ALTER_REASSIGNMENTS, LIST_TRANSACTIONS = 9, 13, 45, 66


def string(text):
    data = text.encode()
    return struct.pack(">h", len(data)) + data


def ask(port, api, version, body):
    """The broker's answer, after its correlation id."""
    request = struct.pack(">hhi", api, version, 1) + string("") + body
    with socket.create_connection(("127.0.0.1", port), 60) as link, link.makefile("rb") as stream:
        link.sendall(struct.pack(">i", len(request)) + request)
        return stream.read(int.from_bytes(stream.read(4), "big"))[4:]


def committed(port, group, topic, partition):
    """The group's offset, and the metadata beside it.

    The Python client takes the metadata for a C string, and so may add bytes from beyond its end.
    """
    place = struct.pack(">i", 1) + string(topic) + struct.pack(">ii", 1, partition)
    answer = ask(port, OFFSET_FETCH, 1, string(group) + place)
    assert answer.startswith(place) and answer.endswith(b"\0\0"), f"Kafka answered {answer!r}"
    offset, _length = struct.unpack_from(">qh", answer, len(place))
    return offset, answer[len(place) + 10 : -2].decode()


def expel(port, group, member):
    answer = ask(port, LEAVE_GROUP, 0, string(group) + string(member))
    assert answer == b"\0\0", f"Kafka kept the member: {answer!r}"


def request_reassignment(port, topic, partition, replicas):
    """Start to move a partition to these brokers.

    In this request, the length of an array or a string is a varint of one more than its size.
    A zero byte ends the header and each structure.
    """
    assert len(topic) < 127, "the name's length must fit in one byte"
    move = struct.pack(f">iB{len(replicas)}ix", partition, len(replicas) + 1, *replicas)
    name = bytes([len(topic) + 1]) + topic.encode()
    body = struct.pack(">xi", 30_000) + b"\2" + name + b"\2" + move + b"\0\0"
    answer = ask(port, ALTER_REASSIGNMENTS, 0, body)
    # One error code follows the header and the throttle time, and one the partition's number.
    accepted = answer[5:7] == b"\0\0" and name + b"\2" + move[:4] + b"\0\0" in answer
    assert accepted, f"Kafka refused the reassignment: {answer!r}"


def read_length(stream):
    """The size of the next array or string. Kafka writes the size plus one, as a varint."""
    number = shift = 0
    while True:
        (byte,) = stream.read(1)
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number - 1


def open_transactions(port):
    """The transactional ids of the open transactions that the broker on this port coordinates."""

    def listed():
        answer = io.BytesIO(ask(port, LIST_TRANSACTIONS, 0, b"\0\2\x08Ongoing\1\0"))
        error, _unknown_states = struct.unpack(">5xhB", answer.read(8))
        return not error and answer

    answer = wait_until(listed, "the transaction coordinator to load its log")
    ids = []
    for _ in range(read_length(answer)):
        ids.append(answer.read(read_length(answer)).decode())
        assert answer.read(17)[8:] == b"\x08Ongoing\0", "a producer id and a state follow each id"
    return ids
