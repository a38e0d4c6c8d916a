-- The control calls, on a stream that never runs.
CREATE EXTENSION kafkastream;
CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SCHEMA app;
SET search_path = app, kafkastream;
\pset tuples_only on
\pset format unaligned
CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS '';

-- A stream that does not exist
SELECT alter_stream('s', batch_size => 1);
\set VERBOSITY terse
SELECT pause_stream('s');
SELECT resume_stream('s');
SELECT seek_stream('s', 'earliest');
SELECT skip_record('s');
SELECT retry_dead_letters('s');
SELECT discard_dead_letters('s');
CALL catch_up('s');
SELECT drop_stream('s');
SELECT drop_stream('s', if_exists => true);
SELECT pause_stream(NULL);
\set VERBOSITY default

-- Calls are transactional.
BEGIN;
SELECT create_stream('s', 'kafka', 't', 'take', paused => true);
SELECT name FROM streams;
ROLLBACK;
SELECT count(*) FROM streams;
SELECT create_stream('s', 'kafka', 't', 'take', paused => true);
BEGIN;
SELECT drop_stream('s');
ROLLBACK;
BEGIN READ ONLY;
SELECT drop_stream('s');
ROLLBACK;
SELECT stream, state, lag, processed, duplicates, dead_letters, retries, workers FROM status;

-- A paused stream
SELECT pause_stream('s');
CALL catch_up('s');
SELECT skip_record('s');
SELECT retry_dead_letters('s'), discard_dead_letters('s', '{1}');

-- Seeks
SELECT seek_stream('s', 'soon');
SELECT seek_stream('s', NULL::timestamptz);
SELECT seek_stream('s', 'other', 0, 0);
SELECT seek_stream('s', 't', 0, -1);
SELECT seek_stream('s', 't', NULL, 0);
SELECT seek_stream('s', '2024-05-01T12:00:00Z');
SELECT state FROM status;

-- A processor cannot control streams.
CREATE OR REPLACE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS $$SELECT drop_stream('s')$$;
\set SHOW_CONTEXT never
SELECT feed('s', '1');

SET client_min_messages = warning;
DROP EXTENSION kafkastream CASCADE;
DROP SCHEMA app, kafkastream CASCADE;
