"""A table with a paused stream in front of it, for tests of formats that need no broker."""

import itertools

import psycopg
import pytest

from harness.topic import encode

_numbers = itertools.count(1)

# Any trigger takes a table off the direct path and onto the one through SQL.
THROUGH_SQL = """
CREATE OR REPLACE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER pass AFTER INSERT ON {table} EXECUTE FUNCTION pass()
"""
both_paths = pytest.mark.parametrize("through_sql", [False, True], ids=["direct", "sql"])


def as_bytes(data):
    encoded = encode(data)
    return encoded.encode() if isinstance(encoded, str) else encoded


def describe(error):
    parts = [error.diag.message_primary, error.diag.message_detail, error.diag.message_hint]
    return f"{error.sqlstate} " + " ".join(filter(None, parts))


def refusal(call, *arguments, **named):
    """The SQLSTATE, message, detail and hint of the error that the call must raise."""
    with pytest.raises(psycopg.Error) as caught:
        call(*arguments, **named)
    return describe(caught.value)


class Table:
    """The table and its stream share a name. Given a topic, the stream runs."""

    def __init__(self, db, columns, options=None, *, topic=None, through_sql=False, **settings):
        self.db = db
        self.name = f"t{next(_numbers)}"
        db.execute(f"CREATE TABLE {self.name} ({columns})")
        if through_sql:
            db.execute(THROUGH_SQL.format(table=self.name))
        settings = {"target": self.name, "paused": topic is None} | settings
        db.create_stream(self.name, topic or "unused", format_options=options or {}, **settings)

    def __str__(self):
        return self.name

    def feed(self, value, key=None, headers=(), partition=0):
        feed(self.db, self.name, value, key, headers, partition)
        return self

    def rows(self, columns="*"):
        return [tuple(row) for row in self.db.rows(f"SELECT {columns} FROM {self} ORDER BY 1")]

    def load(self, value, columns="*", **record):
        """The rows that one record gives, which are then taken out again."""
        with self.db.transaction(rollback=True):
            return self.feed(value, **record).rows(columns)

    def refusal(self, value, **record):
        return refusal(self.feed, value, **record)

    def caught_up(self, columns="*"):
        self.db.catch_up(self.name)
        return self.rows(columns)


def feed(db, stream, value, key=None, headers=(), partition=0):
    listed = ", ".join(["ROW(%s, %s)"] * len(headers))
    db.execute(
        "SELECT kafkastream.feed(%s, ROW('topic', %s, 7, '2026-01-01 00:00:00.5Z', %s, %s,"
        f" ARRAY[{listed}]::kafkastream.kafka_header[])::kafkastream.kafka_record)",
        stream,
        partition,
        as_bytes(key),
        as_bytes(value),
        *(part for name, data in headers for part in (name, as_bytes(data))),
    )


def check_values(db, cases, wrap=lambda text: f'{{"v": {text}}}', options=None, **settings):
    """Each case is a column's type, a value as it is sent, and what comes of it.

    That is the column as text, None for NULL, or a list of phrases that the error must hold.
    """
    tables = {}
    wrong = []
    for type_name, sent, expected in cases:
        if type_name not in tables:
            tables[type_name] = Table(db, f"v {type_name}", options, **settings)
        try:
            [(actual,)] = tables[type_name].load(wrap(sent), "v::text")
            right = actual == expected
        except psycopg.DatabaseError as error:
            actual = describe(error)
            right = isinstance(expected, list) and all(phrase in actual for phrase in expected)
        if not right:
            wrong.append(f"{sent!r} into {type_name} gave {actual!r}, not {expected!r}")
    assert not wrong, "\n".join(wrong)
