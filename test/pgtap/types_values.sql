-- Numbers, bit strings, sets and JSON, as the common serializers and connectors write them.
BEGIN;
\ir types_setup.psql
SELECT no_plan();

SELECT plain(type, sent, expected, '{"epoch_unit": "s"}') FROM (VALUES
    ('float8', 'NaN', 'NaN'),
    ('float8', 'Infinity', 'Infinity'),
    ('real', '-Infinity', '-Infinity'),
    ('numeric', 'NaN', 'NaN'),
    ('numeric', '-Infinity', '-Infinity'),
    ('float8[]', '[1, NaN, -Infinity]', '{1,NaN,-Infinity}'),
    ('text', 'NaN', 'NaN'),
    ('jsonb', '{"a": [NaN, -Infinity]}', '{"a": ["NaN", "-Infinity"]}'),
    ('json', '{"a": Infinity}', '{"a":"Infinity"}'),
    ('float8', '"+Inf"', 'Infinity'),
    ('int', 'NaN', 'bad: NaN'),
    ('money', 'NaN', 'bad: Use a numeric column'),
    ('money', '"Infinity"', 'bad: Use a numeric column'),
    ('timestamptz', 'NaN', 'bad: NaN'),
    ('interval', 'NaN', 'bad: NaN'),
    ('float8', 'Inf', 'bad: invalid JSON'),
    ('float8', '-Inf', 'bad: invalid JSON'),
    ('float8', 'NaNa', 'bad: invalid JSON')) AS cases (type, sent, expected);

SELECT debezium(type, sent, expected) FROM (VALUES
    ('float8', '"POSITIVE_INFINITY"', 'Infinity'),
    ('numeric', '"NEGATIVE_INFINITY"', '-Infinity'),
    ('numeric', '"NAN"', 'NaN'),
    ('json', '"[NaN]"', '["NaN"]')) AS cases (type, sent, expected);

CREATE TABLE whole (kafka_value json);
SELECT kafkastream.create_stream('whole', server => 'kafka', topic => 't', target => 'whole',
                                 paused => true) \gset
SELECT kafkastream.feed('whole', '{"a": NaN}') \gset
SELECT is(kafka_value::text, '{"a":"NaN"}', 'a whole value with NaN becomes valid json') FROM whole;

-- `decimal_scale` takes effect for each type whose hint names it.
SELECT debezium(type, '"B9A="', 'bad: "decimal_scale"') || E'\n' ||
       debezium(type, '"B9A="', expected, '{"decimal_scale": {"v": 2}}')
FROM (VALUES ('numeric', '20.00'), ('bigint', '20'), ('float8', '20')) AS cases (type, expected);
SELECT debezium('bigint', '"1234"', '1234', '{"decimal_scale": 2, "decimal_strings": true}');
SELECT debezium('bigint', '7', '7', '{"decimal_scale": 2}');

SELECT described(type, 'bytes', 'data.Bits', sent, expected) FROM (VALUES
    ('bigint', '"BQE="', '261'),
    ('bigint', '"/w=="', '255'),
    ('int', '""', '0'),
    ('bigint', '"/////////38="', '9223372036854775807'),
    ('bigint', '"//////////8="', 'bad: out of range'),
    ('numeric', '"//////////8="', '18446744073709551615')) AS cases (type, sent, expected);
SELECT debezium('bit(10)', '"BQE="', '0100000101');
SELECT debezium('bit(3)', '""', '000');
SELECT debezium('bit(4)', '"1010"', '1010');

CREATE TYPE color AS ENUM ('red', 'dark blue');
SELECT described(type, 'string', 'data.EnumSet', sent, expected) FROM (VALUES
    ('text[]', '"red,dark blue"', '{red,"dark blue"}'),
    ('color[]', '"red,dark blue"', '{red,"dark blue"}'),
    ('text[]', '"{a},NULL"', '{"{a}","NULL"}'),
    ('text[]', '""', '{}'),
    ('int[]', '"1,2"', '{1,2}'),
    ('color[]', '"red,green"', 'bad: green'),
    ('text', '"red,dark blue"', 'red,dark blue')) AS cases (type, sent, expected);
SELECT debezium('text[]', '"red,dark blue"', '{red,"dark blue"}');
SELECT debezium('text[]', '"{a,b}"', '{a,b}');
SELECT debezium('text[]', '"[\"a\"]"', '{a}');
SELECT plain('text[]', '"a,b"', 'bad: malformed array');

SELECT described('jsonb', 'string', 'data.Json', '"{\"a\": 1}"', '{"a": 1}');
SELECT described('jsonb', 'string', 'data.Json', '"{"', 'bad: invalid JSON');
SELECT plain('text', '{"string": "a"}', '{"string":"a"}');

SELECT plain('bytea', sent, expected, jsonb_build_object('binary', form)) FROM (VALUES
    ('base64', '"AP8"', '\x00ff'),
    ('base64', '"_w"', '\xff'),
    ('base64', '"AAAAA"', 'bad: "binary"'),
    ('hex', '"0x00FF"', '\x00ff')) AS cases (form, sent, expected);
SELECT plain('bytea', sent, expected) FROM (VALUES
    ('[0, 255, -1]', '\x00ffff'),
    ('[]', '\x'),
    ('[256]', 'bad: an array'),
    ('["1"]', 'bad: an array')) AS cases (sent, expected);
SELECT debezium('bytea', '"AP8"', 'bad: "binary"');

-- A value that is wrapped in an object needs a path, and a string that stands for NULL needs "null".
SELECT plain(type, format('{"x": 1, "%s": %s}', field, sent), 'bad: "paths"') || E'\n' ||
       plain(type, format('{"x": 1, "%s": %s}', field, sent), expected,
             format('{"paths": {"v": ["v", "%s"]}}', field)::jsonb)
FROM (VALUES ('int', 'int', '7', '7'), ('date', '$date', '"2026-03-04"', '2026-03-04'),
             ('bytea', 'data', '[1]', '\x01'), ('boolean', 'boolean', 'true', 'true'))
     AS cases (type, field, sent, expected);
SELECT plain(type, sent, 'bad: "null"') || E'\n' ||
       plain(type, sent, NULL, format('{"null": %s}', sent)::jsonb)
FROM (VALUES ('numeric', '"N/A"'), ('date', '""'), ('uuid', '""'), ('boolean', '""')) AS cases (type, sent);

SELECT * FROM finish();
ROLLBACK;
