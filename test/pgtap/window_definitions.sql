-- Creating, altering and dropping windows, and who may do what.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;
SET LOCAL timezone = 'UTC';
SET LOCAL client_min_messages = error;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TYPE click AS (page text, n int, score float8);
CREATE TABLE taken (n int);
CREATE TABLE blocked_open ();
CREATE TEMP TABLE scratch (n int);
CREATE FUNCTION take(kafka_record) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION click(stream text, seconds int, n int DEFAULT 1) RETURNS text LANGUAGE sql
    RETURN feed(stream, ROW('t', 0, 0, to_timestamp(seconds), NULL,
                            convert_to(jsonb_build_object('page', 'a', 'n', n, 'extra', 5)::text, 'UTF8'),
                            NULL)::kafka_record);

-- Mistakes are refused at the call.
SELECT throws_like(format($$SELECT create_window('w', 'kafka', 't', 'click', %L, size => '1 s')$$, query),
                   message, query || ' is refused')
FROM (VALUES ('SELECT 1 AS a; DROP TABLE taken', '"query" must be a single SELECT'),
             ('', '"query" must be a single SELECT'),
             ('DELETE FROM taken RETURNING n', '"query" must be a single SELECT'),
             ('SELECT 1 AS a) x, (SELECT 2', 'syntax error%'),
             ('WITH d AS (DELETE FROM taken RETURNING n) TABLE d', '%must be at the top level'),
             ('SELECT n INTO other FROM records', '%INTO is not allowed here'),
             ('SELECT $1 AS a', 'there is no parameter $1'),
             ('SELECT absent FROM records', 'column "absent" does not exist'),
             ('SELECT FROM records', '"query" returns no columns'),
             ('SELECT count(*), count(n) FROM records', '%more than one column "count"'),
             ('SELECT window_start', '%more than one column "window_start"'),
             ('SELECT r FROM records r', '%pseudo-type record'),
             ('TABLE scratch', '"query" reads a temporary table')) refusals (query, message);

SELECT throws_like(format($$SELECT create_window('w', 'kafka', 't', 'click', 'TABLE records', %s)$$,
                          settings), message, settings || ' is refused')
FROM (VALUES ($$workers => 1$$, 'a window needs either "size" or "gap"'),
             ($$size => '1 s', gap => '1 s'$$, 'a window needs either "size" or "gap"'),
             ($$size => '0'$$, '"size" must be more than zero'),
             ($$gap => '-1 s'$$, '"gap" must be more than zero'),
             ($$size => '1 month'$$, '"size" cannot be in months%'),
             ($$size => '1 s', step => '2 s'$$, '"step" must not be more than "size"'),
             ($$gap => '1 s', step => '1 s'$$, '"step" needs "size"'),
             ($$size => '1 s', session_by => '{page}'$$, '"session_by" needs "gap"'),
             ($$gap => '1 s', session_by => '{absent}'$$, '%"absent", which is no column%'),
             ($$gap => '1 s', session_by => '{page,NULL}'$$, '"session_by" must not contain a null'),
             ($$gap => '1 s', session_by => '{score}'$$, '%cannot use column "score"%'),
             ($$gap => '1 s', pre_aggregate => 'TABLE records'$$, '"pre_aggregate" needs "size"'),
             ($$size => '1 s', pre_aggregate => 'TRUNCATE taken'$$, '"pre_aggregate" must be a single%'),
             ($$size => '1 s', on_late => 'process'$$, 'a window cannot process late records'),
             ($$size => '1 s', forward_to => 't'$$, 'the stream would read its own output'),
             ($$size => '1 s', target => 'taken'$$, 'result table public.taken has no column window_start'),
             ($$size => '1 s', target => 'public.*'$$, '%results into one table')
     ) refusals (settings, message);

SELECT throws_like(format($$SELECT create_window(%L, 'kafka', 't', %L, %L, size => '1 s')$$,
                          name, row_type, query), message, message)
FROM (VALUES ('w', 'click', NULL, '"query" is required'),
             ('w', NULL, 'TABLE records', '"row_type" is required'),
             ('w', 'absent', 'TABLE records', 'type "absent" does not exist'),
             ('w', 'int', 'TABLE records', 'row_type int is not a composite type or a table'),
             ('w', 'scratch', 'TABLE records', 'row_type scratch is temporary'),
             ('taken', 'click', 'TABLE records', 'relation "taken" already exists'),
             ('blocked', 'click', 'TABLE records', 'relation "blocked_open" already exists'),
             (repeat('w', 59), 'click', 'TABLE records', 'invalid window name%')
     ) refusals (name, row_type, query, message);

SELECT create_stream('plain', 'kafka', 't', 'take', paused => true) \gset
SELECT throws_like($$SELECT alter_stream('plain', size => '1 s')$$, 'stream "plain" is not a window',
                   'an ordinary stream takes no window setting');

-- A failing query holds its window until it is corrected.
SELECT create_window('My "w"', 'kafka', 't', 'click', 'SELECT 10 / sum(n) AS share FROM records',
                     size => '10 s', paused => true) \gset
SELECT results_eq($$SELECT target, row_type, size::text, event_time, on_late, batch_size
                    FROM streams WHERE name = 'My "w"'$$,
                  $$VALUES ('public."My ""w"""', 'public.click', '00:00:10', 'kafka_timestamp',
                            'dead_letter', 10000)$$, 'streams shows a window''s settings and defaults');
SELECT alter_stream('My "w"', step => '5 s', pre_aggregate => 'SELECT sum(n) AS n FROM records') \gset
SELECT results_eq($$SELECT step::text, query, pre_aggregate FROM streams WHERE name = 'My "w"'$$,
                  $$VALUES ('00:00:05', 'SELECT 10 / sum(n) AS share FROM records',
                            'SELECT sum(n) AS n FROM records')$$, 'a window without rows can change its form');
SELECT drop_stream('My "w"') \gset

SELECT create_window('visits', 'kafka', 't', 'click', 'SELECT count(*) FROM records', gap => '10 s',
                     session_by => '{page}', paused => true) \gset
SELECT alter_stream('visits', gap => '20 s', session_by => '{n}') \gset
SELECT results_eq($$SELECT gap::text, session_by FROM streams WHERE name = 'visits'$$,
                  $$VALUES ('00:00:20', '{n}'::text[])$$, 'and so can sessions');
SELECT drop_stream('visits') \gset

SELECT create_window('w', 'kafka', 't', 'click', 'SELECT 10 / sum(n) AS share FROM records',
                     size => '10 s', paused => true) \gset
SELECT throws_like($$SELECT create_window('w', 'kafka', 't', 'click', 'TABLE records', size => '1 s')$$,
                   'stream "w" already exists', 'the name of a window is taken');
CREATE ROLE reader;
GRANT SELECT ON w_open TO reader;
SELECT click('w', 1, 0), click('w', 11, 5) \gset
SELECT throws_ok($$SELECT advance_time('w', to_timestamp(10))$$, '22012', NULL, 'the query fails');
SELECT alter_stream('w', query => 'SELECT 10 / greatest(sum(n), 1) AS share FROM records') \gset
SELECT advance_time('w', to_timestamp(10)) \gset
SELECT results_eq('SELECT share::int FROM w', 'VALUES (10)', 'once corrected, it has all of its rows');
SELECT ok(has_table_privilege('reader', 'w_open', 'SELECT'), 'the view keeps its grants');

SELECT throws_like($$SELECT alter_stream('w', query => 'SELECT sum(n) AS total FROM records')$$,
                   'result table public.w has no column total', 'a new column must be added first');
ALTER TABLE w ADD total numeric, ADD closed_by text DEFAULT 'us';
SELECT alter_stream('w', query => 'SELECT sum(n) AS total FROM records') \gset
SELECT results_eq('SELECT total::int FROM w_open', 'VALUES (5)', 'the view gets the new columns');

-- What the stored rows mean cannot change.
SELECT throws_like(format($$SELECT alter_stream('w', %s)$$, settings), message, settings || ' is refused')
FROM (VALUES ($$size => '20 s'$$, 'cannot change "size"%has open windows'),
             ($$step => '5 s'$$, 'cannot change "size"%has open windows'),
             ($$pre_aggregate => 'SELECT sum(n) AS n FROM records'$$, 'cannot add or remove%'),
             ($$reset => '{query}'$$, 'stream "w" is a window%'),
             ($$reset => '{target}'$$, 'a window cannot be without its result table'),
             ($$processor => 'take'$$, 'a window cannot have a "processor"%'),
             ($$mode => 'upsert'$$, 'a window only inserts%')) refusals (settings, message);
SELECT throws_like($$SELECT create_stream('w', 'kafka', 't', 'take', or_replace => true)$$,
                   'stream "w" is a window%', 'a window is not replaced by an ordinary stream');

CREATE TYPE visit AS (page text, n bigint);
CREATE TYPE sale AS (page text, price bigint);
SELECT create_window('whole', 'kafka', 't', 'visit', 'SELECT count(*) FROM records', size => '10 s',
                     paused => true),
       create_window('summed', 'kafka', 't', 'visit', 'SELECT count(*) FROM records', size => '10 s',
                     pre_aggregate => 'SELECT page, max(n) AS n FROM records GROUP BY page', paused => true),
       click('whole', 1, 77), click('summed', 1, 77) \gset
SELECT throws_like(format('SELECT alter_stream(%L, %s)', name, settings), message,
                   settings || ' is refused, although the stored columns keep their types')
FROM (VALUES ('whole', $$pre_aggregate => 'SELECT page, count(*) AS n FROM records GROUP BY page'$$,
              'cannot add or remove "pre_aggregate"%has open windows'),
             ('whole', $$row_type => 'sale'$$, 'cannot change the columns%'),
             ('summed', $$reset => '{pre_aggregate}'$$, 'cannot add or remove "pre_aggregate"%'),
             ('summed', $$pre_aggregate => 'SELECT page, count(*) AS hits FROM records GROUP BY page'$$,
              'cannot change the columns%')) refusals (name, settings, message);
SELECT lives_ok($$SELECT alter_stream('summed', pre_aggregate =>
                      'SELECT page, max(n) AS n FROM records WHERE n > 0 GROUP BY page')$$,
                'a pre_aggregate that keeps its columns can be corrected');

ALTER TYPE click ADD ATTRIBUTE extra int;
SELECT is(click('w', 12), 'processed', 'a new column of row_type does not stop the window');
SELECT create_window('w', 'kafka', 't', 'click', 'SELECT sum(n) * 100 + sum(extra) AS total FROM records',
                     size => '10 s', or_replace => true) \gset
SELECT click('w', 13) \gset
SELECT results_eq('SELECT total::int FROM w_open', 'VALUES (705)', 'and is null in the earlier rows');

ALTER TYPE click DROP ATTRIBUTE page;
SELECT throws_like($$SELECT click('w', 12)$$, '%no longer has a column "page"%', 'a dropped one does');
SELECT throws_like($$SELECT alter_stream('w', row_type => 'click')$$, 'cannot change the columns%',
                   'and the stored rows are not read as if they lacked it');

-- Renames.
CREATE SCHEMA elsewhere;
ALTER TYPE click RENAME TO hit;
ALTER TABLE w RENAME TO results;
ALTER VIEW w_open RENAME TO live;
ALTER VIEW live SET SCHEMA elsewhere;
SELECT throws_like($$SELECT click('w', 14)$$, 'row_type public.click does not exist', 'a renamed type');
CREATE TYPE click AS (page text, n int, score float8, extra int);
SELECT is(click('w', 14), 'processed', 'can be replaced, and the view is found under any name');
SELECT throws_like($$SELECT advance_time('w', to_timestamp(20))$$, 'result table public.w does not exist',
                   'a renamed result table holds the window');
SELECT alter_stream('w', target => 'results') \gset

DROP VIEW elsewhere.live;
SELECT throws_like($$SELECT advance_time('w', to_timestamp(20))$$, '%view%was dropped', 'so does no view');
CREATE TABLE factor AS SELECT 2 AS factor;
SELECT alter_stream('w', query => 'SELECT sum(n * factor) AS total FROM records, factor') \gset
ALTER TABLE factor RENAME TO multiplier;
SELECT advance_time('w', to_timestamp(20)) \gset
SELECT results_eq('SELECT total::int, closed_by FROM results WHERE total IS NOT NULL', $$VALUES (16, 'us')$$,
                  'nothing is lost meanwhile, and the query follows the tables that it reads');
SELECT lives_ok($$SELECT alter_stream('w', size => '1 min')$$, 'with no open window, the size can change');

SELECT drop_stream('w') \gset
SELECT hasnt_view('w_open', 'drop_stream drops the view');
SELECT is((SELECT count(*) FROM results), 2::bigint, 'and keeps the result table');

-- Without the view, the stored rows still know their columns.
SELECT create_window('p', 'kafka', 't', 'click', 'SELECT sum(a) AS a, sum(b) AS b FROM records', size => '10 s',
                     pre_aggregate => 'SELECT count(*) AS a, sum(n) AS b FROM records', paused => true) \gset
SELECT click('p', 1, 7) \gset
DROP VIEW p_open;
SELECT throws_like(format($$SELECT alter_stream('p', pre_aggregate => %L, query => 'SELECT sum(a) AS a FROM records')$$,
                          pre_aggregate), 'column _ of "records" is not the one%', pre_aggregate || ' is refused')
FROM (VALUES ('SELECT sum(n) AS b, count(*) AS a FROM records'), ('SELECT count(*) AS a FROM records')) p (pre_aggregate);
SELECT alter_stream('p', query => 'SELECT sum(a) AS a, sum(b) AS b FROM records') \gset
SELECT results_eq('SELECT a::int, b::int FROM p_open', 'VALUES (1, 7)', 'and the same columns are accepted');

SELECT click('p', 25) \gset
SELECT alter_stream('p', pre_aggregate => 'SELECT count(*) AS a, sum(n) AS b, 1 AS c FROM records') \gset
SELECT click('p', 15) \gset
DROP VIEW p_open;
SELECT throws_like($$SELECT alter_stream('p', pre_aggregate => 'SELECT count(*) AS a, sum(n) AS b FROM records')$$,
                   'column 3 of "records" is not the one%', 'also a column that only some windows have');
SELECT alter_stream('p', query => 'SELECT sum(a) AS a, sum(b) AS b FROM records') \gset

CREATE SCHEMA stranger AUTHORIZATION reader;
DO $$ BEGIN EXECUTE 'CREATE VIEW stranger.p_open AS ' || pg_get_viewdef('p_open'); END $$;
ALTER VIEW stranger.p_open OWNER TO reader;
ALTER VIEW p_open RENAME TO renamed;
SELECT lives_ok($$SELECT advance_time('p', to_timestamp(10))$$, 'another role''s copy of the view is passed over');

CREATE TYPE price AS (n money);
SELECT create_window('m', 'kafka', 't', 'price', 'SELECT sum(n) AS n FROM records', size => '10 s', paused => true) \gset
SELECT click('m', 1, 1234) \gset
SELECT results_eq('SELECT n::numeric::int FROM m_open', 'VALUES (1234)', 'money is stored');
SELECT is((SELECT count(*) FROM kafkastream_internal.window_chunk WHERE position('1,234' IN rows) > 0), 0::bigint,
          'but not as text, which depends on the locale');

-- A window has its owner's rights, and no more.
CREATE ROLE app LOGIN;
CREATE ROLE heir LOGIN;
GRANT USAGE ON FOREIGN SERVER kafka TO app, heir;
GRANT USAGE ON SCHEMA kafkastream TO app, reader;
GRANT CREATE ON SCHEMA public TO app;
SELECT throws_like(format($$SELECT create_window('o', 'kafka', 't', 'click', %L, size => '1 s',
                                                 pre_aggregate => %L, owner => %L)$$,
                          query, pre_aggregate, owner), message, message)
FROM (VALUES ('TABLE multiplier', NULL, 'app', 'permission denied for table multiplier'),
             ('TABLE records', 'TABLE multiplier', 'app', 'permission denied for table multiplier'),
             ('SELECT * FROM kafkastream_internal.open_windows(1) w (n int)', NULL, 'app',
              'permission denied for schema kafkastream_internal'),
             ('TABLE records', NULL, 'heir', 'permission denied for schema public')
     ) refusals (query, pre_aggregate, owner, message);

GRANT SELECT ON multiplier TO app;
SELECT create_window('o', 'kafka', 't', 'click', size => '10 s', owner => 'app', paused => true,
                     pre_aggregate => 'SELECT current_user::text AS stored_by, n FROM records',
                     query => 'SELECT stored_by, current_user::text, n * factor AS n
                               FROM records, multiplier') \gset
SELECT click('o', 1), click('o', 11), click('o', 21), advance_time('o', to_timestamp(10)) \gset
SELECT results_eq('SELECT stored_by COLLATE "default", "current_user" COLLATE "default" FROM o',
                  $$VALUES ('app', 'app')$$, 'both queries run as the owner');
SELECT table_owner_is('o', 'app', 'who owns the result table');

SET LOCAL ROLE reader;
SELECT throws_like('TABLE o_open', 'permission denied for view o_open', 'the view is private');
RESET ROLE;
GRANT SELECT ON o_open TO reader;
SET LOCAL ROLE reader;
SELECT results_eq('SELECT n FROM o_open', 'VALUES (2), (2)', 'until it is granted');
RESET ROLE;

SELECT create_window('small', 'kafka', 't', 'click', 'SELECT n FROM records WHERE n::numeric < 10',
                     size => '10 s', paused => true),
       click('small', 1, 5), click('small', 1, 500) \gset
CREATE FUNCTION is_small(n int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE COST 0.001 AS
    $$ BEGIN ASSERT n < 10, format('the reader saw %s', n); RETURN true; END $$;
GRANT SELECT ON small_open TO reader;
SET LOCAL ROLE reader;
SELECT lives_ok('SELECT n FROM small_open WHERE is_small(n)',
                'a reader''s condition sees no record that the query leaves out');
RESET ROLE;

-- pg_read_all_data has USAGE on every schema, and so can name the view's functions.
SELECT id AS small FROM kafkastream_internal.stream WHERE name = 'small' \gset
SET LOCAL ROLE pg_read_all_data;
SELECT throws_like('SELECT count(*) FROM kafkastream_internal.' || call, '%only for a window''s view',
                   name || ' is refused')
FROM (VALUES (format('open_windows(%s) w (a bigint, b bigint)', :small), 'a list with too few columns'),
             (format('open_windows(%s) w (a bigint, b bigint, c bigint)', :small), 'one with other types'),
             ($$unpack_rows('\x0100010017000000') r (n int)$$, 'a pack from the caller'),
             ($$unpack_rows('\x00000000') r (n int)$$, 'a part outside a batch')) calls (call, name);
RESET ROLE;

-- A dump without data brings back a window's view, but neither its stream nor the sequence of ids.
SELECT format('CREATE VIEW orphan AS %s',
              regexp_replace(pg_get_viewdef('small_open'), '(open_windows|window_rows)\(\d+',
                             '\1(' || :small + 1, 'g')) \gexec
SELECT create_window('later', 'kafka', 't', 'click', 'TABLE records', size => '10 s', paused => true),
       click('later', 1) \gset
SELECT results_eq('SELECT (SELECT count(*) FROM later_open), (SELECT count(*) FROM orphan)',
                  'VALUES (1::bigint, 0::bigint)', 'such a view does not show the records of a later window');

REVOKE SELECT ON multiplier FROM app;
SELECT throws_like($$SELECT advance_time('o', to_timestamp(20))$$, 'permission denied for table multiplier',
                   'a right that is revoked holds the window');
ALTER VIEW o_open OWNER TO CURRENT_USER;
SELECT throws_like($$SELECT advance_time('o', to_timestamp(20))$$, '%does not belong to the owner%',
                   'the rights of another owner of the view are not used');

GRANT SELECT ON multiplier TO heir;
GRANT INSERT ON o TO heir;
SELECT alter_stream('o', owner => 'heir'), advance_time('o', to_timestamp(20)) \gset
SELECT view_owner_is('o_open', 'heir', 'a new owner of the stream gets the view');
SELECT is((SELECT count(*) FROM o WHERE "current_user" = 'heir'), 1::bigint, 'and closes the windows');

SELECT * FROM finish();
ROLLBACK;
