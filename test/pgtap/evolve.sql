-- "evolve": the tables and columns that records get, through feed().
\ir target_setup.psql
SELECT no_plan();

-- Replaces the schema m, and the stream s that fills it.
CREATE PROCEDURE mirror(options jsonb DEFAULT '{}', envelope text DEFAULT NULL, mode text DEFAULT NULL,
                        format_options jsonb DEFAULT NULL, key_format text DEFAULT NULL,
                        format text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM drop_stream(name) FROM streams;
    DROP SCHEMA IF EXISTS m CASCADE;
    CREATE SCHEMA m;
    PERFORM create_stream('s', server => 'kafka', topic => 'shop.t', target => 'm.*', paused => true,
                          target_options => '{"evolve": "tables"}' || options, envelope => envelope,
                          mode => mode, format_options => format_options, key_format => key_format,
                          format => format, ordering => 'partition');
END $$;

CREATE FUNCTION put_in(topic text, value text) RETURNS text
    RETURN feed('s', ROW(topic, 0, 0, NULL, NULL, convert_to(value, 'UTF8'), '{}')::kafka_record);

CREATE FUNCTION columns_of(name text DEFAULT 'm.t') RETURNS text
    RETURN (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = to_regclass(name) AND attnum > 0 AND NOT attisdropped)
        || coalesce((SELECT ', ' || pg_get_constraintdef(oid) FROM pg_constraint
                     WHERE conrelid = to_regclass(name) AND contype = 'p'), '');

CREATE FUNCTION with_schema(fields text, payload text) RETURNS text
    RETURN format('{"schema": {"type": "struct", "fields": [%s]}, "payload": %s}', fields, payload);

-- New columns.
CREATE FUNCTION adds_columns(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'id int PRIMARY KEY', 'upsert', '{"evolve": "columns"}');
    PERFORM put('{"id": 1, "later": null}');
    RETURN NEXT is(columns_of('t'), 'id integer, PRIMARY KEY (id)', path || ': a null has no type yet');
    PERFORM put('{"id": 2, "userName": "a", "later": 1, "price": 1.50, "ok": true, "tags": ["x"]}');
    RETURN NEXT is(columns_of('t'), 'id integer, user_name text, later bigint, price numeric, ok boolean, '
                   'tags jsonb, PRIMARY KEY (id)', path || ': new fields get columns');
    RETURN NEXT is(rows_of(), '(1,,,,,) (2,a,1,1.50,t,"[""x""]")', path || ': and fill them');
END $$;
SELECT adds_columns(path) FROM paths;

CALL make('direct', 'n serial', 'insert', '{"evolve": "columns"}');
SELECT put('[{"a": 1}, {"a": 1.5, "b": "x"}, {"xmin": 3, "kafka_offset": 4}]');
SELECT is(columns_of('t'), 'n integer, a numeric, b text, xmin_ bigint, kafka_offset_ bigint',
          'all of a record''s rows count, even if no field matched, and reserved names are avoided');
SELECT is(rows_of(), '(1,1,,,) (2,1.5,x,,) (3,,,3,4)', 'every value is stored');
SELECT put('{"x\"); DROP TABLE t; --": 1}');
SELECT is(rows_of($$(SELECT "x"");_drop_table_t;___" FROM t WHERE n = 4) q$$), '(1)', 'a name is only a name');
SELECT alike(refusal(format('SELECT put(%L)', jsonb_build_object(repeat('a', 64), 1))),
             'KS002 no column can be named after field%"paths"%', 'a name that is too long is refused');
ALTER TABLE t ADD short int;
SELECT alter_stream('s', format_options => jsonb_build_object('paths', jsonb_build_object('short', ARRAY[repeat('a', 64)])));
SELECT is(put(jsonb_build_object(repeat('a', 64), 1)::text), 'processed', 'and the hint works');

CALL make('direct', 'id int, ua text', 'insert', '{"evolve": "columns"}',
          format_options => '{"paths": {"ua": ["page", "agent"]}, "null": ""}');
SELECT put('{"id": "", "page": {"agent": "m", "url": "u"}}');
SELECT is(columns_of('t'), 'id integer, ua text', 'a field that a path reads from gets no column');
SELECT is(rows_of('(SELECT path FROM unmapped_fields) q'), '("{page,url}")', 'what that leaves out is listed');

CALL make('direct', 'id int', 'insert', '{"evolve": "columns"}', format_options => '{"flatten": true}');
SELECT put('{"id": 1, "user": {"id": 7, "home": {"city": "Oslo"}}}');
SELECT put('{"id": 2, "user": {"id": 8, "age": 30}}');
SELECT is(columns_of('t'), 'id integer, user_id bigint, user_home_city text, user_age bigint',
          'under "flatten" inner fields get columns');
SELECT is(rows_of(), '(1,7,Oslo,) (2,8,,30)', 'and fill them');

CALL make('direct', 'id int', 'insert', '{"evolve": "columns"}', 'connect');
SELECT put(with_schema('{"field": "id", "type": "int32"}, {"field": "n", "type": "int16", "optional": true},
    {"field": "day", "type": "int32", "name": "org.apache.kafka.connect.data.Date"}', '{"id": 1, "n": null, "day": 1}'));
SELECT is(columns_of('t'), 'id integer, n smallint, day date', 'a schema gives a type, even to a null');

CALL make('direct', 'price_unit text, user_id int', 'insert', '{"evolve": "columns"}', 'connect',
          format_options => '{"flatten": true}');
SELECT put(with_schema(format('{"field": "price", %1$s}, {"field": "user", "type": "struct", "fields": [
    {"field": "id", "type": "int32"}, {"field": "debt", %1$s},
    {"field": "tags", "type": "array", "items": {"type": "string"}}]}',
    '"type": "struct", "name": "io.debezium.data.VariableScaleDecimal",
     "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]'),
    '{"price": {"scale": 1, "value": "Dw=="}, "user": {"id": 7, "debt": {"scale": 2, "value": "Dw=="}, "tags": []}}'));
SELECT is(columns_of('t') || ' ' || rows_of(),
          'price_unit text, user_id integer, price numeric, user_debt numeric, user_tags text[] (,7,1.5,0.15,{})',
          '"flatten" takes a decimal that is written as a struct, and an empty array, as one value');

-- Wider columns.
CREATE FUNCTION widened(type text, value text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CALL make('direct', 'v ' || type, 'insert', '{"evolve": "columns"}');
    PERFORM put(format('{"v": %s}', value));
    RETURN columns_of('t') || ' ' || rows_of();
END $$;
SET TimeZone = 'UTC';
SELECT is(widened(type, value), 'v ' || expected, format('%s takes %s', type, value))
FROM (VALUES ('smallint', '-32768', 'smallint (-32768)'),
             ('smallint', '32768', 'integer (32768)'),
             ('smallint', '"3000000000"', 'bigint (3000000000)'),
             ('int', '5.0', 'integer (5)'),
             ('int', '1.5', 'numeric (1.5)'),
             ('bigint', '9223372036854775808', 'numeric (9223372036854775808)'),
             ('numeric(4,2)', '99.990', 'numeric(4,2) (99.99)'),
             ('numeric(4,2)', '"NaN"', 'numeric(4,2) (NaN)'),
             ('numeric(4,2)', '100', 'numeric (100)'),
             ('numeric(4,2)', '1.005', 'numeric (1.005)'),
             ('varchar(2)', '"éé"', 'character varying(2) (éé)'),
             ('varchar(2)', '"ab "', 'text ("ab ")'),
             ('numeric(4,2)[]', '[1.25, null]', 'numeric(4,2)[] ("{1.25,NULL}")'),
             ('numeric(4,2)[]', '[[1.25], [1.005]]', 'numeric[] ("{{1.25},{1.005}}")'),
             ('varchar(2)[]', '["abc"]', 'text[] ({abc})'),
             ('smallint[]', '[1, 3000000000, 40000]', 'bigint[] ("{1,3000000000,40000}")'),
             ('time(1)', '"10:00:00.5"', 'time(1) without time zone (10:00:00.5)'),
             ('timestamptz(0)', '"2026-01-01T10:00:00.5Z"', 'timestamp with time zone ("2026-01-01 10:00:00.5+00")'))
    v (type, value, expected);
SELECT alike(refusal($$SELECT widened('int', '"abc"')$$), '22P02%"v"%', 'text that is no number is still bad');

-- With a timeout of 1 s, a stream rewrites at most 4 MB.
CALL make('partitioned direct', 'id int, n int, v varchar(1), at time(0)', 'insert', '{"evolve": "columns"}');
INSERT INTO t SELECT generate_series(1, 150000);
SELECT alter_stream('s', timeout => '1 s') \gset
SELECT alike(refusal($$SELECT put('{"n": 3000000000}')$$),
             'KS001 table "t" is too large%run ALTER TABLE public.t ALTER COLUMN n TYPE bigint.%',
             'a large table is not rewritten');
SELECT is(put('{"v": "long", "extra": 1}'), 'processed', 'but gets the changes that need no rewrite');
ALTER TABLE public.t ALTER COLUMN n TYPE bigint;
SELECT is(put('{"n": 3000000000}'), 'processed', 'and the statement in the hint works');
SELECT alter_stream('s', envelope => 'connect') \gset
SELECT alike(refusal($$SELECT put('{"schema": {"type": "array", "items": {"type": "struct", "fields": [
                                       {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTime"}]}},
                                    "payload": [{"at": 500000}, {"at": 90000000000}]}')$$),
             'KS001%too large%TYPE interval%', 'a rewrite that only a later row needs is refused too');

CALL make('direct', 'v varchar(1) COLLATE "C"', 'insert', '{"evolve": "columns"}');
SELECT put('{"v": "ab"}');
SELECT is((SELECT collation_name::text FROM information_schema.columns WHERE table_name = 't'), 'C',
          'a column keeps its collation');

CALL make('direct', 'a int, b real, c date, d int[], e bigint, f uuid', 'insert', '{"evolve": "columns"}', 'connect');
SELECT put(with_schema('{"field": "a", "type": "int64"}, {"field": "b", "type": "double"},
    {"field": "c", "type": "int64", "name": "io.debezium.time.Timestamp"},
    {"field": "d", "type": "array", "items": {"type": "int64"}}, {"field": "e", "type": "int16"},
    {"field": "f", "type": "string"}', '{"a": 1, "b": 0.1, "c": 1000, "d": [1], "e": 1, "f": null}'));
SELECT is(columns_of('t'), 'a bigint, b double precision, c timestamp without time zone, d bigint[], e bigint, f uuid',
          'a schema widens columns, and narrows none');

CALL make('direct', 'a time', 'insert', '{"evolve": "columns"}', 'connect');
CREATE FUNCTION put_hours(field text, hours int) RETURNS text
    RETURN put(with_schema(format('{"field": "%s", "type": "int64", "name": "io.debezium.time.MicroTime"}', field),
                           format('{"%s": %s}', field, hours * 3600000000)));
SELECT put_hours('a', 24);
SELECT is(columns_of('t'), 'a time without time zone', 'a time of day stays one');
SELECT put_hours('a', 25), put_hours('b', -1);
SELECT is(columns_of('t') || ' ' || rows_of(), 'a interval, b interval (24:00:00,) (25:00:00,) (,-01:00:00)',
          'a MySQL TIME that is no time of day needs an interval');

CALL make('direct', 'v int', 'insert', '{"evolve": "columns"}');
CREATE VIEW in_the_way AS TABLE t;
SELECT alike(refusal($$SELECT put('{"v": 1.5}')$$), '%used by a view%Remove the cause%', 'a change that fails says why');
DROP VIEW in_the_way;
SELECT is(put('{"v": 1.5}'), 'processed', 'and the hint works');

-- New tables.
CALL mirror(envelope => 'debezium');
SELECT is(put('{"ts_ms": 1}'), 'filtered', 'a heartbeat needs no table');
SELECT is(put(NULL, '{"id": 1}'), 'filtered', 'nor does a tombstone');
SELECT is(columns_of(), NULL, 'and none is made');
SELECT put('{"op": "c", "after": {"Name": "a", "shopId": 2, "id": 1}}', '{"id": 1, "shopId": 2}');
SELECT put('{"op": "u", "after": {"Name": "b", "shopId": 2, "id": 1}}', '{"id": 1, "shopId": 2}');
SELECT is(columns_of(), 'name text, shop_id bigint, id bigint, PRIMARY KEY (id, shop_id)',
          'a table has the row''s columns and the record''s key');
SELECT is(rows_of('m.t'), '(b,2,1)', 'and takes upserts');

CALL mirror();
SELECT put_in('shop.OrderItems', '{"a": 1}'), put_in('shop.order-items', '{"a": 2}');
SELECT is(rows_of('m.order_items'), '(1) (2)', 'a table is named in snake case');
SELECT alter_stream('s', route_by => $$value->>'to'$$);
SELECT put('{"to": "public.evil"}');
SELECT is(rows_of('m."public.evil"'), '(public.evil)', 'and is always in the schema');
SELECT alike(refusal(format('SELECT put(%L)', jsonb_build_object('to', repeat('a', 300)))),
             'KS002 no table can be named after%', 'a long name is not cut short');

CREATE FUNCTION created(value text, key text, options jsonb DEFAULT '{}', envelope text DEFAULT NULL,
                        mode text DEFAULT NULL, format_options jsonb DEFAULT NULL,
                        key_format text DEFAULT NULL, format text DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    CALL mirror(options, envelope, mode, format_options, key_format, format);
    PERFORM put(value, key);
    RETURN columns_of() || ' ' || rows_of('m.t');
END $$;
SELECT is(created('{"v": 1}', 'a', mode => 'upsert'), 'v bigint, kafka_key text, PRIMARY KEY (kafka_key) (1,a)',
          'a key that is one value gets the column kafka_key');
SELECT is(created(with_schema('{"field": "v", "type": "int32"}', '{"v": 1}'), '{"schema": {"type": "int32"}, "payload": 2}',
                  envelope => 'connect', mode => 'upsert', key_format => 'json'),
          'v integer, kafka_key jsonb, PRIMARY KEY (kafka_key) (1,2)', 'which takes a JSON key out of its schema');
SELECT is(created('{"v": 1}', '{"id": 2}', mode => 'upsert', key_format => 'json'),
          'v bigint, id bigint, PRIMARY KEY (id) (1,2)', 'a key''s field need not be in the value');
SELECT alike(refusal($$SELECT created('{"v": 1}', '{"id": 2}', mode => 'upsert')$$), '%key_format to ''json''%',
             'a JSON key is not taken for text');
SELECT alike(refusal($$SELECT created('{"v": 1}', NULL, mode => 'upsert')$$), 'KS002%no key%"key"%',
             'an upsert needs a key');
SELECT is(created('{"v": 1}', NULL, '{"key": "v", "deleted_at": "gone", "version": "kafka_offset"}', mode => 'upsert'),
          'v bigint, kafka_offset bigint, gone timestamp with time zone, PRIMARY KEY (v) (1,-1,)',
          'the options get their columns');
SELECT is(created('{"op": "c", "source": {"lsn": 5}, "after": {"id": 1}}', '{"id": 1}', envelope => 'debezium',
                  mode => 'insert', format_options => '{"paths": {"op": ["$event", "op"], "lsn": ["$event", "source", "lsn"]}}'),
          'id bigint, op text, lsn bigint (1,c,5)', 'a history table has the paths, and no key');
SELECT is(created('{"op": "c", "source": {"ts_ms": 1767225600000}, "after": {"id": 1}}', '{"id": 1}', envelope => 'debezium',
                  mode => 'insert', format_options => '{"paths": {"at": ["$event", "source", "ts_ms"]}, "epoch_unit": {"at": "ms"}}'),
          'id bigint, at timestamp with time zone (1,"2026-01-01 00:00:00+00")', 'a path with an "epoch_unit" gives a time');
SELECT put('{"op": "c", "source": {}, "after": {"id": 2, "bornOn": 20454}}')
FROM alter_stream('s', format_options => '{"epoch_unit": {"born_on": "days"}}');
SELECT is(rows_of('(SELECT born_on FROM m.t WHERE id = 2) q'), '(2026-01-01)', 'and so does a new field');
SELECT is(created('[{"n": 1, "at": 1767225600}, {"n": 2, "at": 1767225600.5}]', NULL, format_options => '{"epoch_unit": {"at": "s"}}'),
          'n bigint, at timestamp with time zone (1,"2026-01-01 00:00:00+00") (2,"2026-01-01 00:00:00.5+00")',
          'also in a record with several rows');
SELECT is(created('{"n": 1767225600000}', NULL, format_options => '{"epoch_unit": "ms"}'),
          'n bigint (1767225600000)', 'one unit for all columns makes no number a time');
SELECT is(created('{"type": "INSERT", "pkNames": ["id"], "data": [{"id": "1"}]}', NULL, envelope => 'canal'),
          'id text, PRIMARY KEY (id) (1)', 'Canal names the key');
SELECT is(created('{"type": "insert", "data": {"id": 1}}', '{"database": "d", "table": "t", "pk.id": 1}', envelope => 'maxwell'),
          'id bigint, PRIMARY KEY (id) (1)', 'and so does Maxwell');
SELECT is(created('{"op": "c", "after": "{\"_id\": {\"$oid\": \"ab\"}, \"n\": 1}"}', '{"id": "{\"$oid\": \"ab\"}"}', envelope => 'debezium'),
          '_id text, n bigint, PRIMARY KEY (_id) (ab,1)', 'MongoDB''s key is _id');
SELECT is(created(E'Id,Name\n1,a', NULL, format => 'csv', format_options => '{"header": true}'),
          'id text, name text (1,a)', 'CSV gives text');
SELECT alike(refusal($$SELECT created('{"op": "c", "before": null, "after": {"id": 1}}', NULL)$$),
             '%envelope => ''debezium''%', 'an envelope does not become a table');
SELECT alike(refusal($$SELECT created('7', NULL)$$), 'KS002%no field%', 'nor does a scalar');
SELECT is(created(jsonb_build_object(repeat('a', 64), 1)::text, NULL,
                  format_options => jsonb_build_object('paths', jsonb_build_object('short', ARRAY[repeat('a', 64)]))),
          'short bigint (1)', 'a path gives a long field a column in a new table too');
SELECT is(created('{"n": 1, "page": {"agent": "m"}, "userId": 2}', NULL,
                  format_options => '{"paths": {"ua": ["page", "agent"], "who": ["userId"], "n": ["other"]}}'),
          'n bigint, ua text, who bigint (,m,2)', 'a field that a path reads gets no second column');
SELECT is(created('{"id": 1, "gone": "2026-01-01T00:00:00Z"}', NULL, '{"key": "id", "deleted_at": "gone"}', mode => 'upsert'),
          'id bigint, gone timestamp with time zone, PRIMARY KEY (id) (1,"2026-01-01 00:00:00+00")',
          '"deleted_at" is a timestamptz even if the source has that field');

CALL mirror('{"version": "v"}', envelope => 'canal');
CREATE FUNCTION put_version(v text) RETURNS text
    RETURN put(format('{"type": "INSERT", "pkNames": ["id"], "data": [{"id": "1", "v": "%s"}]}', v));
SELECT alike(refusal($$SELECT put_version('9'), put_version('10')$$), 'KS001%"version"%text%Create the table yourself%',
             'a version is never text, in which 10 would come before 9');
CREATE TABLE IF NOT EXISTS m.t (id int PRIMARY KEY, v int);
SELECT put_version('9'), put_version('10');
SELECT is(rows_of('m.t'), '(1,10)', 'and the hint works');

CALL mirror(envelope => 'debezium');
SELECT alter_stream('s', on_error => 'dead_letter');
SELECT alike(refusal($$SELECT put('{"op": "t", "source": {}}')$$), 'KS001%truncate%',
             'a truncate is not set aside because its table is missing');

CALL mirror('{"tables": {"later": {"max_columns": 9}}}');
CREATE TABLE m.fixed (a int);
SELECT alter_stream('s', target_options => '{"evolve": "tables", "tables": {"fixed": {"evolve": "none"}}}');
SELECT put_in('shop.fixed', '{"a": 1, "b": 2}');
SELECT is(columns_of('m.fixed'), 'a integer', '"tables" can keep one table as it is');
SELECT alter_stream('s', target_options => '{"evolve": "columns"}');
SELECT alike(refusal($$SELECT put('{"a": 1}')$$), 'KS001%no table%"evolve": "tables"%', '"columns" creates no table');

SELECT drop_stream('s');
SELECT create_stream('s', server => 'kafka', topic => 'in', target => 'fresh', paused => true,
                     target_options => '{"evolve": "tables"}');
SELECT put('{"a": 1}');
SELECT is(rows_of('public.fresh'), '(1)', 'a single target is created too');
SELECT alter_stream('s', target => 'sparse', format_options => '{"paths": {"ua": ["page", "agent"]}}');
SELECT is(refusal($$SELECT put('{"a": 1}'), put('{"a": 2, "page": {"agent": "m"}}')$$), 'no error',
          'its first record need not have every path');
SELECT results_eq('TABLE sparse', $$VALUES (1::bigint, NULL), (2, 'm')$$, 'since each path gets a column');
SELECT alter_stream('s', target => 'fresh', format_options => '{}');
SELECT alike(refusal($$SELECT alter_stream('s', target => 'other', target_options => '{"evolve": "columns"}')$$),
             '42P01%', 'but only under "tables"');

-- A source table without a key.
CALL mirror(envelope => 'debezium');
SELECT put('{"op": "r", "after": {"n": 1}}'), put('{"op": "c", "after": {"n": 2}}');
SELECT is(columns_of() || ' ' || rows_of('m.t'), 'n bigint (1) (2)', 'a keyless table takes inserts');
SELECT alike(refusal(format('SELECT put(%L)', event)), 'KS002%only inserts%message.key.columns%', 'but no ' || what)
FROM (VALUES ('update', '{"op": "u", "before": {"n": 1}, "after": {"n": 3}}'),
             ('update without its old row', '{"op": "u", "after": {"n": 3}}'),
             ('delete', '{"op": "d", "before": {"n": 1}}')) v (what, event);
SELECT alike(refusal($$SELECT put('{"op": "c", "after": {"n": 1}}', '{"n": 1}')$$), '42809%no primary key%',
             'nor a record that has a key');
ALTER TABLE m.t ADD PRIMARY KEY (n);
SELECT put('{"op": "u", "before": {"n": 1}, "after": {"n": 3}}');
SELECT is(rows_of('m.t'), '(2) (3)', 'the hint works');

-- Foreign keys in a mirror.
CALL mirror(envelope => 'debezium');
CREATE TABLE m.parent (id bigint PRIMARY KEY);
CREATE TABLE m.t (id bigint PRIMARY KEY REFERENCES m.parent);
SELECT alike(refusal($$SELECT put('{"op": "c", "after": {"id": 1}}')$$), '23503%"replica": true%',
             'a child before its parent gets a hint');
SELECT alter_stream('s', target_options => '{"replica": true}');
SELECT is(put('{"op": "c", "after": {"id": 1}}'), 'processed', 'and the hint works');

-- Limits.
CALL mirror('{"max_tables": 2, "max_columns": 2}');
SELECT put_in('a', '{"a": 1}'), put_in('b', '{"a": 1, "b": 1}');
SELECT alike(refusal($$SELECT put_in('c', '{"a": 1}')$$), 'KS002%limit of 2 tables%"max_tables"%', 'tables are limited');
SELECT alike(refusal($$SELECT put_in('b', '{"c": 1}')$$), 'KS002%limit of 2 columns%"max_columns"%', 'and so are columns');
SELECT alter_stream('s', target_options => '{"evolve": "tables", "max_tables": 3, "max_columns": 3}');
SELECT is(put_in('c', '{"a": 1}') || put_in('b', '{"c": 1}'), 'processedprocessed', 'both hints work');

-- What is refused when the stream is defined.
SELECT alike(refusal(call), expected, expected)
FROM (VALUES ($$CALL mirror('{"evolve": "all"}')$$, '22023%evolve%'),
             ($$CALL mirror('{"max_columns": 0}')$$, '22023%1 to 1600%'),
             ($$CALL mirror('{"tables": {"OrderItems": {"replica": true}}}')$$, '42P01%lower snake case%'),
             ($$CALL mirror(format => 'text')$$, '22023%needs fields%'),
             ($$CALL mirror(format => 'csv')$$, '22023%needs names%'),
             ($$CALL mirror(format_options => '{"unknown_fields": "error"}')$$, '22023%"unknown_fields"%'))
    v (call, expected);

CREATE TABLE shared (id int PRIMARY KEY, kafka_partition int NOT NULL);
SELECT alike(refusal($$SELECT create_stream('g', server => 'kafka', topic => 'in', target => 'shared', paused => true,
                 group_id => 'g', state_tables => '{shared}', target_options => '{"evolve": "columns"}')$$),
             '22023%"evolve"%in a group%', 'a group cannot evolve its table');

CREATE ROLE evolve_owner LOGIN;
GRANT USAGE ON SCHEMA kafkastream, m TO evolve_owner;
GRANT USAGE ON FOREIGN SERVER kafka TO evolve_owner;
GRANT ALL ON fresh TO evolve_owner;
SELECT alike(refusal($$SELECT alter_stream('s', owner => 'evolve_owner')$$), '42501%create tables in schema m%',
             'the owner needs the right to create tables');
SELECT alike(refusal($$SELECT alter_stream('s', owner => 'evolve_owner', target => 'fresh', target_options => '{"evolve": "columns"}')$$),
             '42501 must be owner of table fresh%', 'and must own a table to alter it');
GRANT CREATE ON SCHEMA m TO evolve_owner;
SELECT alter_stream('s', owner => 'evolve_owner', target_options => '{"evolve": "tables"}');
SELECT put('{"a": 1}');
SELECT table_owner_is('m', 't', 'evolve_owner', 'a new table belongs to the stream''s owner');
SELECT drop_stream('s');
DROP OWNED BY evolve_owner;
DROP ROLE evolve_owner;

SELECT finish();
