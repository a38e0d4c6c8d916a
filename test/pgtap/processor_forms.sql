-- Which functions can be processors, and what their parameters receive.
BEGIN;
SELECT plan(19);

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TYPE payment AS (account text, amount numeric);
CREATE TABLE seen (value text);

CREATE FUNCTION sample() RETURNS kafkastream.kafka_record
RETURN ('orders', 3, 41, '2024-05-01 12:00+00', 'k', '{"account": "a", "amount": 2}',
        ARRAY[kafkastream.header('h', 'old'), kafkastream.header('h', 'new')]
       )::kafkastream.kafka_record;

CREATE FUNCTION define(parameters text, expression text, returning_ text DEFAULT 'void')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE FUNCTION probe(%s) RETURNS %s LANGUAGE sql AS %L', parameters, returning_,
                   format('INSERT INTO seen VALUES ((%s)::text) RETURNING value', expression));
    PERFORM kafkastream.create_stream('s', server => 'kafka', topic => 'orders',
                                      processor => 'probe', paused => true);
END $$;

-- The value of an expression inside a processor with these parameters.
CREATE FUNCTION evaluated(parameters text, expression text, returning_ text DEFAULT 'void',
                          fed kafkastream.kafka_record DEFAULT sample())
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    PERFORM define(parameters, expression, returning_);
    PERFORM kafkastream.feed('s', fed);
    PERFORM kafkastream.drop_stream('s');
    DROP FUNCTION probe;
    DELETE FROM seen RETURNING value INTO STRICT result;
    RETURN result;
END $$;

-- The hint with which create_stream refuses a processor with these parameters.
CREATE FUNCTION refusal(parameters text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    PERFORM define(parameters, '1');
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN hint;
END $$;

SELECT is(evaluated('r kafkastream.kafka_record', 'r'), sample()::text,
          'a kafka_record gets the whole record');
SELECT is(evaluated('kafka_offset bigint, kafka_topic text, kafka_partition int',
                    $$concat_ws(' ', kafka_topic, kafka_partition, kafka_offset)$$),
          'orders 3 41', 'fields go by name, in any order');
SELECT is(evaluated('kafka_timestamp timestamptz', 'kafka_timestamp')::timestamptz,
          '2024-05-01 12:00+00', 'kafka_timestamp gets the timestamp');
SELECT is(evaluated('kafka_headers kafkastream.kafka_header[]',
                    $$convert_from(kafkastream.header_value(kafka_headers, 'h'), 'UTF8')$$),
          'new', 'header_value gives the last header of a name');
SELECT is(evaluated('p payment, r kafkastream.kafka_record, kafka_key text',
                    $$concat_ws(' ', p.amount, r.partition, kafka_key)$$),
          '2 3 k', 'a value, the record and a field can be combined');
SELECT is(evaluated('p payment, factor int DEFAULT 2 + 3', 'p.amount * factor'), '10',
          'a parameter with a default is left alone');
SELECT is(evaluated('kafka_offset bigint DEFAULT -1', 'kafka_offset'), '41',
          'a field is passed even where it has a default');
SELECT is(evaluated('p payment', 'p.account', 'text'), 'a', 'a processor may return a value');

SELECT is(evaluated('rs kafkastream.kafka_record[]', 'rs'), ARRAY[sample()]::text,
          'a kafka_record[] gets a batch');
SELECT is(evaluated('ps payment[]', 'ps'), '{"(a,2)"}', 'an array of a composite gets a batch');
SELECT is(evaluated('vs jsonb[]', $$vs[1]->>'account' || cardinality(vs)$$), 'a1',
          'an array of jsonb gets a batch');
SELECT is(evaluated('ps payment[], rs kafkastream.kafka_record[]',
                    '(ps[1]).amount + (rs[1])."offset"'),
          '43', 'values and records come element for element');

SELECT throws_like($$SELECT evaluated('v text', 'v', 'void STRICT',
                                      ('orders', 0, 0, NULL, 'k', NULL, NULL))$$,
                   '%STRICT%', 'a NULL for a STRICT processor is an error, not a skipped call');
SELECT is(evaluated('kafka_key text', 'kafka_key', 'void STRICT',
                    ('orders', 0, 0, NULL, 'k', NULL, NULL)),
          'k', 'a STRICT processor runs when the null is in a field it does not take');

SELECT alike(refusal('key text'), '%kafka_key%', 'a parameter called key is refused');
SELECT alike(refusal('v text, topic text'), '%kafka_topic%', 'a parameter called topic is refused');
SELECT alike(refusal('a text, b text'), '_%', 'two values are refused');
SELECT alike(refusal('kafka_offset date'), '_%', 'a field of the wrong type is refused');
SELECT alike(refusal('rs kafkastream.kafka_record[], kafka_key text'), '_%',
             'a batch beside a single record''s field is refused');

SELECT * FROM finish();
ROLLBACK;
