-- A routed target: which table a record goes to, and with which options.
\ir target_setup.psql
SELECT no_plan();

CREATE SCHEMA mirror;
CREATE TABLE mirror.orders (id int PRIMARY KEY, v int, lsn int);
CREATE TABLE mirror.order_items (id int PRIMARY KEY, v int);
CREATE TABLE mirror."a.b" (id int PRIMARY KEY);
CREATE TABLE mirror.größe (id int PRIMARY KEY);
CREATE TABLE mirror.unkeyed (id int);
CREATE TABLE public.secret (id int PRIMARY KEY);
SELECT create_stream('s', server => 'kafka', topic => '^shop\.', target => 'mirror.*',
                     mode => 'upsert', paused => true) \gset

CREATE FUNCTION send(topic text, value text, key text DEFAULT NULL) RETURNS text
    RETURN feed('s', (topic, 0, 0, NULL, convert_to(key, 'UTF8'), convert_to(value, 'UTF8'), NULL)::kafka_record);

SELECT count(send(topic, value, '3'))
FROM (VALUES ('shop.public.orders', '{"id": 1}'), ('orders', '{"id": 2}'), ('shop.ORDERS', '{"id": 3}'),
             ('shop.OrderItems', '{"id": 4}'), ('shop.order-items', '{"id": 5}'), ('shop.orders', NULL)
     ) records (topic, value) \gset
SELECT is(rows_of('mirror.orders') || ' / ' || rows_of('mirror.order_items'), '(1,,) (2,,) / (4,) (5,)',
          'the end of the topic''s name picks the table, as a field picks a column');

SELECT alike(refusal($$SELECT put('{"id": 1}')$$), 'KS002%after its last dot%kafka_record%',
             'feed() must be told the topic if the stream has a pattern');
SELECT alike(refusal($$SELECT send('shop.returns', '{"id": 1}')$$), 'KS001%"returns"%Create the table%',
             'an unknown table makes the stream wait');
CREATE TABLE mirror.returns (id int PRIMARY KEY);
SELECT is(send('shop.returns', '{"id": 1}'), 'processed', 'until it is created');
SELECT alike(refusal($$SELECT send('shop.unkeyed', '{"id": 1}')$$), '42809%"unkeyed"%no primary key%',
             'a table that does not suit the mode is refused once a record names it');

CREATE TABLE mirror."OrderItems" (id int PRIMARY KEY);
SELECT send('shop.OrderItems', '{"id": 6}') \gset
SELECT is(rows_of('mirror."OrderItems"'), '(6)', 'an exact name wins');
SELECT alike(refusal($$SELECT send('shop.order-items', '{"id": 7}')$$), 'KS001%both match%',
             'two tables that match loosely are not guessed between');

-- route_by
SELECT alter_stream('s', route_by => $$value->>'table'$$) \gset
CREATE FUNCTION route(name text) RETURNS text
    RETURN refusal(format('SELECT send(%L, %L)', 'shop.orders', jsonb_build_object('table', name, 'id', 9)));
SELECT is(route('a.b') || route('GRÖßE'), 'no errorno error', 'route_by gives the name');
SELECT is(rows_of('mirror."a.b"') || rows_of('mirror.größe'), '(9)(9)', 'which is taken whole');

SELECT repeat('x', 63) AS longest \gset
CREATE TABLE mirror.:longest (id int PRIMARY KEY);
SELECT alike(route(name), 'KS001%has no table that matches%', left(name, 70) || ' names no table')
FROM unnest(ARRAY['secret', 'public.secret', 'mirror.orders', '"orders"', 'pg_class', 'orders_pkey',
                  'orders; DROP TABLE secret', repeat('x', 64), repeat('x', 100000)]) name;
SELECT is(rows_of('secret'), '', 'no other schema is reached');
SELECT alike(route(NULL), 'KS002%is null%coalesce%', 'a null name is a bad record');
SELECT alike(route(''), 'KS002%is empty%', 'so is an empty one');
SELECT alter_stream('s', route_by => $$coalesce(value->>'table', 'returns')$$) \gset
SELECT is(route(NULL), 'no error', 'coalesce() gives such records a table');
SELECT alter_stream('s', route_by => $$'orders'::bytea || '\x00'$$) \gset
SELECT alike(route('x'), 'KS002%not valid text%', 'a name does not end at a zero byte');
SELECT alter_stream('s', reset => '{route_by}') \gset

-- Options for single tables
TRUNCATE mirror.orders, mirror.order_items;
SELECT alter_stream('s', target_options => '{"version": "v", "tables": {"orders": {"version": "lsn"}}}') \gset
SELECT count(send(topic, value))
FROM unnest('{orders,order_items}'::text[]) topic,
     unnest(ARRAY['{"id": 1, "v": 2, "lsn": 1}', '{"id": 1, "v": 1, "lsn": 2}']) value \gset
SELECT is(rows_of('mirror.orders') || rows_of('mirror.order_items'), '(1,1,2)(1,2)',
          '"tables" overrides an option for one table');
SELECT alike(refusal($$SELECT send('returns', '{"id": 2}')$$), '42809%"returns"%"version" to null%',
             'a table that lacks the column says how to turn the option off');
SELECT alter_stream('s', target_options => '{"version": "v", "tables": {"returns": {"version": null}}}') \gset
SELECT is(send('returns', '{"id": 2}'), 'processed', 'and that works');

SELECT alike(refusal(format('SELECT alter_stream(''s'', target_options => %L)', options)), expected,
             options || ' is refused')
FROM (VALUES ('{"tables": {"Orders": {}}}', '%"Orders", which is no table of schema "mirror"%'),
             ('{"tables": {"orders": {"version": "x"}}}', '%"x", which is none of its columns%'),
             ('{"tables": {"orders": {"tables": {}}}}', '%unknown option "tables"%'),
             ('{"tables": {"orders": "lsn"}}', '%invalid value for "tables"%'),
             ('{"tables": ["orders"]}', '%invalid value for "tables"%')) cases (options, expected);
SELECT alike(refusal($$SELECT alter_stream('s', format_options => '{"paths": {"lns": ["at"]}}')$$),
             '%"lns", which is no column of any table%', 'a path must name a column of some table');
SELECT alter_stream('s', format_options => '{"paths": {"lsn": ["at"]}}', reset => '{target_options}') \gset
SELECT send('orders', '{"id": 1, "at": 5}') AS one, send('returns', '{"id": 3, "at": 5}') AS other \gset
SELECT is(rows_of('mirror.orders'), '(1,1,5)', 'and serves the tables that have it');
ALTER TABLE mirror.orders RENAME lsn TO position;
SELECT alike(refusal($$SELECT send('orders', '{"id": 1, "at": 6}')$$), '42703%names "lsn"%renamed%',
             'a renamed column does not lose its path in silence');
ALTER TABLE mirror.orders RENAME position TO lsn;

-- Records that change no row need no table.
SELECT create_stream('changes', server => 'kafka', topic => 'in', target => 'mirror.*', paused => true,
                     envelope => 'maxwell', route_by => $$value->>'table'$$) \gset
SELECT is(feed('changes', value), 'filtered', value || ' is passed over')
FROM unnest(ARRAY['{"type": "heartbeat"}', '{"type": "database-create", "table": ""}',
                  '{"type": "table-create", "table": "unknown"}']) value;
SELECT alike(refusal($$SELECT feed('changes', '{"type": "insert", "table": "unknown", "data": {"id": 1}}')$$),
             'KS001%no table that matches "unknown"%', 'a change still waits for its table');
SELECT alike(refusal($$SELECT feed('changes', NULL::text, 'k')$$), '%table is null%', 'a tombstone names no table');
SELECT alter_stream('changes', format_options => '{"tombstones": "ignore"}') \gset
SELECT is(feed('changes', NULL::text, 'k'), 'filtered', 'and needs none if it is to be ignored');

-- Owners
CREATE ROLE target_routing_stranger;
CREATE TABLE mirror.planted (id int PRIMARY KEY);
ALTER TABLE mirror.planted OWNER TO target_routing_stranger;
SELECT alike(refusal($$SELECT send('planted', '{"id": 1}')$$),
             $$42501%target_routing_stranger%alter_stream('s', target => 'mirror.*')%$$,
             'a new table of another role is refused');
SELECT alter_stream('s', target => 'mirror.*') \gset
SELECT is(send('planted', '{"id": 1}'), 'processed', 'until the target is named again');
DROP OWNED BY target_routing_stranger;
DROP ROLE target_routing_stranger;

SELECT * FROM finish();
