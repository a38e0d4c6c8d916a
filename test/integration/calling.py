"""A stream that calls a scripted service for each record, and the verdict on what it stored."""

import collections

from harness.service import Answer
from harness.topic import Record
from harness.wait import wait_until

# `saved` has no unique index, so nothing but the engine keeps a record from appearing twice.
SCHEMA = """
CREATE TABLE saved (seq bigserial, key text, n int, status int, answer jsonb,
                    headers kafkastream.kafka_header[], size int);
CREATE TABLE poison (n int, code text DEFAULT 'P0001');

CREATE FUNCTION ask(v jsonb) RETURNS kafkastream.http_request LANGUAGE sql AS $$
    SELECT kafkastream.http_get('item', jsonb_build_object('n', v->'n')) WHERE NOT v ? 'silent' $$;

CREATE FUNCTION save(v jsonb, kafka_key text, r kafkastream.http_response) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    code text := (SELECT p.code FROM poison p WHERE p.n = (v->>'n')::int);
BEGIN
    INSERT INTO saved (key, n, status, answer, headers, size)
    VALUES (kafka_key, (v->>'n')::int, r.status, r.json, r.headers, length(r.body));
    IF code IS NOT NULL THEN
        RAISE 'record % is poisoned', v->'n' USING ERRCODE = code;
    END IF;
END $$;
"""


def number_of(call):
    return int(call.query["n"])


def echo(call):
    return Answer({"n": number_of(call), "call": call.number})


def numbered(numbers, keys=None):
    return [Record({"n": n}, keys and f"key-{n % keys}") for n in numbers]


def listed(options):
    return ", ".join(f'"{name}" %s' for name in options)


class Caller:
    """The stream `s`, and its foreign server `web`."""

    def __init__(self, db, service):
        self.db = db
        self.service = service
        db.execute(SCHEMA)

    def create_server(self, url=None, options=None, credentials=None):
        options = {"url": url or f"{self.service.url}/v1/", **(options or {})}
        wrapper = "FOREIGN DATA WRAPPER kafkastream_http"
        self.db.execute(
            f"CREATE SERVER web {wrapper} OPTIONS ({listed(options)})", *options.values()
        )
        if credentials:
            self.db.execute(
                f"CREATE USER MAPPING FOR CURRENT_USER SERVER web OPTIONS ({listed(credentials)})",
                *credentials.values(),
            )

    def start(self, topic, **settings):
        if not self.db.count("pg_foreign_server WHERE srvname = 'web'"):
            self.create_server()
        defaults = {"request": "ask", "processor": "save", "retry_delay": "1 ms"}
        self.db.create_stream("s", topic, request_server="web", **(defaults | settings))

    def answer(self, n, answer):
        """The call for this record gets what `answer()` gives."""
        otherwise = self.service.script
        self.service.script = lambda call: answer() if number_of(call) == n else otherwise(call)

    def hold(self, *numbers):
        self.service.hold(lambda call: number_of(call) in numbers)

    def called(self):
        """How many calls each record has made."""
        return collections.Counter(map(number_of, list(self.service.calls)))

    def idempotency_keys(self):
        found = collections.defaultdict(set)
        for call in list(self.service.calls):
            found[number_of(call)].add(call.headers["idempotency-key"])
        return found

    def saved(self):
        return self.db.column("SELECT n FROM saved ORDER BY n")

    def wait_for_saved(self, numbers):
        wait_until(lambda: self.saved() == sorted(numbers), "the records to be saved")

    def wait_for_error(self, words):
        status = self.db.wait_for_status("s", lambda s: words in (s.current_error or ""))
        assert status.dead_letters == 0
        return status.current_error

    def dead_letters(self):
        return self.db.rows(
            """SELECT (value_text::jsonb->>'n')::int AS n, attempts, error, held
               FROM kafkastream.dead_letters ORDER BY 1"""
        )

    def check(self, numbers):
        """Catch up. Exactly these records are saved, in key order and with their own answers."""
        self.db.catch_up("s", "2 min")
        rows = self.db.rows("SELECT key, n, answer->'n' AS echoed FROM saved ORDER BY key, seq")
        assert sorted(row.n for row in rows) == sorted(numbers)
        assert [row for row in rows if row.echoed != row.n] == []
        keyed = [(row.key, row.n) for row in rows if row.key is not None]
        assert keyed == sorted(keyed)
