-- Timers, as feed sets them and advance_time fires them.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE FUNCTION t(minutes int) RETURNS timestamptz LANGUAGE sql IMMUTABLE
    RETURN to_timestamp(1700000000 + minutes * 60);
CREATE FUNCTION minutes(at timestamptz) RETURNS int LANGUAGE sql
    RETURN (extract(epoch FROM at) - 1700000000) / 60;

-- A record runs the SQL that it carries, and a timer the SQL in its data.
CREATE TABLE log (id serial, entry text);
CREATE FUNCTION obey(value jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE value->>'sql';
END $$;
CREATE FUNCTION ring(t timer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO log (entry) VALUES (format('%s.%s@%s', t.key_text, t.name, minutes(t.fire_at)));
    IF t.data ? 'sql' THEN
        EXECUTE t.data->>'sql';
    END IF;
END $$;
CREATE FUNCTION note(result anyelement) RETURNS void LANGUAGE sql AS
    'INSERT INTO log (entry) VALUES (result::text)';
CREATE FUNCTION sql(text) RETURNS jsonb LANGUAGE sql RETURN jsonb_build_object('sql', $1);

CREATE PROCEDURE afresh(on_timer text = 'ring', order_by text = NULL, processor text = 'obey')
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL client_min_messages = warning;
    PERFORM drop_stream('s', true);
    PERFORM create_stream('s', 'kafka', 't', processor, on_timer => on_timer, order_by => order_by,
                          paused => true);
    DELETE FROM log;
END $$;
CREATE PROCEDURE send(at int, key text, statement text) LANGUAGE sql AS $$
    SELECT feed('s', ('t', 0, 0, t(at), convert_to(key, 'UTF8'),
                      convert_to(sql(statement)::text, 'UTF8'), NULL)::kafka_record) $$;
CREATE FUNCTION log_until(minutes int) RETURNS text LANGUAGE sql AS $$
    SELECT advance_time('s', t(minutes));
    WITH taken AS (DELETE FROM log RETURNING *)
    SELECT coalesce(string_agg(entry, ' ' ORDER BY id), '') FROM taken $$;

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(15), 'x', '{"n": 1}')$$);
SELECT results_eq('SELECT stream COLLATE "default", key, key_text, name COLLATE "default", fire_at, data, clock FROM timers',
                  $$VALUES ('s', 'a'::bytea, 'a', 'x', t(15), '{"n": 1}'::jsonb, 'event')$$,
                  'the view shows a timer');
SELECT is((SELECT timers FROM status), 1::bigint, 'status counts it');
SELECT alike(metrics(), E'%\nkafkastream_timers{database="' || current_database() || E'",stream="s"} 1\n%', 'and so does its metric');
SELECT is(log_until(15), '', 'a timer is not due at its own time');
SELECT is(log_until(16), 'a.x@15', 'it fires once the watermark is past it');
SELECT is(log_until(99), '', 'and only once');

CALL afresh();
CALL send(0, 'a', 'SELECT set_timer(t(10))');
CALL send(1, 'a', $$SELECT set_timer(t(20), 'other')$$);
CALL send(2, 'a', 'SELECT set_timer(t(30))');
CALL send(0, 'b', 'SELECT set_timer(t(50))');
CALL send(1, 'b', 'SELECT set_timer(t(5))');
CALL send(0, 'c', 'SELECT set_timer(t(10))');
CALL send(1, 'c', 'SELECT set_timer(t(50))');
SELECT is(log_until(6), 'b.@5', 'a timer can be moved back');
SELECT is(log_until(40), 'a.other@20 a.@30', 'a timer that was moved on fires in its new place');
SELECT is(log_until(60), 'c.@50', 'also after its old time has passed');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(5), n) FROM unnest('{b,c,a}'::text[]) n$$);
SELECT is(log_until(6), 'a.a@5 a.b@5 a.c@5', 'timers of one time fire in the order of their names');

CALL afresh();
CALL send(0, 'in time', 'SELECT set_timer(t(15))');
CALL send(15, 'in time', 'SELECT note(cancel_timer()), note(cancel_timer())');
CALL send(0, 'too late', 'SELECT set_timer(t(15))');
CALL send(20, 'too late', 'SELECT note(cancel_timer())');
SELECT is(log_until(99), 'true false false too late.@15',
          'a record cannot cancel a timer that is before its own time');

CALL afresh();
CALL send(0, 'a', 'SELECT set_timer(t(15))');
CALL send(20, 'a', 'SELECT set_timer(t(35))');
CALL send(21, 'a', 'SELECT set_timer(t(36))');
SELECT is(log_until(99), 'a.@15 a.@36', 'nor replace it');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(5), clock => 'wall'), set_timer(t(5), 'kept', clock => 'wall')$$);
CALL send(20, 'a', 'SELECT note(cancel_timer())');
SELECT is(log_until(6), 'true a.kept@5', 'a wall timer can always be cancelled');

CALL afresh();
SELECT log_until(10) AS nothing \gset
CALL send(0, 'a', 'SELECT set_timer(t(5))');
CALL send(1, 'a', 'SELECT note(cancel_timer())');
SELECT is(log_until(10), 'false a.@5', 'a late record cannot cancel a timer below its cutoff');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(1)), set_timer(t(2)), note(cancel_timer()), note(cancel_timer()),
                           set_timer(t(3)), set_timer(t(4))$$);
SELECT is(log_until(9), 'true false a.@4', 'the changes of one call apply in their order');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(1), 'stored')$$);
CALL send(0, 'a', $x$DO $$ BEGIN
    PERFORM set_timer(t(2), 'before');
    BEGIN
        PERFORM cancel_timer('stored'), set_timer(t(7), 'before'), set_timer(t(8), 'inside');
        RAISE 'undo';
    EXCEPTION WHEN raise_exception THEN
        PERFORM note(cancel_timer('inside'));
    END;
    BEGIN
        PERFORM set_timer(t(3), 'after');
    EXCEPTION WHEN raise_exception THEN
    END;
END $$ $x$);
SELECT is(log_until(9), 'false a.stored@1 a.before@2 a.after@3',
          'an exception handler undoes just the changes of its block');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(10), 'first', sql('SELECT set_timer(t(15), ''new''), cancel_timer(''doomed'')')),
                           set_timer(t(20), 'doomed'), set_timer(t(30), 'last')$$);
SELECT is(log_until(99), 'a.first@10 a.new@15 a.last@30',
          'on_timer can add and cancel timers that are due already');

CALL afresh();
CALL send(0, 'a', $$SELECT set_timer(t(9), 'wall', sql('SELECT set_timer(t(1), ''event'')'), 'wall')$$);
SELECT is(log_until(10), 'a.wall@9 a.event@1', 'also on the other clock');

CALL afresh();
-- These are too many to keep in memory, so some are written while the loop's cursor is open.
CALL send(0, 'a', $x$DO $$ DECLARE result record; BEGIN
    FOR result IN SELECT set_timer(t(n % 7 + 1), n::text, jsonb_build_object('pad', repeat('x', 2000)))
                  FROM generate_series(1, 3000) n LOOP
    END LOOP;
END $$ $x$);
SELECT is(cardinality(string_to_array(log_until(9), ' ')), 3000, 'a key can have many timers');

CALL afresh();
CREATE TABLE big AS SELECT string_agg(md5(n::text), '') AS text FROM generate_series(1, 1000) n;
DO $x$ DECLARE key text := (TABLE big); BEGIN
    CALL send(0, key, 'SELECT set_timer(t(1))');
    CALL send(0, key, $$SELECT set_timer(t(2), data => sql(format('SELECT note(length(%L))', (TABLE big))))$$);
END $x$;
SELECT is(log_until(9), (TABLE big) || '.@2 32000', 'keys and data can be large');

-- Keys
CALL afresh(order_by => $$length(key_text) * 1000::bigint$$);
CALL send(0, 'a', 'SELECT set_timer(t(1))');
CALL send(0, 'b', $$SELECT set_timer(t(3), key => '1000'), set_timer(t(2), key => 1000)$$);
SELECT is(log_until(9), '1000.@2', 'under order_by the key is the text of its result');
SELECT throws_like($$CALL afresh(order_by => 'kafka_timestamp')$$, '"order_by" cannot be of type timestamp%',
                   'that text must not depend on settings');

CREATE FUNCTION each_record(records kafka_record[]) RETURNS void LANGUAGE sql AS
    'SELECT set_timer(r."timestamp" + ''1 min'', key => r.key) FROM unnest(records) r';
CREATE FUNCTION keyless(records kafka_record[]) RETURNS void LANGUAGE sql AS 'SELECT set_timer(now())';
CREATE FUNCTION ring_all(timers timer[]) RETURNS void LANGUAGE sql AS $$
    SELECT note(string_agg(key_text || '@' || minutes(fire_at), ',')) FROM unnest(timers);
    SELECT set_timer(t(8), key => key_text) FROM unnest(timers) WHERE fire_at = t(2) $$;
CALL afresh('ring_all', processor => 'each_record');
CALL send(2, 'a', '');
CALL send(1, 'b', '');
CALL send(5, 'a', '');
SELECT is(log_until(99), 'b@2,a@3 a@6,b@8', 'an array has one timer of each key, in the order of time');
CALL afresh(processor => 'keyless');
SELECT throws_like($$CALL send(0, 'a', '')$$, '"key" must not be null in a function that takes an array',
                   'a batch processor names the key');

-- Errors
CALL afresh();
SELECT throws_like(format('CALL send(0, %L, %L)', key, 'SELECT ' || call), message, call || ' is refused')
FROM (VALUES ('a', 'set_timer(NULL)', '"fire_at" must be neither null nor infinite'),
             ('a', $$set_timer('infinity')$$, '"fire_at" must be neither null nor infinite'),
             ('a', 'set_timer(t(1), NULL)', '"name" must not be null'),
             ('a', $$set_timer(t(1), repeat('x', 1001))$$, 'a timer''s name cannot be longer%'),
             ('a', $$set_timer(t(1), clock => 'sun')$$, 'invalid value for "clock"%'),
             ('a', $$set_timer(t(1), key => 'b')$$, '"key" is not the ordering key%'),
             ('a', $$cancel_timer(key => 'b'::bytea)$$, '"key" is not the ordering key%'),
             ('a', $$feed('s', '{}')$$, 'streams cannot be controlled%'),
             (NULL, 'set_timer(t(1))', 'a record without an ordering key%')) cases (key, call, message);
SELECT throws_like('SELECT set_timer(now())', 'set_timer() works only in the processor%',
                   'a session has no key, even after an error in a processor');
SELECT create_stream('plain', 'kafka', 't', 'obey', paused => true) IS NULL AS created \gset
SELECT throws_like($$CALL send(0, 'a', 'SELECT feed(''plain'', sql(''SELECT set_timer(now())''))')$$,
                   'set_timer() works only%', 'a stream without on_timer cannot borrow its feeder''s key');
SELECT throws_like($$SELECT alter_stream('s', ordering => 'none')$$, '"on_timer" needs ordering%',
                   'timers need keys');
SELECT throws_like($$SELECT alter_stream('s', on_timer => 'obey')$$,
                   'function public.obey(kafkastream.timer) does not exist', 'on_timer must take a timer');

CALL send(0, 'a', $$SELECT set_timer(t(1), data => sql('SELECT 1 / 0'))$$);
SELECT throws_ok('SELECT log_until(9)', '22012', NULL, 'advance_time raises a timer''s error');
SELECT is((SELECT count(*) FROM timers), 1::bigint, 'and the timer stays');

CREATE ROLE timers_monitor IN ROLE pg_monitor;
SET LOCAL ROLE timers_monitor;
SELECT results_eq($$SELECT timers, (SELECT count(*) FROM timers) FROM status WHERE stream = 's'$$,
                  'VALUES (1::bigint, 0::bigint)', 'a monitor can count timers, but not read them');
RESET ROLE;

ALTER FUNCTION ring RENAME TO old_ring;
CREATE FUNCTION ring(timer) RETURNS void LANGUAGE sql AS '';
ALTER FUNCTION ring OWNER TO timers_monitor;
SELECT throws_like('SELECT log_until(9)', 'on_timer public.ring now belongs to role "timers_monitor"%',
                   'another role''s function of the same name is not called');

SELECT * FROM finish();
ROLLBACK;
