"""Databases that run one stream in one consumer group."""

import contextlib
import os
import signal
import uuid
from pathlib import Path

from harness.topic import Topic
from harness.wait import wait_until

# A server that falls silent is replaced within seconds.
QUICK_FAILOVER = {
    "session.timeout.ms": 3000,
    "heartbeat.interval.ms": 100,
    "transaction.timeout.ms": 5000,
}


class Group:
    """`settings` are those of create_stream. Each database that joins gets `schema` first."""

    def __init__(self, topic, schema="", *, name="s", options=None, **settings):
        self.topic = topic
        self.schema = schema
        self.name = name
        self.options = options
        self.settings = settings
        self.id = f"group_{uuid.uuid4().hex[:8]}"
        self.members = []

    def prepare(self, server, bootstrap=None, *, dbname=None, options=None):
        """A new database that is ready to join. Its `options` replace the group's."""
        db = server.create_database(dbname)
        db.create_server(bootstrap or self.topic.broker.bootstrap, options=options or self.options)
        db.execute(self.schema)
        return db

    def join(self, db, **settings):
        db.create_stream(self.name, self.topic, group_id=self.id, **(self.settings | settings))
        self.members.append(db)
        return db

    def add(self, server, **settings):
        return self.join(self.prepare(server), **settings)

    def drop(self, db):
        db.call("drop_stream", self.name)
        self.members.remove(db)

    def drop_and_leave(self, db):
        """Also wait until it has left. A server that came back sooner would be given nothing."""
        self.drop(db)
        wait_until(lambda: not db.pids("publisher"), "the member to leave")

    def log(self, kind="changelog"):
        name = f"__kafkastream-{self.id}-{self.topic}-{kind}"
        return Topic(self.topic.broker, name, self.topic.partitions)

    def partitions(self, db):
        """Those that the database runs. Version 0.1.0 lists no others, and has no `current`."""
        sql = """SELECT partition FROM kafkastream.partitions p
                 WHERE stream = %s AND NOT to_jsonb(p) @> '{"current": false}' ORDER BY 1"""
        return db.column(sql, self.name)

    def wait_until_spread(self, members=None):
        """Each member's partitions, once every partition is on one, and they are spread evenly."""
        members = members or self.members

        def spread():
            shares = [self.partitions(db) for db in members]
            sizes = [len(share) for share in shares]
            whole = sorted(n for share in shares for n in share) == [*range(self.topic.partitions)]
            running = all(db.status(self.name).state == "running" for db in members)
            return shares if whole and running and max(sizes) - min(sizes) <= 1 else None

        return wait_until(spread, f"the partitions of {self.topic} to be spread", timeout=120)

    def settle(self, members=None, timeout="2 min"):
        """Wait until the partitions are spread, and all that the topic holds is done."""
        shares = self.wait_until_spread(members)
        for db in members or self.members:
            db.catch_up(self.name, timeout)
        return shares

    def rows(self, sql, members=None):
        """The sorted union of what the query gives on every member, with any repeats."""
        return sorted(tuple(row) for db in members or self.members for row in db.rows(sql))


@contextlib.contextmanager
def frozen_server(server):
    """Stops the postmaster and all of its children, as a pause of the whole machine would."""
    postmaster = server.process.pid
    os.kill(postmaster, signal.SIGSTOP)
    children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
    stopped = [*map(int, children), postmaster]
    try:
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
