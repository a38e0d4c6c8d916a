-- A parameter's declared type decides how a key or a value is decoded.
BEGIN;
SELECT plan(19);

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TYPE payment AS (account text, amount numeric, paid_at timestamptz);
CREATE TABLE account (id int, tags text[]);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE seen (value text);

-- What a processor with this one parameter receives for a record, as text.
CREATE FUNCTION received(parameter text, value bytea, key bytea DEFAULT NULL) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('CREATE FUNCTION probe(%s) RETURNS void LANGUAGE sql AS %L',
                   parameter, 'INSERT INTO seen VALUES ($1::text)');
    PERFORM kafkastream.create_stream('s', server => 'kafka', topic => 't', processor => 'probe',
                                      paused => true);
    PERFORM kafkastream.feed('s', value, key);
    PERFORM kafkastream.drop_stream('s');
    DROP FUNCTION probe;
    DELETE FROM seen RETURNING seen.value INTO STRICT result;
    RETURN result;
END $$;

SELECT is(received('v bytea', '\x00ff'), '\x00ff', 'bytea gets the bytes');
SELECT is(received('v text', '"quoted"'), '"quoted"', 'text is not parsed as JSON');
SELECT is(received('v text', ''), '', 'an empty value is an empty string');
SELECT is(received('v text', NULL), NULL, 'a null value is NULL');
SELECT is(received('v jsonb', NULL), NULL, 'a null value is NULL as jsonb too');
SELECT is(received('v payment', NULL), NULL, 'a null value is NULL as a composite too');
SELECT is(received('v jsonb', 'null'), 'null', 'a JSON null is not NULL');
SELECT is(received('v jsonb', '{"b":1,"a":[2]}'), '{"a": [2], "b": 1}', 'jsonb is parsed');
SELECT is(received('v json', '{"b":1,"a":[2]}')::jsonb, '{"a": [2], "b": 1}', 'json is parsed');
SELECT is(received('bigint', '9007199254740993'), '9007199254740993',
          'an unnamed parameter gets the value');
SELECT is(received('v int[]', '{1,2}'), '{1,2}', 'an array of scalars is one value, not a batch');
SELECT is(received('v payment', '{"amount": 1.50, "account": "a", "other": 1}'), '(a,1.50,)',
          'a composite is filled by field name');
SELECT is(received('v account', '{"id": 7, "tags": ["x", "y"]}'), '(7,"{x,y}")',
          'a table type is filled as a composite is');
SELECT is(received('kafka_key int', 'ignored', '42'), '42', 'a key goes through its input function');
SELECT is(received('kafka_key bytea', 'ignored', '\xff'), '\xff', 'a bytea key gets the bytes');
SELECT is(received('kafka_key text', 'ignored'), NULL, 'a null key is NULL');

SELECT throws_ok($$SELECT received('v int', 'twelve')$$, '22P02', NULL,
                 'an input function''s error is raised');
SELECT throws_ok($$SELECT received('v text', '\xff')$$, '22021', NULL, 'text must be UTF-8');
SELECT throws_ok($$SELECT received('v positive', '-1')$$, '23514', NULL,
                 'a domain''s constraint is checked');

SELECT * FROM finish();
ROLLBACK;
