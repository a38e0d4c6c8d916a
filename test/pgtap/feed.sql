-- feed runs one record through a stream, in the caller's transaction and with no broker.
BEGIN;
SELECT plan(12);

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TABLE seen (n serial, key bytea, value bytea CHECK (value <> 'bad'), header bytea);
CREATE FUNCTION see(r kafkastream.kafka_record) RETURNS void LANGUAGE sql AS $$
    INSERT INTO seen (key, value, header)
    VALUES (r.key, r.value, kafkastream.header_value(r.headers, 'h')) $$;
CREATE VIEW latest AS SELECT * FROM seen ORDER BY n DESC LIMIT 1;
DO $$ BEGIN
    PERFORM kafkastream.create_stream('s', server => 'kafka', topic => 't', processor => 'see');
END $$;

SELECT is(kafkastream.feed('s', 'plain'), 'processed', 'an uncommitted stream can be fed');
SELECT results_eq('SELECT key, value, header FROM latest',
                  $$VALUES (NULL::bytea, 'plain'::bytea, NULL::bytea)$$,
                  'the key and the headers default to none');

DO $$ BEGIN
    PERFORM kafkastream.feed('s', 'v', key => 'k', headers => ARRAY[kafkastream.header('h', 'x')]);
END $$;
SELECT results_eq('SELECT key, value, header FROM latest',
                  $$VALUES ('k'::bytea, 'v'::bytea, 'x'::bytea)$$, 'a key and headers are passed');

DO $$ BEGIN PERFORM kafkastream.feed('s', '{"b":1,"a":2}'::json); END $$;
SELECT is(value, '{"b":1,"a":2}', 'json is sent as written') FROM latest;

DO $$ BEGIN PERFORM kafkastream.feed('s', '{"b":1,"a":2}'::jsonb); END $$;
SELECT is(value, '{"a": 2, "b": 1}', 'jsonb is sent as its text') FROM latest;

DO $$ BEGIN PERFORM kafkastream.feed('s', '\x00ff'::bytea, '\xfe'::bytea); END $$;
SELECT results_eq('SELECT key, value FROM latest', $$VALUES ('\xfe'::bytea, '\x00ff'::bytea)$$,
                  'bytea is sent as it is');

DO $$ BEGIN PERFORM kafkastream.feed('s', NULL::text, 'gone'); END $$;
SELECT results_eq('SELECT key, value FROM latest', $$VALUES ('gone'::bytea, NULL::bytea)$$,
                  'a NULL value is a tombstone');

SELECT throws_ok($$SELECT kafkastream.feed('s', 'bad')$$, '23514', NULL,
                 'the processor''s error is raised');
SELECT throws_ok($$SELECT kafkastream.feed('absent', 'v')$$, '42704', NULL,
                 'an unknown stream is an error');

SAVEPOINT dry_run;
DO $$ BEGIN PERFORM kafkastream.feed('s', 'undone'); END $$;
ROLLBACK TO dry_run;
SELECT is_empty($$SELECT FROM seen WHERE value = 'undone'$$, 'a rollback undoes the effects');

DO $$ BEGIN PERFORM kafkastream.pause_stream('s'); END $$;
SELECT is(kafkastream.feed('s', 'while paused'), 'processed', 'a paused stream can be fed');
SELECT is(count(*), 7::bigint, 'each record that was fed ran once') FROM seen;

SELECT * FROM finish();
ROLLBACK;
