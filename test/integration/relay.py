"""A relay in front of the tests' own broker, to stop a client at one kind of request."""

import collections
import contextlib
import socket
import socketserver
import struct
import threading
import time

from harness.kafka import Broker
from harness.wait import wait_until

ANY = None
PRODUCE = 0
FETCH = 1
METADATA = 3
OFFSET_FETCH = 9
JOIN_GROUP = 11
LIST_GROUPS = 16
API_VERSIONS = 18
INIT_PRODUCER_ID = 22
ADD_OFFSETS_TO_TRANSACTION = 25
END_TRANSACTION = 26
COMMIT_OFFSETS_IN_TRANSACTION = 28

COPIES = 8000  # see listing_no_broker


def frames(connection):
    """Requests or responses, each with its size in front, until the connection ends."""
    with contextlib.suppress(OSError), connection.makefile("rb") as file:
        while len(size := file.read(4)) == 4:
            yield size + file.read(int.from_bytes(size, "big"))


def hang_up(*connections):
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class Link(socketserver.BaseRequestHandler):
    def handle(self):
        self.unanswered = set()
        self.edits = {}
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as broker:
            for connection in (self.request, broker):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pass_responses, args=[broker], daemon=True).start()
            self.pass_requests(broker)
            hang_up(broker)

    def finish(self):
        self.server.questions.pop(self, None)

    def pass_requests(self, broker):
        for frame in frames(self.request):
            (api,) = struct.unpack_from(">h", frame, 4)
            self.server.seen[api] += 1
            if api == METADATA:
                self.server.questions.setdefault(self, set()).add(frame[12:])
            siding = self.server.siding
            if siding and siding.api == api and siding.naming in frame:
                siding.requests.append((self.request, frame))
                continue
            trap = self.server.trap
            if trap and trap.api in (api, ANY):
                if not trap.delivered:
                    trap.spring()
                    return
                self.unanswered.add(frame[8:12])
            passed, edit = self.server.fib(api, frame) if self.server.fib else (frame, None)
            self.edits[frame[8:12]] = edit
            broker.sendall(passed)

    def pass_responses(self, broker):
        with contextlib.suppress(OSError):
            for frame in frames(broker):
                if frame[4:8] in self.unanswered and (trap := self.server.trap):
                    trap.spring()
                    break
                edit = self.edits.pop(frame[4:8], None)
                self.request.sendall(edit(frame) if edit else frame)
        hang_up(self.request)


class Trap:
    def __init__(self, api, delivered):
        self.api = api
        self.delivered = delivered
        self.sprung = threading.Event()
        self.lifted = threading.Event()

    def spring(self):
        self.sprung.set()
        self.lifted.wait()

    def wait(self):
        wait_until(self.sprung.is_set, f"a request of type {self.api}")


class Siding:
    def __init__(self, api, naming, target):
        self.api = api
        self.naming = naming.encode()
        self.target = target
        self.requests = []

    def wait(self):
        wait_until(lambda: self.requests, f"a request of type {self.api}")

    def deliver(self):
        """Lets the first request reach the broker after all, and returns the answer's body."""
        with socket.create_connection(self.target) as broker:
            broker.sendall(self.requests[0][1])
            return next(frames(broker))[8:]


class Relay(socketserver.ThreadingTCPServer):
    """Clients that start from `bootstrap` reach `broker` through the relay alone."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, scratch):
        super().__init__(("127.0.0.1", 0), Link)
        self.trap = None
        self.siding = None
        self.fib = None
        self.questions = {}  # the requests for metadata that each open connection has made
        self.seen = collections.Counter()
        self.bootstrap = f"127.0.0.1:{self.server_address[1]}"
        self.broker = Broker(scratch, listeners={"RELAYED": "PLAINTEXT"})
        self.target = ("127.0.0.1", self.broker.ports["RELAYED"])
        direct = [f"{name}://{self.broker.address(name)}" for name in ("PLAINTEXT", "CONTROLLER")]
        advertised = ",".join([*direct, f"RELAYED://{self.bootstrap}"])
        self.broker.configure({"advertised.listeners": advertised})
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    @contextlib.contextmanager
    def holding(self, api, *, delivered=False):
        """Holds back such requests or, if `delivered`, their answers; then cuts the connection."""
        self.trap = trap = Trap(api, delivered)
        try:
            yield trap
        finally:
            self.trap = None
            trap.lifted.set()

    @contextlib.contextmanager
    def diverting(self, api, *, naming=""):
        """Keeps such requests, and lets those behind them pass; then cuts their connections."""
        self.siding = siding = Siding(api, naming, self.target)
        try:
            yield siding
        finally:
            self.siding = None
            hang_up(*(connection for connection, _ in siding.requests))

    @contextlib.contextmanager
    def _fibbing(self, fib):
        """`fib(api, request)` gives the request to pass on, and None or an edit for its answer."""
        self.fib = fib
        try:
            yield
        finally:
            self.fib = None

    @contextlib.contextmanager
    def denying(self, topic, seconds):
        """Says that the topic does not exist, for that long after it is first asked about."""
        name = topic.encode()
        absent = name[:-1] + b"-"
        asked_at = []

        def fib(api, request):
            if api != METADATA or name not in request:
                return request, None
            asked_at.append(time.monotonic())
            if asked_at[-1] > asked_at[0] + seconds:
                return request, None
            return request.replace(name, absent), lambda answer: answer.replace(absent, name)

        with self._fibbing(fib):
            yield asked_at
        assert asked_at, f"nobody asked about {topic}"

    def refusing(self, topic, content, error):
        """Gives this error for the topic's records that are sent together with these bytes."""
        name = topic.encode()

        def fib(api, request):
            if api != PRODUCE or name not in request or content not in request:
                return request, None
            (version,) = struct.unpack_from(">h", request, 6)

            def refuse(answer):
                # The name is followed by the count of partitions, and the first one's number.
                at = answer.index(name) + len(name) + (1 if version >= 9 else 4) + 4
                return answer[:at] + struct.pack(">h", error) + answer[at + 2 :]

            return request, refuse

        return self._fibbing(fib)

    def hiding(self, *apis):
        """Tells new connections that the broker does not have these kinds of request."""

        def renumber(answer):
            # Version 3 has the count of entries plus one at byte 10, and then seven bytes for each.
            edited = bytearray(answer)
            for at in range(11, 11 + 7 * (answer[10] - 1), 7):
                if struct.unpack_from(">h", answer, at)[0] in apis:
                    edited[at] = 0x10
            return bytes(edited)

        return self._fibbing(lambda api, sent: (sent, renumber if api == API_VERSIONS else None))

    def asking_about(self, topic):
        """The open connections that have asked for the topic's metadata."""
        name = topic.name.encode()
        questions = self.questions.copy().items()
        return {link for link, asked in questions if any(name in each for each in asked.copy())}

    def listing_no_broker(self, topic):
        """Describes the topic but lists no broker, as Kafka does while all of them are fenced.

        librdkafka stays away for good if it closes its last connection before it has worked through
        the answer. So the answer repeats its topics, which makes it as long as a large cluster's.
        """
        name = topic.name.encode()

        def unlist(answer, version):
            # The one broker is an id, a host, a port, a rack and tags. The cluster's id and the
            # controller's follow. Each length is a varint, which holds the length plus one.
            host = answer.index(b"127.0.0.1")
            cluster = host + 15
            topics = cluster + answer[cluster] + 4
            end = -3 if version >= 13 else -1
            count = (answer[topics] - 1) * COPIES + 1
            parts = [answer[4 : host - 6], b"\1", answer[cluster:topics]]
            parts += [bytes([count & 0x7F | 0x80, count >> 7 & 0x7F | 0x80, count >> 14])]
            body = b"".join([*parts, answer[topics + 1 : end] * COPIES, answer[end:]])
            return struct.pack(">i", len(body)) + body

        def fib(api, request):
            if api != METADATA or name not in request:
                return request, None
            (version,) = struct.unpack_from(">h", request, 6)
            return request, lambda answer: unlist(answer, version)

        return self._fibbing(fib)

    def answering(self, api, edit):
        """Gives the client edit(answer) in place of the answer to each such request."""
        return self._fibbing(lambda kind, sent: (sent, edit if kind == api else None))

    def rewriting(self, api, rewrite):
        """Sends the broker rewrite(request) in place of each such request."""
        return self._fibbing(lambda kind, sent: (rewrite(sent) if kind == api else sent, None))
