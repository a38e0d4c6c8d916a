-- produce, forward_to and their views, inside one transaction and with no broker.
BEGIN;
SELECT no_plan();
SET LOCAL search_path = public, kafkastream;

CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SERVER far FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');

DO $$ BEGIN
    PERFORM produce('kafka', 't', 'plain');
    PERFORM produce('kafka', 't', '{"b":1,"a":2}'::json, 'k');
    PERFORM produce('kafka', 't', '{"b":1,"a":2}'::jsonb, key => '\xfe'::bytea);
    PERFORM produce('kafka', 't', '\x00ff'::bytea, '', ARRAY[header('h', 'x')]);
    PERFORM produce('kafka', 't', NULL::text, 'gone');
END $$;
SELECT results_eq(
    $$SELECT key, value, header_value(headers, 'h') FROM outbox ORDER BY id, position$$,
    $$VALUES (NULL::bytea, 'plain'::bytea, NULL::bytea), ('k', '{"b":1,"a":2}', NULL),
             ('\xfe', '{"a": 2, "b": 1}', NULL), ('', '\x00ff', 'x'), ('gone', NULL, NULL)$$,
    'the outbox shows uncommitted records of each type, in order');
SELECT results_eq($$SELECT key_text, value_text FROM outbox WHERE key IN ('\xfe', '') ORDER BY id$$,
                  $$VALUES (NULL, '{"a": 2, "b": 1}'), ('', NULL)$$,
                  'the text columns are NULL where the bytes are not text');
SELECT results_eq($$SELECT backlog, undelivered, published, state FROM publishers$$,
                  $$VALUES (5::bigint, 0::bigint, 0::bigint, 'idle')$$,
                  'they count as backlog, and start no publisher before the commit');
SELECT matches(transactional_id, '^kafkastream-.', 'ACLs can name the transactional id by prefix')
FROM publishers;

DO $$ BEGIN
    PERFORM create_stream('f', server => 'kafka', topic => 'raw', dedup_by => 'key',
                          forward_to => 'clean', forward_server => 'far');
    PERFORM feed('f', 'first', 'k'), feed('f', 'second', 'k');
END $$;
SELECT results_eq($$SELECT topic, key_text, value_text FROM outbox WHERE server = 'far'$$,
                  $$VALUES ('clean', 'k', 'first')$$,
                  'a stream forwards to forward_server all but duplicates');

SELECT throws_ok(call, code, NULL, title) FROM (VALUES
    ($$SELECT produce('absent', 't', 'v')$$, '42704'::char(5), 'an unknown server is refused'),
    ($$SELECT produce('kafka', NULL, 'v')$$, '22004', 'a NULL topic is refused'),
    ($$SELECT produce('kafka', 'a b', 'v')$$, '22023', 'an invalid topic name is refused'),
    ($$SELECT produce('kafka', '__kafkastream_publishers', 'v')$$, '42939',
     'the marker topic is refused'),
    ($$SELECT alter_stream('f', forward_to => '__kafkastream_publishers')$$, '42939',
     'also for forwarding'),
    ($$SELECT alter_stream('f', forward_server => 'absent')$$, '42704',
     'an unknown forward_server is refused'),
    ($$SELECT resume_publisher('kafka', 'maybe')$$, '22023', 'pending is send or discard')
) refusals (call, code, title);

SELECT lives_ok($$SELECT resume_publisher('kafka', 'discard')$$, 'a running publisher is skipped');
SELECT is(count(*), 5::bigint, 'and loses nothing') FROM outbox WHERE server = 'kafka';

CREATE ROLE alice;
CREATE ROLE bob;
CREATE ROLE watcher IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA kafkastream TO alice, bob, watcher;
GRANT USAGE ON FOREIGN SERVER kafka TO alice, bob;
CREATE USER MAPPING FOR bob SERVER kafka OPTIONS ("sasl.username" 'bob');

SET LOCAL ROLE bob;
DO $$ BEGIN PERFORM produce('kafka', 't', 'his'); END $$;
SET LOCAL ROLE alice;
DO $$ BEGIN PERFORM produce('kafka', 't', 'hers'); END $$;
SELECT throws_ok($$SELECT produce('far', 't', 'v')$$, '42501', NULL, 'producing needs USAGE');
SELECT results_eq('SELECT value_text FROM outbox', ARRAY['hers'], 'a role sees its own records');
SELECT results_eq('SELECT backlog FROM publishers', ARRAY[6::bigint],
                  'and the shared publisher of the servers that it may use');

SET LOCAL ROLE watcher;
SELECT results_eq('SELECT count(*), max(num_nonnulls(key, value, headers, key_text, value_text))
                   FROM outbox', 'VALUES (8::bigint, 0)', 'pg_monitor sees all, but no contents');
SELECT results_eq($$SELECT backlog FROM publishers WHERE user_mapping = 'bob'$$, ARRAY[1::bigint],
                  'a user mapping has a publisher of its own');

-- As the publisher leaves records that Kafka refused, and as a restore leaves a publisher.
RESET ROLE;
WITH refused AS (DELETE FROM kafkastream_internal.outbox WHERE topic = 't' RETURNING *)
INSERT INTO kafkastream_internal.undelivered
    (created_at, publisher_id, owner, stream_id, topic, records, error)
SELECT created_at, publisher_id, owner, stream_id, topic, records, 'refused' FROM refused;
DELETE FROM kafkastream_internal.stamp;

SET LOCAL ROLE alice;
SELECT is(retry_undelivered('kafka'), 1::bigint, 'a role retries only its own records');
SELECT results_eq('SELECT value_text, error FROM outbox', $$VALUES ('hers', NULL)$$,
                  'which wait to be sent again');
SELECT throws_ok($$SELECT resume_publisher('kafka', 'discard')$$, '42501', NULL,
                 'a shared publisher is for the server''s owner to resume');
SET LOCAL ROLE bob;
SELECT is(discard_undelivered('kafka'), 1::bigint, 'a role discards only its own records');
DO $$ BEGIN PERFORM resume_publisher('kafka', 'discard'); END $$;
RESET ROLE;
SELECT results_eq($$SELECT state, backlog, undelivered FROM publishers WHERE server = 'kafka'
                    ORDER BY user_mapping$$,
                  $$VALUES ('idle', 0::bigint, 0::bigint), ('stopped', 1, 5)$$,
                  'and resumes only its own publisher');

-- pg_read_all_data has USAGE on every schema, and so can pass any bytes.
SELECT throws_ok(
    format('SELECT * FROM kafkastream_internal.unpack(%L)',
           int8send(-1) || int4send(-1) || int4send(-1) || int4send(length(headers)) || headers),
    'XX001', 'the stored headers of a record are malformed', 'headers are refused with ' || fault)
FROM (VALUES (int4send(0), 'their sizes cut off'),
             (int4send(2) || int4send(-1) || 'a'::bytea, 'a name that is too long'),
             (int4send(1) || int4send(64) || 'a'::bytea, 'a value that is too long'),
             (int4send(-1) || int4send(1), 'a negative size')) malformed (headers, fault);

DO $$ BEGIN
    PERFORM produce('kafka', 'placed', 'a', 'k', ARRAY[header('h', 'v')],
                    kafka_timestamp => '2026-03-02 09:30:00.1239Z', kafka_partition => 2147483647);
    PERFORM produce('kafka', 'placed', NULL::bytea, kafka_partition => 0,
                    kafka_timestamp => '1970-01-01 00:00:00.001Z');
    PERFORM produce('kafka', 'placed', '3'::jsonb, kafka_timestamp => '2026-01-01Z');
END $$;
SELECT results_eq(
    $$SELECT partition, "timestamp", value_text, header_value(headers, 'h')
      FROM outbox WHERE topic = 'placed' ORDER BY id$$,
    $$VALUES (2147483647, '2026-03-02 09:30:00.123Z'::timestamptz, 'a', 'v'::bytea),
             (0, '1970-01-01 00:00:00.001Z', NULL, NULL), (NULL, '2026-01-01Z', '3', NULL)$$,
    'the outbox keeps the partition, and the timestamp to the millisecond');
SELECT throws_ok(format($$SELECT produce('kafka', 't', '', %s)$$, argument), code, NULL,
                 argument || ' is refused')
FROM (VALUES ('kafka_partition => -1', '22023'), ($$kafka_timestamp => 'epoch'$$, '22008'),
             ($$kafka_timestamp => '1969-07-20Z'$$, '22008'),
             ($$kafka_timestamp => 'infinity'$$, '22008')) refusals (argument, code);

SELECT * FROM finish();
ROLLBACK;
