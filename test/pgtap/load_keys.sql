-- A key finds the row that it names, or the record is bad.
BEGIN;
\ir load_setup.psql
SELECT no_plan();

-- The target's key has a column that the source's key lacks.
CALL given('id int, at timestamp, v text, PRIMARY KEY (id, at)', $$envelope => 'debezium'$$,
           '{"epoch_unit": "s"}');
INSERT INTO t VALUES (1, '1970-01-01 00:01', 'a');
SELECT bad(load(ev('d', before::json, NULL), '{"id":1}'), 'column "at"%REPLICA IDENTITY FULL',
           'a delete of ' || before || ' names no row')
FROM unnest(ARRAY['{"id":1,"at":0}', '{"id":1,"at":"1970-01-01T00:00:00.000000Z","v":"default"}',
                  '{"id":1,"at":null}']) before;
SELECT is(load(ev('d', '{"id":1,"at":60,"v":"a"}', NULL), '{"id":1}'), '', 'the whole old row does');
SELECT is(load(NULL, '{"id":1}'), 'filtered', 'and the tombstone that follows is passed over');

CALL given('id int, tenant int, v text, PRIMARY KEY (id, tenant)', $$envelope => 'debezium'$$);
SELECT bad(load(ev('d', '{"id":1,"tenant":0,"v":""}', NULL), '{"id":1}'), 'column "tenant"',
           'a zero among zeros is not believed');
SELECT is(load(ev('c', NULL, '{"id":1,"tenant":0}')) || load(value, key), '(1,0,)', 'a zero is believed ' || why)
FROM (VALUES ('in a whole row', ev('d', '{"id":1,"tenant":0,"v":"a"}', NULL), '{"id":1}'),
             ('if the key has it', ev('d', '{"id":1,"tenant":0}', NULL), '{"id":1,"tenant":0}'),
             ('from a table without a key', ev('d', '{"id":1,"tenant":0}', NULL), NULL),
             ('from MySQL', ev('d', '{"id":1,"tenant":0}', NULL, 'mysql'), '{"id":1}'))
     AS cases (why, value, key);
INSERT INTO t VALUES (1, 7);
SELECT is(load(ev('d', '{"id":1,"tenant":0}', NULL), '{"id":1,"tenant":7}'), '', 'the key overrules a zero');

CALL given('id int PRIMARY KEY', $$envelope => 'debezium', key_format => 'csv'$$);
SELECT bad(load(ev('d', '{"id":0}', NULL), E',\n,'), 'column "id"', 'a key of empty lines confirms no zero');

CALL given('email text PRIMARY KEY', $$envelope => 'flattened'$$);
SELECT bad(load('{"id":1,"email":"","__deleted":"true","__lsn":5}', '{"id":1}'), 'column "email"',
           'a flattened delete is padded too');

-- A path that renames a field applies to Debezium's key too.
CALL given('order_id int PRIMARY KEY', $$envelope => 'debezium'$$, '{"paths": {"order_id": ["id"]}}');
INSERT INTO t VALUES (0), (1);
SELECT is(load(ev('d', '{"id":0}', NULL), '{"id":0}'), '(1)', 'the key confirms a zero under its own name');
SELECT is(load(NULL, '{"id":1}'), '', 'a tombstone works when compaction has removed its delete');
CALL change($$envelope => 'flattened'$$);
SELECT is(load('{"id":1}') || load(NULL, '{"id":1}'), '(1)', 'and so does a flattened one');
CALL given('id int PRIMARY KEY', $$envelope => 'debezium'$$, '{"paths": {"id": ["user_id"]}}');
INSERT INTO t VALUES (5);
SELECT is(load(NULL, '{"id":5}'), 'filtered', 'the source''s own "id" does not delete another row');
CALL set_options('{"paths": {"id": ["doc", "id"]}}');
SELECT is(load(NULL, '{"id":5}'), '', 'a nested path leaves the key to be matched by name');

-- Kafka's own serializers.
CALL given('id bigint PRIMARY KEY', $$mode => 'upsert'$$, '{"nul": "strip"}');
INSERT INTO t VALUES (1), (49), (200), (-2);
SELECT bad(load_bytes(NULL, int8send(49)), $$key_format => 'long'$$, 'NULs are not stripped from a key');
SELECT bad(load_bytes(NULL, int8send(200)), $$key_format => 'long'$$, 'a long that is not UTF-8');
SELECT bad(load_bytes(NULL, int4send(49)), $$key_format => 'integer'$$, 'an integer');
SELECT bad(load_bytes(NULL, float8send(1)), $$key_format => 'double'$$, 'a double');
CALL change($$key_format => 'json'$$);
SELECT bad(load_bytes(NULL, int8send(49)), $$'long'$$, 'a long is not framed JSON');
CALL change($$key_format => 'long'$$);
SELECT is(load_bytes(NULL, int8send(49)), '(-2) (1) (200)', 'a long key deletes its row');
SELECT bad(load_bytes(NULL, int4send(1)), $$takes 8 bytes, not 4%'integer'$$, 'the size must be exact');
CALL change($$key_format => 'integer'$$);
SELECT is(load_bytes(NULL, int4send(-2)), '(1) (200)', 'an integer key has a sign');
CALL change($$key_format => 'double'$$);
SELECT is(load_bytes(NULL, float8send(200)), '(1)', 'a double key');
SELECT bad(load(NULL, '1'), $$needs 'text'$$, 'digits are not a double');
CALL change($$key_format => 'text'$$);
SELECT is(load(NULL, '1'), '', 'digits are text');

CALL given('kafka_key text PRIMARY KEY, n numeric', $$mode => 'upsert', format => 'long', key_format => 'integer'$$);
SELECT is(load_bytes(int8send(-9007199254740993), int4send(7)), '(7,-9007199254740993)',
          'a long value goes into the only column');
CALL given('n int', $$format => 'integer'$$);
SELECT is(load_bytes(int4send(-7)), '(-7)', 'an integer value');
CALL given('kafka_value jsonb', $$format => 'double'$$);
SELECT is(load_bytes(float8send(1.5)), '(1.5)', 'a double value');

CALL given('kafka_key bigint, v text', options => '{"nul": "strip"}');
SELECT bad(load_bytes('{}', int8send(49)), $$key_format => 'long'$$, 'nor from a key that is a number');
CALL given('kafka_key text, v text', options => '{"nul": "strip"}');
SELECT is(load_bytes('{}', '\x6100'), '(a,)', 'a key that is only stored as text is stripped');
CALL given('kafka_key text PRIMARY KEY', $$mode => 'upsert'$$, '{"nul": "strip"}');
SELECT bad(load_bytes(NULL, '\x6100'), 'NUL', 'but not if it finds a row');
CALL given('id text PRIMARY KEY, v text', $$mode => 'upsert', key_format => 'json'$$, '{"nul": "strip"}');
SELECT is(load('{"id":"a","v":"b\u0000"}'), '(a,b)', 'other columns are stripped');
SELECT bad(load('{"id":"a\u0000"}'), 'field "id"%NUL', 'a key in the value is not');
SELECT bad(load(NULL, '{"id":"a\u0000"}'), 'key field "id"%NUL', 'nor is a field of the key');

-- Structured keys that are read as text.
CALL given('id text PRIMARY KEY', $$mode => 'upsert'$$);
SELECT is(load('{"id":"a1"}', 'Struct{id=a1}'), '(a1)', 'a key that is not needed is not read');
SELECT bad(load(NULL, 'Struct{id=a1}'), 'StringConverter%key.converter', 'a printed struct');
SELECT bad(load(NULL, key), 'object that its producer has printed', 'the key ' || key)
FROM unnest(ARRAY['OrderKey(id=a1)', 'OrderKey{id=a1}', 'OrderKey[ID=a1, region=2]']) key;
SELECT ok(strpos(load('{}', key), key) > 0 AND load(NULL, key) = '(a1)', key || ' is plain text')
FROM unnest(ARRAY['Get(x=1)', 'A (id=1)', 'Q[id==']) key;
SELECT bad(load(NULL, key), 'Set key_format', 'the key ' || key) FROM unnest('{"{id=a1}","[\"a1\"]"}'::text[]) key;
SELECT bad(load_bytes(NULL, '\x0000000007046131'), $$'avro', 'protobuf' or 'json'$$, 'a key with a schema id');
CALL change($$key_format => 'json'$$);
SELECT is(load('{"id":"a1"}') || load(NULL, key), '(a1)', 'as JSON, ' || key || ' deletes the row')
FROM unnest(ARRAY['{"id":"a1"}', '["a1"]', '"a1"']) key;
CALL change($$key_format => 'text'$$);
SELECT is(load('{}', 'Struct{id=a1}'), '(Struct{id=a1})', 'a key may be meant as it is');

CALL given('id text PRIMARY KEY', $$mode => 'upsert'$$);
SELECT is(load('{}', '[::1]'), '([::1])', 'text in brackets is no JSON');
CALL given('id int[] PRIMARY KEY', $$mode => 'upsert'$$);
SELECT is(load('{}', '[1,2]'), '("{1,2}")', 'and an array column takes a list');

-- A JSON Schema's framing.
CALL given('id int PRIMARY KEY', $$mode => 'upsert', key_format => 'json'$$);
INSERT INTO t VALUES (7), (42), (-1);
SELECT is(load_bytes(NULL, '\x0000000001' || utf8('42')), '(-1) (7)', 'a bare integer after the framing');
SELECT is(load_bytes(NULL, '\x0000000001' || utf8('7')), '(-1)', 'a single digit');
SELECT bad(load_bytes(NULL, '\x000000000102'), $$key_format => 'avro'$$, 'an Avro integer is still refused');
CALL given('kafka_key int', $$key_format => 'json'$$);
SELECT is(load_bytes('{}', '\x0000000001' || utf8('42')), '(42)', 'kafka_key passes over the framing');

-- Avro's JSON encoding wraps the value of a union.
CALL given('id text PRIMARY KEY, v text', $$mode => 'upsert', key_format => 'json'$$);
SELECT is(load('{"id":"a","v":{"string":"b"}}'), '(a,"{""string"":""b""}")', 'text takes an object as JSON');
SELECT bad(load('{"id":{"string":"a"}}'), 'field "id"%"paths"', 'a key column does not');
SELECT bad(load(NULL, '{"id":{"string":"a"}}'), 'key field "id"%an object', 'nor from the record''s key');
CALL set_options('{"paths": {"id": ["id", "string"]}}');
SELECT is(load('{"id":{"string":"a"},"v":"c"}'), '(a,c)', 'a path unwraps it');
CALL set_options('{"paths": {"id": ["$key", "id", "string"]}}');
SELECT is(load(NULL, '{"id":{"string":"a"}}'), '', 'also in the key');
CALL given('id text PRIMARY KEY');
SELECT bad(load('{"id":["a"]}'), 'an array', 'an insert is checked too');
CALL given('id jsonb PRIMARY KEY', $$mode => 'upsert'$$);
SELECT is(load('{"id":{"a":1}}'), '("{""a"": 1}")', 'a jsonb key takes an object');

SELECT * FROM finish();
ROLLBACK;
