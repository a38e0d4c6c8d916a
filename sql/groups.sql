-- What a stream in a group refuses, and how its state tables are guarded.  No broker is needed.
CREATE EXTENSION kafkastream;
CREATE SERVER group_kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SERVER other_kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TABLE totals (k text PRIMARY KEY, v int, kafka_partition int);
CREATE FUNCTION run(statements text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE statements; END';
CREATE FUNCTION join_with(tables text[], name text DEFAULT 's') RETURNS void LANGUAGE sql AS $$
    SELECT kafkastream.create_stream(name, 'group_kafka', 't', processor => 'run', group_id => name,
                                     state_tables => tables, paused => true) $$;
\set SHOW_CONTEXT never

-- Settings
SELECT kafkastream.create_stream('s', 'group_kafka', 't', processor => 'run', state_tables => '{totals}');
SELECT kafkastream.create_stream('s', 'group_kafka', 't,u', processor => 'run', group_id => 'g');
SELECT kafkastream.create_stream('s', 'group_kafka', '^t', processor => 'run', group_id => 'g');
SELECT kafkastream.create_stream('s', 'group_kafka', 't', processor => 'run', group_id => 'my group');
SELECT kafkastream.create_stream('s', 'group_kafka', 't', target => 'totals', group_id => 'g');
SELECT kafkastream.create_stream('s', 'group_kafka', 't', forward_to => 'u',
                                 forward_server => 'other_kafka', group_id => 'g');
SELECT kafkastream.create_stream('s', 'group_kafka', 't', processor => 'run', group_id => 'g',
                                 upstream => 's');

-- Tables
CREATE TABLE no_key (k text, kafka_partition int);
CREATE TABLE no_partition (k text PRIMARY KEY);
CREATE TABLE by_serial (k serial PRIMARY KEY, kafka_partition int);
CREATE TABLE by_identity (k int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, kafka_partition int);
CREATE TABLE parted (k int PRIMARY KEY, kafka_partition int) PARTITION BY HASH (k);
CREATE TABLE referring (k text REFERENCES totals);
SELECT join_with('{missing}');
SELECT join_with('{no_key}');
SELECT join_with('{no_partition}');
SELECT join_with('{by_serial}');
SELECT join_with('{by_identity}');
SELECT join_with('{parted}');
SELECT join_with('{totals}');
DROP TABLE no_key, no_partition, by_serial, by_identity, parted, referring;
INSERT INTO totals VALUES ('a', 1, 0);
SELECT join_with('{totals}');
DELETE FROM totals;
CREATE ROLE regress_grouper LOGIN;
GRANT USAGE ON FOREIGN SERVER group_kafka TO regress_grouper;
GRANT SELECT, INSERT, UPDATE ON totals TO regress_grouper;
SELECT kafkastream.create_stream('s', 'group_kafka', 't', processor => 'run', group_id => 'g',
                                 state_tables => '{totals}', owner => 'regress_grouper');
DROP OWNED BY regress_grouper;
DROP ROLE regress_grouper;

SELECT join_with('{totals, public.totals}');
SELECT group_id, state_tables, consumer_group FROM kafkastream.streams WHERE name = 's';
SELECT join_with('{totals}', 'second');
SELECT kafkastream.create_stream('second', 'group_kafka', 'u', processor => 'run', group_id => 's');

-- Changes
SELECT kafkastream.alter_stream('s', group_id => 'h');
SELECT kafkastream.alter_stream('s', reset => '{group_id, state_tables}');
SELECT kafkastream.alter_stream('s', topic => 'u');
SELECT kafkastream.alter_stream('s', state_tables => '{}');
SELECT kafkastream.seek_stream('s', 'earliest');
SELECT kafkastream.seek_stream('s', 't', 0, 5);
SELECT kafkastream.retry_dead_letters('s');

-- Writes from outside
INSERT INTO totals VALUES ('a', 1, 0);
TRUNCATE totals;
SET session_replication_role = replica;
INSERT INTO totals VALUES ('a', 1, 0);
RESET session_replication_role;

-- feed() is a dry run.
BEGIN;
SELECT kafkastream.feed('s', $$INSERT INTO totals VALUES ('a', 1, 99)$$);
TABLE totals;
SAVEPOINT before;
UPDATE totals SET v = 2;
ROLLBACK TO before;
SELECT kafkastream.feed('s', 'UPDATE totals SET kafka_partition = 1');
ROLLBACK TO before;
SELECT kafkastream.feed('s', ROW('t', 1, 0, NULL, NULL, 'DELETE FROM totals', NULL)::kafkastream.kafka_record);
ROLLBACK TO before;
SELECT kafkastream.feed('s', $$SELECT kafkastream.put_if_absent('ids', 'a', '31 days')$$);
ROLLBACK TO before;
COMMIT;
TABLE totals;

-- A record that fails leaves no memory behind in a transaction that goes on.
BEGIN;
SAVEPOINT before;
SELECT kafkastream.feed('s', 'SELECT 1 / 0');
ROLLBACK TO before;
SELECT count(*) FROM pg_backend_memory_contexts WHERE name LIKE 'kafkastream%'
    AND name <> 'kafkastream sample plans'; -- a cache, which outlives transactions
ROLLBACK;

-- Servers compare the names of state tables as text, whatever their settings and their keywords.
BEGIN;
CREATE TABLE "order" (k text PRIMARY KEY, kafka_partition int);
CREATE TABLE "Odd one" (k text PRIMARY KEY REFERENCES "order", kafka_partition int);
SET LOCAL quote_all_identifiers = on;
SELECT join_with('{order, "\"Odd one\""}', 'names');
SELECT unnest(state_tables) FROM kafkastream.streams WHERE name = 'names';
ROLLBACK;

-- A table that is altered stops the stream.
ALTER TABLE totals DISABLE TRIGGER USER;
SELECT kafkastream.feed('s', 'SELECT 1');
ALTER TABLE totals ENABLE TRIGGER USER;
DROP TRIGGER kafkastream_capture ON totals;
SELECT kafkastream.feed('s', 'SELECT 1');
SELECT kafkastream.alter_stream('s');
SELECT kafkastream.feed('s', 'SELECT 1');

SELECT kafkastream.drop_stream('s');
SELECT count(*) FROM pg_trigger WHERE tgrelid = 'totals'::regclass;

SET client_min_messages = warning;
DROP TABLE totals;
DROP FUNCTION run, join_with;
DROP EXTENSION kafkastream CASCADE;
DROP SCHEMA kafkastream CASCADE;
