-- The three window functions.
BEGIN;
\ir orders_setup.psql
SELECT no_plan();

-- An offset of 5:45 would show if windows followed the session's zone.
SET timezone = 'Asia/Kathmandu';

-- A query's windows, as '09:00-09:05 EUR 30/2, ...': start, end, what of, total and count.
CREATE FUNCTION windows(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format($query$
        SELECT string_agg(format('%%s-%%s %%s %%s/%%s',
                                 to_char(window_start AT TIME ZONE 'UTC', 'HH24:MI'),
                                 to_char(window_end AT TIME ZONE 'UTC', 'HH24:MI'),
                                 coalesce(j ->> 'currency', j ->> 'order_id'), total_quantity,
                                 coalesce(j ->> 'order_count', j ->> 'fill_count')), ', ')
        FROM %s w, to_jsonb(w) j $query$, call) INTO result;
    RETURN result;
END $$;

SELECT is(windows(call), NULL, call || ' has no window without events')
FROM unnest(ARRAY['order_volume()', 'fill_rate()', 'fill_sessions()']) call;

CALL place('a', 10, '09:00');
CALL place('a/child', 20, '09:04:59.999999');
CALL place('b', 40, '09:05');
CALL place('c', 80, '09:01', currency => 'USD');
SELECT is(windows('order_volume()'),
          '09:00-09:05 EUR 30/2, 09:00-09:05 USD 80/1, 09:05-09:10 EUR 40/1',
          'order_volume tumbles by currency, over roots and children, and excludes a window''s end');
SELECT is(windows($$order_volume('1 hour')$$), '09:00-10:00 EUR 70/3, 09:00-10:00 USD 80/1',
          'its windows are aligned to the epoch');

CALL place('late', 5, '08:57');
CALL place('late', 5, '08:57');
CALL place('c', 81, '09:06', currency => 'USD');
SELECT is(windows('order_volume()'),
          '08:55-09:00 EUR 5/1, 09:00-09:05 EUR 30/2, 09:05-09:10 EUR 40/1, 09:05-09:10 USD 81/1',
          'a late order lands in its own window, and an order counts once, by the event that holds');
SELECT is(windows($$order_volume(from_time => utc('08:56'), to_time => utc('09:01'))$$),
          '09:00-09:05 EUR 30/2', 'a range gives the windows that start in it, whole');
SELECT is(windows($$order_volume(from_time => utc('09:00'), to_time => utc('09:05'))$$),
          '09:00-09:05 EUR 30/2', 'a range includes its start and excludes its end');

CALL fill('a', 'e1', 1, clock => '10:00');
CALL fill('a', 'e2', 2, clock => '10:01:30');
CALL fill('a/child', 'e1', 4, clock => '10:02');
CALL fill('c', 'e1', 8, clock => '10:00:30', currency => NULL);
SELECT is(windows('fill_rate()'),
          '09:59-10:01 EUR 1/1, 09:59-10:01 USD 8/1, 10:00-10:02 EUR 3/2, 10:00-10:02 USD 8/1, '
          '10:01-10:03 EUR 6/2, 10:02-10:04 EUR 4/1',
          'fill_rate hops; a fill counts once, in its own currency or else its order''s');
SELECT is(windows($$fill_rate(from_time => utc('10:01'), to_time => utc('10:02'))$$),
          '10:01-10:03 EUR 6/2', 'a range gives the hops that start in it, whole');
SELECT is(windows($$fill_rate('3 min', '2 min')$$),
          '09:58-10:01 EUR 1/1, 09:58-10:01 USD 8/1, 10:00-10:03 EUR 7/3, 10:00-10:03 USD 8/1, '
          '10:02-10:05 EUR 4/1', 'the step need not divide the width');
SELECT is(windows($$fill_rate('1 min', '2 min')$$),
          '10:00-10:01 EUR 1/1, 10:00-10:01 USD 8/1, 10:02-10:03 EUR 4/1',
          'a step above the width leaves gaps');

CALL fill('a', 'e3', 16, clock => '10:06:30');
CALL fill('a', 'e4', 32, clock => '10:06:30');
SELECT is(windows('fill_sessions()'),
          '10:00-10:06 a 3/2, 10:00-10:05 c 8/1, 10:02-10:07 child 4/1, 10:06-10:11 a 48/2',
          'a session is one order''s, ends a gap after its last fill, and excludes its end');
CALL fill('a', 'e5', 64, clock => '10:04');
SELECT is(windows('fill_sessions()'), '10:00-10:11 a 115/5, 10:00-10:05 c 8/1, 10:02-10:07 child 4/1',
          'a late fill joins two sessions');
SELECT is(windows($$fill_sessions(from_time => utc('10:01'))$$), '10:02-10:07 child 4/1',
          'a session that runs into a range does not start in it');
SELECT is(windows($$fill_sessions(to_time => utc('10:00:30'))$$), '10:00-10:11 a 115/5',
          'one that starts in it is given whole');

CALL cancel('a', '10:01');
SELECT is(windows($$fill_rate('1 hour', '1 hour')$$), '10:00-11:00 EUR 5/2, 10:00-11:00 USD 8/1',
          'fills that do not count are in no hop');
SELECT is(windows($$fill_sessions(to_time => utc('10:00:30'))$$), '10:00-10:05 a 1/1',
          'and in no session');

SELECT throws_ok('SELECT * FROM ' || call, '22023',
                 format('"%s" must be a positive interval, without months or years', name), call)
FROM (VALUES ($$order_volume('0')$$, 'width'), ($$order_volume('1 month')$$, 'width'),
             ($$fill_rate(NULL)$$, 'width'), ($$fill_rate(step => '-1 min')$$, 'step'),
             ($$fill_sessions('0')$$, 'gap')) bad (call, name);

SELECT * FROM finish();
ROLLBACK;
