-- on_watermark, as advance_time calls it.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;
SET LOCAL timezone = 'UTC';

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TABLE events (n int);
CREATE TABLE calls (id serial, from_time timestamptz, to_time timestamptz, events bigint);
CREATE FUNCTION note(from_time timestamptz, to_time timestamptz) RETURNS void LANGUAGE sql AS
    'INSERT INTO calls SELECT nextval(''calls_id_seq''), from_time, to_time, count(*) FROM events';
CREATE FUNCTION refuse(timestamptz, timestamptz) RETURNS void LANGUAGE plpgsql AS
    $$BEGIN RAISE 'not now'; END$$;
CREATE FUNCTION control(timestamptz, timestamptz) RETURNS void LANGUAGE sql AS
    $$SELECT advance_time('s', $2)$$;
CREATE FUNCTION unfit(integer) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION many(timestamptz, timestamptz) RETURNS SETOF int LANGUAGE sql AS 'SELECT 1';

DO $$ BEGIN
    PERFORM create_stream('s', 'kafka', 't', target => 'events', on_watermark => 'note', paused => true);
    PERFORM advance_time('s', '2026-01-01');
    PERFORM feed('s', '{"n": 1}');
    PERFORM advance_time('s', '2026-01-02');
    PERFORM advance_time('s', '2026-01-02');
    PERFORM advance_time('s', '2025-01-01');
END $$;
SELECT results_eq('SELECT from_time::date::text, to_time::date::text, events FROM calls ORDER BY id',
                  $$VALUES ('-infinity', '2026-01-01', 0::bigint), ('2026-01-01', '2026-01-02', 1)$$,
                  'calls cover all time once, and see the records before them');
SELECT is(watermark('s'), '2026-01-02', 'the watermark moves, and never back');
SELECT is((SELECT on_watermark FROM streams), 'public.note', 'the name is stored with its schema');

DO $$ BEGIN PERFORM alter_stream('s', on_watermark => 'refuse'); END $$;
SELECT throws_ok($$SELECT advance_time('s', '2026-01-03')$$, 'not now', 'an error reaches the caller');
DO $$ BEGIN PERFORM alter_stream('s', on_watermark => 'control'); END $$;
SELECT throws_like($$SELECT advance_time('s', '2026-01-03')$$, 'streams cannot be controlled%',
                   'on_watermark cannot make a control call');
DO $$ BEGIN
    PERFORM alter_stream('s', on_watermark => 'note');
    PERFORM advance_time('s', 'infinity');
END $$;
SELECT results_eq('SELECT from_time::date::text, to_time::date::text FROM calls WHERE id > 2',
                  $$VALUES ('2026-01-02', 'infinity')$$, 'a call that failed has left no gap');
SELECT results_eq($$SELECT watermark, watermark('s') FROM status$$,
                  $$VALUES (NULL::timestamptz, 'infinity'::timestamptz)$$, 'status shows no infinite watermark');

SELECT throws_like(format($$SELECT alter_stream('s', on_watermark => %L)$$, name), message,
                   name || ' is refused')
FROM (VALUES ('missing', 'function missing does not exist'),
             ('unfit', 'function public.unfit(timestamptz, timestamptz) does not exist'),
             ('many', 'public.many cannot be the stream''s "on_watermark"')) cases (name, message);

CREATE ROLE on_watermark_stranger;
DROP FUNCTION note;
CREATE FUNCTION note(timestamptz, timestamptz) RETURNS void LANGUAGE sql AS '';
ALTER FUNCTION note OWNER TO on_watermark_stranger;
SELECT throws_like($$SELECT feed('s', '{}'), alter_stream('s', workers => 1)$$,
                   'on_watermark public.note now belongs to role "on_watermark_stranger"%',
                   'another role''s function of the same name is not accepted');
SELECT lives_ok($$SELECT alter_stream('s', on_watermark => 'note')$$, 'until it is named again');

DO $$ BEGIN
    PERFORM create_stream('timeless', 'kafka', 't', target => 'events', paused => true);
    PERFORM create_stream('running', 'kafka', 't', target => 'events', on_watermark => 'note');
END $$;
SELECT throws_like($$SELECT advance_time('timeless', now())$$, '%has no watermark', 'it needs event time');
SELECT throws_like($$SELECT advance_time('running', now())$$, '%is not paused', 'it needs a paused stream');
SELECT throws_like($$SELECT advance_time('s', NULL)$$, '"to_time" must not be null', 'it needs a time');

SELECT * FROM finish();
ROLLBACK;
