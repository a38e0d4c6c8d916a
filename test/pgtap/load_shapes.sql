-- Records that are not one flat object: several rows, nested fields, and JSON inside strings.
BEGIN;
\ir load_setup.psql
SELECT no_plan();

-- Several objects.
CALL given('id int');
SELECT is(load('[{"id":1},{"id":2}]'), '(1) (2)', 'an array gives a row for each object');
TRUNCATE t;
SELECT is(load(E'{"id":1}\r\n\n{"\\u0069d":2}\n{"id":3}\n'), '(1) (2) (3)', 'so do lines');
SELECT bad(load('[{"id":4},{"id":"x"}]'), 'field "[1].id"', 'an error names the element');
SELECT bad(load(E'{"id":4}\n{"id":}'), 'invalid JSON at byte 16', 'or the position in the record');
SELECT bad(load(E'{"id":4}\n5'), 'more follows', 'only objects may follow');
SELECT bad(load('[{"id":4},null]'), 'is null, not an object', 'an array holds only objects');
SELECT bad(load('[' || ev('c', NULL, '{"id":4}') || ']'), $$'debezium'$$, 'and no change events');
SELECT is(count(*), 3::bigint, 'a bad record leaves none of its rows') FROM t;
SELECT bad(load('[]'), '"rows": []', 'an empty array is no row');
CALL set_options('{"rows": []}');
SELECT is(load('[]'), 'filtered', 'unless records are known to be lists');

CALL given('id int PRIMARY KEY, v text', $$mode => 'upsert'$$);
SELECT is(load('[{"id":1,"v":"a"},{"id":1,"v":"b"}]'), '(1,b)', 'upserts apply in order');
CALL given('id int, kafka_value jsonb');
SELECT is(load('[{"id":1}]'), '(,"[{""id"": 1}]")', 'kafka_value keeps taking the whole array');
CALL given('doc jsonb', options => '{"paths": {"doc": []}}');
SELECT is(load('[1]'), '([1])', 'so does the path []');
SELECT bad(load('{} {}'), 'one JSON value a record', 'and it never takes only one of several objects');
CALL given('a int, b int', options => '{"paths": {"a": [0], "b": [1]}}');
SELECT is(load('[1,2]'), '(1,2)', 'positions keep reading the array');
CALL given('id int', $$envelope => 'connect'$$);
SELECT is(load(repeat('{"schema":{"type":"struct"},"payload":{"id":1}}', 2)), '(1) (1)',
          'each line may have its schema');

-- The option "rows".
CALL given('order_id int, sku text, PRIMARY KEY (order_id, sku)', $$mode => 'upsert'$$,
           '{"rows": ["order", "line_items"], "paths": {"order_id": ["$event", "order", "id"]}}');
SELECT is(load('{"order":{"id":7,"lineItems":[{"sku":"a"},{"sku":"b"}]}}'), '(7,a) (7,b)',
          'rows come from an array, and $event reaches its surroundings');
SELECT is(load(value), 'filtered', value || ' has no rows')
FROM unnest(ARRAY['{"order":{"line_items":[]}}', '{"order":{"line_items":null}}']) value;
SELECT bad(load('{"order":{}}'), 'nothing at the path of "rows"', 'a missing array is bad');
SELECT bad(load('{"order":{"line_items":{"sku":"c"}}}'), 'field "order.line_items"%not an array', 'so is an object');
SELECT throws_like($$CALL set_options('{"rows": "items"}')$$, '%invalid value for "rows"%', '"rows" is a path');
SELECT throws_like($$CALL change('envelope => ''canal''')$$, '%invalid value for "rows"%',
                   'and does not go with change events');

-- The option "flatten".
CALL given('id int PRIMARY KEY, user_id int, user_geo_city text, username text', $$mode => 'upsert'$$,
           '{"flatten": true}');
SELECT is(load('{"id":1,"user":{"id":2,"geo":{"City":"c"}},"username":"u"}'), '(1,2,c,u)',
          'nested fields fill columns');
SELECT is(load('{"id":1,"user":{"geo":null}}'), '(1,2,,u)', 'a null object is NULL for what is inside it');
SELECT is(load('{"id":1,"user":null}'), '(1,,,u)', 'but not for a name that only starts alike');
SELECT is(load('{"id":1,"user":{"id":3},"user_id":4}'), '(1,4,,u)', 'an exact name wins');
SELECT bad(load('{"id":1,"user":{"id":3},"userId":4}'), 'both match column "user_id"', 'other rivals are bad');
SELECT bad(load('{"id":1,"user":{"id":"x"}}'), 'field "user.id"', 'an error names the nested field');
SELECT is(load('{"id":1,"x":' || repeat('{"":', 900) || '1' || repeat('}', 901)), '(1,4,,u)',
          'depth is harmless');
CALL set_options('{"flatten": true, "unknown_fields": "error"}');
SELECT is(load('{"id":1,"user":{"other":1}}'), '(1,4,,u)', '"error" does not look inside');
SELECT bad(load('{"id":1,"user":5}'), '"user" matches no column', 'but a scalar is not flattened');
CALL set_options('{"flatten": true, "unknown_fields": "strict"}');
SELECT bad(load('{"id":1,"user":{"id":5,"geo":{"zip":1}}}'), 'field "user.geo.zip"', '"strict" looks inside');
SELECT is(load('{"id":1,"user":{"id":5,"geo":{}}}'), '(1,5,,u)', 'and passes what is all used');

CALL given($$status text, status_at int DEFAULT 9, "user" jsonb, user_id int DEFAULT 9$$,
           options => '{"flatten": true}');
SELECT is(load('{"status":null,"user":null}'), '(,9,,)', 'a null scalar does not stand for an object');
TRUNCATE t;
SELECT is(load('{"user":{"id":1}}'), '(,9,"{""id"": 1}",1)', 'an object may be both stored and flattened');

-- Steps match as columns do.
CALL given('ua text', options => '{"paths": {"ua": ["page", "user_agent"]}}');
SELECT is(load('{"Page":{"userAgent":"m"}}'), '(m)', 'a step matches a name that is alike');
TRUNCATE t;
SELECT is(load('{"page":{"userAgent":"m","user_agent":"n"}}'), '(n)', 'the exact name comes first');
SELECT bad(load('{"page":{"userAgent":"m","user-agent":"n"}}'), 'both match column "ua"', 'rivals are bad');
CALL given('id int, user_id int', options => '{"paths": {"user_id": ["user_id"]}}');
SELECT is(load('{"id":1,"userId":2}'), '(1,)', 'a path that is the column''s own name matches only that name');
CALL given('id int, ua text', options => '{"paths": {"ua": ["page", "user_agent"]}, "unknown_fields": "error"}');
SELECT is(load('{"id":1,"Page":"u"}'), '(1,)', 'a path that meets a scalar leads nowhere');
SELECT is(load('{"id":2,"page":{"other":1}}'), '(1,) (2,)', '"error" does not look inside a path');
CALL set_options('{"paths": {"ua": ["page", "user_agent"]}, "unknown_fields": "strict"}');
SELECT bad(load('{"id":3,"page":"u"}'), 'field "page"%fills no column', '"strict" refuses the scalar');
SELECT bad(load('{"id":3,"page":{"userAgent":"m","other":1}}'), 'field "page.other"', 'and the other field');
SELECT bad(load('{"id":3,"other":1}'), '"other" matches no column', 'and what "error" refuses');
SELECT is(load('{"id":3,"page":null}'), '(1,) (2,) (3,)', 'but not a null on the way');

ALTER TABLE t RENAME ua TO agent;
SELECT alike(load('{"id":4,"page":{"user_agent":"m"}}'), 'ERROR 42703%names "ua"%renamed%',
             'a renamed column does not lose its path in silence');
CALL set_options('{"paths": {"agent": ["page", "user_agent"]}}');
SELECT is(load('{"id":4,"page":{"user_agent":"m"}}'), '(1,) (2,) (3,) (4,m)', 'the new name repairs it');

CREATE TYPE visit AS (url text);
CREATE FUNCTION see(v visit) RETURNS void LANGUAGE sql AS '';
CALL change($$processor => 'see(visit)', format_options => '{"paths": {"agent": ["a"], "url": ["u"]}}'$$);
SELECT alike(load('{"id":5,"a":"m","u":"x"}'), '%(5,m)', 'a path may be for the processor');
ALTER TABLE t RENAME agent TO ua;
SELECT alike(load('{"id":6,"a":"m","u":"x"}'), 'ERROR 42703%names "agent"%renamed%',
             'a renamed column is noticed beside a processor');
SELECT kafkastream.drop_stream('s') \gset
SELECT kafkastream.create_stream('s', server => 'kafka', topic => 'topic', processor => 'see', paused => true,
                                 format_options => '{"paths": {"url": ["u"]}}') \gset
ALTER TYPE visit RENAME ATTRIBUTE url TO link;
SELECT alike(load('{"link":null,"u":"x"}'), 'ERROR 42703%names "url"%renamed%', 'and in a processor''s own type');
ALTER TYPE visit RENAME ATTRIBUTE link TO url;
CALL given('id int, kafka_value visit', options => '{"paths": {"url": ["u"]}}');
SELECT is(load('{"id":1,"u":"x"}'), '(1,"(x)")', 'a path may be for a composite in kafka_value');

-- The options "null" and "parse_json".
CALL given('n int DEFAULT 5, v text, doc jsonb');
SELECT bad(load('{"n":""}'), 'field "n"%"null"', 'an empty string is no integer');
CALL set_options('{"null": ""}');
SELECT is(load('{"n":"","v":"","doc":[""]}'), '(,,"[""""]")', '"null" applies to columns, and not inside them');

CALL given('id int, n int', options => '{"null": "", "rows": ["items"], "paths": {"n": ["$event", "n"]}}');
SELECT is(load('{"n":"","items":[{"id":1}]}'), '(1,)', 'it also applies to a path that leads out of the row');

CALL given('doc jsonb, other jsonb, a int', options =>
           '{"parse_json": {"doc": true, "a": true}, "paths": {"a": ["text", "a"]}, "unknown_fields": "strict"}');
SELECT is(load('{"doc":"[1]","other":"[1]","text":"{\"a\": 2}"}'), '([1],"""[1]""",2)',
          '"parse_json" applies to the columns that it names, and to their paths');
SELECT bad(load('{"doc":"x"}'), 'field "doc": invalid JSON', 'a string that holds no JSON');
SELECT bad(load('{"text":"x"}'), 'field "text": invalid JSON', 'also on a path');
CALL given('id int', options => '{"parse_json": true, "rows": ["body"]}');
SELECT is(load('{"body":"[{\"id\":1},{\"id\":2}]"}'), '(1) (2)', 'the rows may be in a string');

-- A record that was encoded twice.
CALL given('id int, v text');
SELECT bad(load('"{\"id\":1}"'), '"parse_json"', 'a string is no row');
CALL set_options('{"parse_json": true}');
SELECT is(load(to_json('{"id":1,"v":"a\"b"}'::text)::text), '(1,"a""b")', 'a string may hold the row');
TRUNCATE t;
SELECT is(load(to_json('[{"id":1},{"id":2}]'::text)::text), '(1,) (2,)', 'or several');
SELECT bad(load('"{\"id\":}"'), 'field "id": invalid JSON in the string', 'but not broken JSON');
SELECT bad(load('"null"'), 'not an object', 'and it is never a tombstone');
CALL given('id int', $$envelope => 'connect'$$, '{"parse_json": true}');
SELECT is(load(repeat('{"schema":{"type":"string"},"payload":"{\"id\":1}"}', 2)), '(1) (1)',
          'the string may be Connect''s payload');

-- Paths into a column that Debezium sends as a string of JSON.
CALL given('id int PRIMARY KEY, n int', $$envelope => 'flattened'$$, '{"paths": {"n": ["doc", "a", "n"]}}');
SELECT is(load('{"schema":{"type":"struct","fields":[{"field":"doc","type":"string","name":"io.debezium.data.Json"}]},
                 "payload":{"id":1,"doc":"{\"a\":{\"n\":2}}"}}'), '(1,2)', 'a schema that says JSON is enough');
CALL set_options('{"paths": {"n": ["doc", "a", "n"]}, "parse_json": true}');
SELECT is(load('{"id":1,"doc":"__debezium_unavailable_value"}'), '(1,2)', 'an unsent column keeps what came from it');

-- A wrong delimiter.
CALL given('a int, b text', $$format => 'csv'$$, '{"header": true}');
SELECT bad(load(E'a;b\n1;x'), '"delimiter": ";"', 'a header line with another delimiter');
CALL set_options('{"header": true, "delimiter": ";"}');
SELECT is(load(E'a;b\n1;x'), '(1,x)', 'loads with the option that the hint names');
CALL given('a int, kafka_value text', $$format => 'csv'$$, '{"header": true}');
SELECT bad(load(E'a\tb\n1\tx,y,z'), '"delimiter": "\\t"', 'also where no field needs to match');

-- CSV lines that look like padding or a header, but are rows.
CALL given('word text', $$format => 'csv'$$, '{"header": true}');
SELECT is(load(E'word\napple\nWord\nword'), '(Word) (apple) (word)', 'a value may equal its column''s name');
CALL given('a int, b text', $$format => 'csv'$$, '{"null": "NA"}');
SELECT is(load(E'1,x\nNA,NA\n,\n'), '(,) (1,x)', 'a line of spelled nulls is a row, and padding is not');
CALL given('a int, b text', $$format => 'csv'$$, '{"null": "NA", "header": true}');
SELECT is(load(E'NA,NA\nb,a\nx,1'), '(1,x)', 'but it is no header');

CALL given('v jsonb', $$envelope => 'connect'$$);
SELECT is(load('{"schema": {"type": "struct", "fields": [{"field": "v", "type": "map", "keys": {"type": "int32"},
                    "values": {"type": "int32", "name": "org.apache.kafka.connect.data.Date"}}]},
                 "payload": {"v": [[1, 2]]}}'),
          '("[[1, ""1970-01-03""]]")', 'in a map with other keys than strings, the values have their types');

-- The string that a "$event" path leads into is parsed once for each record, however many rows it has.
CALL given('order_id int, n int', options => '{"parse_json": true, "rows": ["Message", "items"],
                                               "paths": {"order_id": ["$event", "Message", "id"]}}');
SELECT is(load(concat(json_build_object('Message', '{"id": 1, "items": [{"n": 1}, {"n": 2}]}'), E'\n',
                      json_build_object('Message', '{"id": 2, "items": [{"n": 3}]}'))),
          '(1,1) (1,2) (2,3)', 'each row gets the field of its own event');

-- Framings that we do not read.
CREATE TABLE framings (what text, bytes bytea);
INSERT INTO framings VALUES
    ('gzip', '\x1f8b0800000000000003abae050043bfa6a302000000'),
    ('Zstandard', '\x28b52ffd20021100007b7d'),
    ('Glue', '\x0300000102030405060708090a0b0c0d0e0f7b7d'),
    ('Glue', '\x0305000102030405060708090a0b0c0d0e0f789c'),
    ('Apicurio', '\x0000000000000000077b7d');
CALL given('v text');
SELECT bad(load_bytes(bytes), what, what || ' is named under json') FROM framings;
SELECT is(load_bytes('\x00000000007b7d'), '()', 'schema id 0 is not Apicurio''s');
CALL change($$format => 'csv'$$);
SELECT bad(load_bytes(bytes), what, what || ' is named under csv') FROM framings;
CALL change($$format => 'text'$$);
SELECT bad(load_bytes(bytes), what, what || ' is named under text') FROM framings;
ALTER SERVER kafka OPTIONS (ADD "schema.registry.url" 'http://127.0.0.1:1');
CALL change($$format => 'avro'$$);
SELECT bad(load_bytes(bytes), what, what || ' is named under avro') FROM framings WHERE what <> 'Apicurio';
SELECT bad(load_bytes('\x0261', NULL, ARRAY[kafkastream.header('apicurio.value.globalId', '7')]),
           'Apicurio''s header', 'so is a schema id in Apicurio''s header');
CALL given('kafka_value bytea');
SELECT is(load_bytes('\x1f8b08'), '("\\x1f8b08")', 'bytea takes any bytes');

SELECT * FROM finish();
ROLLBACK;
