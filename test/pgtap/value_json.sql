-- value_json, for the formats that need no registry.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;
SET LOCAL client_min_messages = error;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE FUNCTION take(kafka_record) RETURNS void LANGUAGE sql AS '';
DO $$ BEGIN
    PERFORM create_stream('plain', 'kafka', 't', 'take');
    PERFORM create_stream('connect', 'kafka', '^t', 'take', envelope => 'connect');
    PERFORM create_stream('csv', 'kafka', 't', 'take', format => 'csv',
                          format_options => '{"columns": ["a", "b"]}');
END $$;

SELECT results_eq(
    $$SELECT value_json(stream, value::bytea) FROM (VALUES
        ('plain', '{"a": 1}'), ('plain', '{"a": '), ('plain', '[2]'), ('plain', NULL),
        ('csv', 'x,y'), ('connect', '{"schema": {"type": "int32"}, "payload": 3}')) v (stream, value)$$,
    $$VALUES ('{"a": 1}'::jsonb), (NULL), ('[2]'), (NULL), ('{"a": "x", "b": "y"}'), ('3')$$,
    'each row is read in the format of its stream, and a damaged value or a tombstone is null');

CREATE FUNCTION before_and_after_alter() RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
BEGIN
    FOR round IN 1..2 LOOP
        RETURN NEXT value_json('csv', 'x,y');
        PERFORM alter_stream('csv', format_options => '{"columns": ["c", "d"]}');
    END LOOP;
END $$;
SELECT results_eq('SELECT before_and_after_alter()',
                  $$VALUES ('{"a": "x", "b": "y"}'::jsonb), ('{"c": "x", "d": "y"}')$$,
                  'a function sees a change to the format at once');

SELECT throws_ok($$SELECT value_json('absent', '1')$$, '42704', NULL, 'the stream must exist');
CREATE ROLE onlooker IN ROLE pg_monitor;
SET LOCAL ROLE onlooker;
SELECT throws_ok($$SELECT value_json('plain', '1')$$, '42501', NULL,
                 'only a role that operates the stream may use its settings');
SELECT is(value_json('plain', NULL), NULL, 'a value that dead_letters hides needs no rights');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
