-- What windows compute, with feed and advance_time.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;
SET LOCAL timezone = 'UTC';
SET LOCAL client_min_messages = error;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TYPE click AS (page text, n bigint);

-- Times are in seconds after the start of 2026.
CREATE FUNCTION at(seconds numeric) RETURNS timestamptz LANGUAGE sql
    RETURN '2026-01-01'::timestamptz + seconds * interval '1 s';
CREATE FUNCTION s(moment timestamptz) RETURNS numeric LANGUAGE sql
    RETURN trim_scale(extract(epoch FROM moment - '2026-01-01'));
CREATE FUNCTION click(stream text, seconds numeric, page text DEFAULT 'a', n bigint DEFAULT 1)
    RETURNS text LANGUAGE sql
    RETURN feed(stream, jsonb_build_object('at', at(seconds), 'page', page, 'n', n));
CREATE PROCEDURE make(name text, query text, settings text, row_type text DEFAULT 'click')
    LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($c$SELECT create_window($1, 'kafka', 't', $2, $3, paused => true,
                                           event_time => 'value->>''at''', %s)$c$, settings)
        USING name, row_type, query;
END $$;

-- A relation's rows in order, each as start-end:columns.
CREATE FUNCTION shown(relation text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format($q$SELECT string_agg(s(window_start) || '-' || s(window_end) || ':' ||
                                        (SELECT string_agg(coalesce(value, 'null'), ',' ORDER BY i)
                                         FROM json_each_text(to_json(r)) WITH ORDINALITY j (key, value, i)
                                         WHERE i > 2), ' ' ORDER BY r)
                      FROM %I r$q$, relation) INTO result;
    RETURN coalesce(result, '');
END $$;
CREATE FUNCTION chunks(stream text) RETURNS bigint LANGUAGE sql RETURN (
    SELECT count(*) FROM kafkastream_internal.window_chunk c
    JOIN kafkastream_internal.stream s ON s.id = c.stream_id WHERE s.name = stream);

-- Tumbling windows.
CALL make('views', 'SELECT page, count(*) AS views FROM records GROUP BY page',
          $$size => '1 min', forward_to => 'out'$$);
DO $$ BEGIN
    PERFORM click('views', t, page)
    FROM (VALUES (0, 'a'), (59.999999, 'a'), (30, 'b'), (60, 'a'), (200, 'b'), (-1, 'a')) v (t, page);
END $$;
SELECT is(shown('views_open'), '-60-0:a,1 0-60:a,2 0-60:b,1 60-120:a,1 180-240:b,1',
          'open windows include their start, exclude their end, and are not listed if empty');
SELECT advance_time('views', at(59.999999)) \gset
SELECT is(shown('views'), '-60-0:a,1', 'a window stays open until the watermark reaches its end');
SELECT is(click('views', 1), 'processed', 'a record below the watermark counts in an open window');
SELECT advance_time('views', at(60)) \gset
SELECT is(shown('views'), '-60-0:a,1 0-60:a,3 0-60:b,1', 'then the window is closed');
SELECT is(shown('views_open'), '60-120:a,1 180-240:b,1', 'and has left the view');
SELECT is(click('views', 2), 'late', 'a record of a closed window is late');
SELECT advance_time('views', 'infinity') \gset
SELECT is(shown('views'), '-60-0:a,1 0-60:a,3 0-60:b,1 60-120:a,1 180-240:b,1', 'each closes once');
SELECT is(chunks('views') || shown('views_open'), '0', 'nothing stays stored');
SELECT bag_eq($$SELECT value_text::jsonb FROM outbox WHERE topic = 'out'$$,
              'SELECT to_jsonb(v) FROM views v', 'each result row is forwarded once, and no record');

-- Hopping windows, whose size is no multiple of their step.
CALL make('hops', 'SELECT sum(n) FROM records', $$size => '10 s', step => '4 s'$$);
CALL make('hops_early', 'SELECT sum(n) FROM records',
          $$size => '10 s', step => '4 s', pre_aggregate => 'SELECT sum(n) AS n FROM records'$$);
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{hops,hops_early}'::text[] LOOP
        PERFORM click(name, 9, n => 1);
        PERFORM click(name, 10, n => 10);
        PERFORM advance_time(name, at(14));
        PERFORM click(name, 9, n => 100);
    END LOOP;
END $$;
SELECT is(shown(name) || ' / ' || shown(name || '_open'), '0-10:1 4-14:11 / 8-18:111',
          name || ': a partly late record counts in the windows that are still open')
FROM unnest('{hops,hops_early}'::text[]) name;

-- Sessions.
CALL make('visits', 'SELECT page, count(*) FROM records GROUP BY page',
          $$gap => '10 s', session_by => '{page}'$$);
DO $$ BEGIN
    PERFORM click('visits', t, page)
    FROM (VALUES (0, 'a'), (20, 'a'), (30.000001, 'a'), (5, 'b'), (5, 'b'), (1, NULL), (2, NULL),
                 (3, '')) v (t, page);
END $$;
SELECT is(shown('visits_open'), '0-10:a,1 1-12:null,2 3-13:,1 5-15:b,2 20-30:a,1 30.000001-40.000001:a,1',
          'each key has its sessions, and NULL is a key');
SELECT advance_time('visits', at(10)) \gset
SELECT is(shown('visits'), '', 'a session is open while a record at its end is on time');
SELECT is(click('visits', 10) || click('visits', 9.9), 'processedlate', 'any earlier record is late');
SELECT advance_time('visits', at(30.000001)) \gset
SELECT is(shown('visits'), '0-30:a,3 1-12:null,2 3-13:,1 5-15:b,2',
          'a record that is a gap away from two sessions joins them');
SELECT is(chunks('visits'), 1::bigint, 'only the open session stays stored');

CREATE TYPE reading AS (a numeric, b text, c char(3), n int);
CALL make('keys', 'SELECT count(*) FROM records', $$gap => '10 s', session_by => '{a,b,c}'$$, 'reading');
DO $$ BEGIN
    PERFORM feed('keys', jsonb_build_object('at', at(0), 'a', a, 'b', b, 'c', c))
    FROM (VALUES (1.0, 'x', 'y'), (1.00, 'x', 'y '), (1, 'xy', ''), (1, repeat('k', 9000), 'y'),
                 (1, repeat('k', 9000), 'y'), (1, repeat('k', 9000), 'y'),
                 (1, repeat('k', 9001), 'y')) v (a, b, c);
    PERFORM advance_time('keys', at(11));
END $$;
SELECT is(shown('keys'), '0-10:1 0-10:1 0-10:2 0-10:3', 'keys of any length are equal as in GROUP BY');

-- A chunk that only just overflows a page must not get its key compressed.
CREATE TYPE padded AS (b text, pad text);
CALL make('brim', 'SELECT count(*) FROM records', $$gap => '10 s', session_by => '{b}'$$, 'padded');
DO $$ BEGIN
    PERFORM feed('brim', jsonb_build_object('at', at(0), 'b', repeat('k', 50), 'pad', repeat('x', size)))
    FROM generate_series(7900, 8100, 4) size;
END $$;
SELECT is(shown('brim_open'), '0-10:51', 'rows of about a page share their session');

-- Any SELECT.
CREATE TABLE pages AS SELECT * FROM (VALUES ('a', 'Home'), ('b', 'Shop'), ('c', 'Help')) p (page, title);
CREATE TABLE query (name text, query text, expected text);
INSERT INTO query VALUES
    ('top_two', 'SELECT page, sum(n) FROM records GROUP BY 1 ORDER BY 2 DESC LIMIT 2',
     '0-10:b,7 0-10:c,8 10-20:a,16'),
    ('distinct_pages', 'SELECT count(DISTINCT page) FROM records; -- a comment', '0-10:3 10-20:1'),
    ('median', 'SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY n) AS n FROM records',
     '0-10:3.5 10-20:16'),
    ('joined', $$SELECT title, count(r) FROM pages p LEFT JOIN records r USING (page)
                 WHERE page < 'c' GROUP BY 1$$, '0-10:Home,1 0-10:Shop,2 10-20:Home,1 10-20:Shop,0'),
    ('highest', 'SELECT page FROM records WHERE n = (SELECT max(n) FROM records)', '0-10:c 10-20:a'),
    ('with_query', 'WITH m AS MATERIALIZED (SELECT min(n) FROM records) TABLE m UNION TABLE m',
     '0-10:1 10-20:16'),
    ('ranked', 'SELECT n FROM (SELECT n, rank() OVER (ORDER BY n) FROM records) r WHERE rank = 2', '0-10:2'),
    ('bounds', 'SELECT count(*) + s(window_end) AS n FROM records', '0-10:14 10-20:21'),
    ('constant', 'VALUES (1)', '0-10:1 10-20:1');
CREATE FUNCTION try(q query) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(q.name, q.query, $s$size => '10 s'$s$);
    PERFORM click(q.name, t, page, n)
    FROM (VALUES (1, 'a', 1), (2, 'b', 2), (3, 'b', 5), (4, 'c', 8), (11, 'a', 16)) v (t, page, n);
    RETURN NEXT is(shown(q.name || '_open'), q.expected, q.name || ', open');
    PERFORM advance_time(q.name, at(20));
    RETURN NEXT is(shown(q.name), q.expected, q.name || ', closed');
END $$;
SELECT try(q) FROM query q;

-- Rows of every kind of type come back as they went in, and are forwarded as to_json() gives them.
CREATE TYPE mood AS ENUM ('good', 'bad');
CREATE TYPE span AS (since date, lasted interval, share float8);
CREATE DOMAIN code AS varchar(5) DEFAULT 'none' CHECK (VALUE <> 'wrong');
CREATE TABLE sample (
    gone int, b bool, i2 smallint, i4 int, f float8, x numeric, t text, j jsonb, u uuid, tags text[],
    mood mood, moods mood[], span span, code code, seen timestamptz, weight int DEFAULT 7,
    twice int GENERATED ALWAYS AS (2 * i4) STORED, kafka_topic text);
ALTER TABLE sample DROP gone;
CALL make('copies', 'SELECT * FROM records', $$size => '10 s', forward_to => 'copies'$$, 'sample');
SELECT create_stream('load', 'kafka', 't', target => 'sample', paused => true) \gset
SET LOCAL datestyle = 'SQL, DMY';
SET LOCAL extra_float_digits = -3;
DO $$ BEGIN
    PERFORM feed(stream, value || jsonb_build_object('at', at(0)))
    FROM unnest('{copies,load}'::text[]) stream, (VALUES
        ('{"b": true, "i2": -2, "i4": -2000000, "f": 0.1, "x": 1.50, "t": "é\"\n", "j": {"a": [1]},
           "u": "00000000-0000-0000-0000-000000000001", "tags": ["a", null], "mood": "bad",
           "moods": ["good"], "code": "abc", "seen": "2026-02-03T04:05:06.789+02:00", "weight": null,
           "span": {"since": "2026-02-03", "lasted": "1 day", "share": 0.1234567890123456}}'::jsonb),
        (jsonb_build_object('t', repeat('long', 100000), 'x', 'NaN', 'seen', 'infinity'))) v (value);
END $$;
RESET datestyle;
RESET extra_float_digits;
SELECT advance_time('copies', at(10)) \gset
SELECT bag_eq($$SELECT to_jsonb(c) - 'window_start' - 'window_end' FROM copies c$$,
              'SELECT to_jsonb(s) FROM sample s', 'row_type is filled as a target is');
SELECT bag_eq($$SELECT value_text FROM outbox WHERE topic = 'copies'$$,
              'SELECT row_to_json(c)::text FROM copies c', 'and forwarded as row_to_json() writes it');
SELECT throws_like($$SELECT feed('copies', jsonb_build_object('at', at(20), 'code', 'wrong'))$$,
                   '%violates check constraint%', 'a record that does not fit is an error');
SELECT throws_like($$SELECT feed('copies', '{"at": "294276-12-31 23:59:59Z", "b": true}')$$,
                   '%out of range', 'so is one whose window would end after the last timestamp');

-- More windows than one statement takes.
CREATE TYPE item AS (k int);
CREATE TABLE calls (to_time timestamptz);
CREATE FUNCTION note(timestamptz, timestamptz) RETURNS void LANGUAGE sql AS 'INSERT INTO calls VALUES ($2)';
CALL make('at_once', 'SELECT k, count(*) FROM records GROUP BY k',
          $$gap => '1 s', session_by => '{k}', on_watermark => 'note',
            format_options => '{"rows": ["items"]}'$$, 'item');
CALL make('overlapping', 'SELECT count(*) FROM records',
          $$size => '25 s', step => '1 ms', format_options => '{"rows": ["items"]}'$$, 'item');
DO $$ BEGIN
    PERFORM feed('at_once', jsonb_build_object('at', at(t), 'items', (
        SELECT jsonb_agg(jsonb_build_object('k', k)) FROM generate_series(1, keys) k)))
    FROM (VALUES (0, 12000), (0, 12000), (5, 1)) v (t, keys);
    PERFORM advance_time('at_once', at(100));
    PERFORM feed('overlapping', jsonb_build_object('at', at(0), 'items', '[{"k": 1}]'::jsonb));
    PERFORM advance_time('overlapping', at(100));
END $$;
SELECT results_eq('SELECT s(window_end)::int, count::int, count(*)::int, count(DISTINCT k)::int
                   FROM at_once GROUP BY 1, 2 ORDER BY 1',
                  'VALUES (1, 2, 12000, 12000), (6, 1, 1, 1)', 'sessions that end at once all close once');
SELECT results_eq('SELECT s(to_time) FROM calls ORDER BY 1', 'VALUES (6.0), (100)',
                  'later ones are left to another transaction');
SELECT results_eq('SELECT count(*)::int, count(DISTINCT window_end)::int FROM overlapping',
                  'VALUES (25000, 25000)', 'so do the many windows of one record');

-- The watermark moves many times while a long window is open.  That must not read its rows each time.
CALL make('daily', 'SELECT count(*) FROM records', $$size => '1 day'$$);
CREATE FUNCTION chunks_read() RETURNS bigint LANGUAGE sql
    RETURN pg_stat_get_xact_tuples_returned('kafkastream_internal.window_chunk_time'::regclass)
         + pg_stat_get_xact_tuples_returned('kafkastream_internal.window_chunk_pkey'::regclass);
CALL make('long_visit', 'SELECT count(*) FROM records', $$gap => '50 s'$$);
SELECT count(click('daily', t)) AS a, count(click('long_visit', t)) FROM generate_series(1, 200) t \gset
SELECT chunks_read() AS before \gset
SELECT count(advance_time('daily', at(t))) FROM generate_series(1, 200) t \gset
SELECT cmp_ok(chunks_read() - :before, '=', 200::bigint, 'each move reads one chunk of a fixed window');
SELECT chunks_read() AS before \gset
SELECT count(advance_time('long_visit', at(t))) FROM generate_series(1, 200) t \gset
SELECT ok(chunks_read() - :before BETWEEN 200 AND 800, 'and a few of a session that goes on');

-- Random records and watermarks, compared with plain SQL.
SELECT setseed(0.16) \gset
CREATE TABLE fed (stream text, t numeric, page text, n bigint, cutoff numeric);
CALL make('random_hops', 'SELECT page, sum(n) FROM records GROUP BY 1', $$size => '7 s', step => '3 s'$$);
CALL make('random_sessions', 'SELECT page, sum(n) FROM records GROUP BY 1',
          $$gap => '4 s', session_by => '{page}'$$);
DO $$
DECLARE
    r fed;
BEGIN
    FOREACH r.stream IN ARRAY '{random_hops,random_sessions}'::text[] LOOP
        r.cutoff := -1000;
        FOR i IN 1..400 LOOP
            r.t := i / 2 - 100 + floor(random() * 16) + 20 * (i / 100);
            r.page := floor(random() * 4);
            r.n := i;
            PERFORM click(r.stream, r.t, r.page, r.n);
            INSERT INTO fed SELECT r.*;
            IF random() < 0.15 THEN
                r.cutoff := greatest(r.cutoff, r.t - 6);
                PERFORM advance_time(r.stream, at(r.cutoff));
            END IF;
        END LOOP;
    END LOOP;
END $$;
SELECT bag_eq('TABLE random_hops UNION ALL TABLE random_hops_open',
              $$SELECT at(b), at(b + 7) AS stop, page, sum(n) FROM fed, generate_series(-300, 300, 3) b
                WHERE stream = 'random_hops' AND t >= b AND t < b + 7 AND b + 7 > cutoff
                GROUP BY b, page$$, 'random hopping windows');
SELECT bag_eq('TABLE random_sessions UNION ALL TABLE random_sessions_open',
              $$SELECT at(min(t)), at(max(t) + 4) AS stop, page, sum(n)
                FROM (SELECT *, count(*) FILTER (WHERE starts) OVER (PARTITION BY page ORDER BY t) AS session
                      FROM (SELECT *, t - lag(t) OVER (PARTITION BY page ORDER BY t) > 4 AS starts
                            FROM fed WHERE stream = 'random_sessions' AND t >= cutoff) a) b
                GROUP BY page, session$$, 'random sessions');
SELECT cmp_ok((SELECT count(*) FROM random_sessions), '>', 50::bigint, 'most of which have closed');

SELECT * FROM finish();
ROLLBACK;
