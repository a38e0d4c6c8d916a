-- `filter`, and `kafka_timestamp` in expressions, as feed runs them.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE TABLE events (n int);
CREATE TABLE seen (n int);
CREATE FUNCTION see(e events) RETURNS void LANGUAGE sql AS 'INSERT INTO seen SELECT e.n';
DO $$ BEGIN
    PERFORM create_stream('s', 'kafka', 't', 'see', 'events', forward_to => 'out', dedup_by => 'key',
                          filter => $e$(value->>'n')::int > 0$e$);
END $$;

SELECT is(feed('s', '{"n": 0}', 'k'), 'filtered', 'a false condition drops the record');
SELECT is(feed('s', '{}', 'k'), 'filtered', 'so does a null one');
SELECT is(feed('s', NULL::text, 'k'), 'filtered', 'a tombstone has a null value');
SELECT is_empty('TABLE events UNION ALL TABLE seen UNION ALL SELECT 1 FROM outbox',
                'a filtered record reaches no stage');
SELECT is(feed('s', '{"n": 1}', 'k'), 'processed', 'a filtered record has claimed no dedup id');
SELECT results_eq('SELECT events.n, seen.n, key_text FROM events, seen, outbox',
                  $$VALUES (1, 1, 'k')$$, 'a true condition lets the record through every stage');
SELECT is(feed('s', '{"n": 0}', 'k'), 'filtered', 'the filter comes before dedup');
SELECT throws_ok($$SELECT feed('s', '{"n": "x"}')$$, '22P02', NULL, 'an error is not a false');

DO $$ BEGIN PERFORM alter_stream('s', filter => $e$header_value(headers, 'type') = 'json'$e$); END $$;
SELECT is(feed('s', '<xml/>', 'x', ARRAY[header('type', 'xml')]), 'filtered',
          'a condition on a header leaves the value undecoded');

DO $$ BEGIN PERFORM alter_stream('s', filter => $e$kafka_timestamp >= '2026-03-02 09:30Z'$e$); END $$;
SELECT is(feed('s', ('t', 0, 0, at::timestamptz, NULL, '{"n": 1}', NULL)::kafka_record), verdict,
          format('kafka_timestamp %L is %s', at, verdict))
FROM (VALUES ('2026-03-02 09:29:59.999Z', 'filtered'), ('2026-03-02 09:30Z', 'processed'),
             (NULL, 'filtered')) cases (at, verdict);

SELECT throws_like(format($$SELECT alter_stream('s', filter => %L)$$, filter), message,
                   filter || ' is refused')
FROM (VALUES ($$value->>'ok'$$, '"filter" must be of type boolean, not text'),
             ('random() < 0.5', '"filter" must be immutable'),
             ('kafka_timestamp > now()', '"filter" must be immutable'),
             ('true, false', '"filter" must be a single expression'),
             ('amount > 0', 'a record has no "amount"')) refusals (filter, message);

CREATE SCHEMA helpers;
CREATE FUNCTION helpers.wanted(key text) RETURNS boolean IMMUTABLE RETURN key = 'yes';
SET LOCAL search_path = helpers, public, kafkastream;
DO $$ BEGIN PERFORM alter_stream('s', filter => 'wanted(key_text)'); END $$;
SET LOCAL search_path = public, kafkastream;
SELECT is(feed('s', '{"n": 1}', 'no'), 'filtered', 'the filter keeps the search_path of its call');

CREATE ROLE app LOGIN;
CREATE ROLE author;
CREATE ROLE stranger;
GRANT USAGE ON SCHEMA kafkastream, helpers TO app;
GRANT USAGE ON FOREIGN SERVER kafka TO app;
ALTER FUNCTION helpers.wanted OWNER TO author;
DO $$ BEGIN
    PERFORM create_stream('a', 'kafka', 't', forward_to => 'out', owner => 'app',
                          filter => 'helpers.wanted(key_text)');
    PERFORM alter_stream('a', workers => 2);
END $$;
SELECT is(feed('a', '', 'no'), 'filtered', 'naming a function of another role accepts it');
DROP FUNCTION helpers.wanted;
CREATE FUNCTION helpers.wanted(key text) RETURNS boolean IMMUTABLE RETURN true;
ALTER FUNCTION helpers.wanted OWNER TO stranger;
SELECT throws_like($$SELECT feed('a', '', 'no')$$, 'filter''s function%has not accepted',
                   'a replacement by a stranger is refused');
DO $$ BEGIN PERFORM alter_stream('a', filter => 'helpers.wanted(key_text)'); END $$;
SELECT is(feed('a', '', 'no'), 'processed', 'until the filter is given again');

SELECT * FROM finish();
ROLLBACK;
