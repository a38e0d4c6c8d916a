-- The functions that can be a processor, and the expressions that can be an order_by.
CREATE EXTENSION kafkastream;
CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SCHEMA app;
SET search_path = app, kafkastream;
\pset tuples_only on
\pset format unaligned
\set SHOW_CONTEXT never
CREATE TABLE events (n int);
CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS '';
SELECT create_stream('s', 'kafka', 't', 'take', paused => true);

CREATE FUNCTION try(parameters text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE FUNCTION f(%s) RETURNS void LANGUAGE plpgsql AS ''BEGIN END''',
                   parameters);
    PERFORM alter_stream('s', processor => 'f');
    DROP FUNCTION f;
    RETURN 'accepted';
END $$;

-- Parameters
SELECT try('r kafka_record');
SELECT try('kafka_offset bigint, e events, kafka_key text');
SELECT try('rs kafka_record[], es events[]');
SELECT try('v jsonb, key text DEFAULT NULL');
SELECT try('key text');
SELECT try('v jsonb, topic text');
SELECT try('a int, b int');
SELECT try('kafka_ofset bigint');
SELECT try('kafka_offset integer');
SELECT try('v anyelement');
SELECT try('vs jsonb[], kafka_offset bigint');

-- Names and kinds
SELECT alter_stream('s', processor => 'absent');
CREATE FUNCTION take(v text) RETURNS int LANGUAGE sql AS 'SELECT 1';
SELECT alter_stream('s', processor => 'take');
SELECT alter_stream('s', processor => 'take(text)');
SELECT processor FROM streams;
SELECT alter_stream('s', target => 'events');
CREATE PROCEDURE act(v jsonb) LANGUAGE sql AS '';
SELECT alter_stream('s', processor => 'act');
CREATE FUNCTION pg_temp.brief(v jsonb) RETURNS void LANGUAGE sql AS '';
SELECT alter_stream('s', processor => 'pg_temp.brief');
CREATE TEMP TABLE scratch (n int);
SELECT alter_stream('s', target => 'scratch');

-- order_by
SELECT alter_stream('s', order_by => $$coalesce(value->>'parent', value->>'id')$$);
SELECT alter_stream('s', order_by => $$ARRAY[topic, partition::text, key_text]$$);
SELECT alter_stream('s', order_by => $$header_value(headers, 'tenant') || raw_value$$);
SELECT alter_stream('s', order_by => 'account');
SELECT alter_stream('s', order_by => 'key ||');
SELECT alter_stream('s', order_by => 'key, topic');
SELECT alter_stream('s', order_by => 'key FROM events');
SELECT alter_stream('s', order_by => 'key; DROP TABLE events');
SELECT alter_stream('s', order_by => '(SELECT 1)');
SELECT alter_stream('s', order_by => 'count(key)');
SELECT alter_stream('s', order_by => 'random()');
SELECT alter_stream('s', order_by => $$(value->>'at')::timestamptz$$);
SELECT alter_stream('s', order_by => 'key_text::json');
SELECT order_by FROM streams;

SET client_min_messages = warning;
DROP EXTENSION kafkastream CASCADE;
DROP SCHEMA app, kafkastream CASCADE;
