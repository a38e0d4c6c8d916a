\echo Use "ALTER EXTENSION kafkastream UPDATE" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;

-- The install scripts describe these objects.  Users' views and functions may depend on the public
-- ones, so those are replaced in place and never dropped.

ALTER TABLE kafkastream_internal.stream
    ADD processor_signature text,
    ADD accepted_objects oid[],
    ADD accepted_owners text[],
    ADD filter text,
    ADD route_by text,
    ADD target_options jsonb;

CREATE FUNCTION kafkastream_internal.adopt_stream(stream_id integer) RETURNS void
    LANGUAGE sql
BEGIN ATOMIC
    UPDATE kafkastream_internal.stream SET accepted_objects = NULL WHERE id = stream_id;

    UPDATE kafkastream_internal.stream s
    SET (processor_signature, accepted_objects, accepted_owners) = (
        WITH namesake AS (
            SELECT p.oid, p.proowner, i.identity
            FROM pg_catalog.pg_proc p,
                 pg_catalog.pg_identify_object(p.tableoid, p.oid, 0) i
            WHERE pg_catalog.strpos(s.processor, pg_catalog.replace(p.proname, '"', '""')) > 0
              AND s.processor IN (i.identity, pg_catalog.format('%s.%I', i.schema, p.proname))
        ), object (oid, owner, signature) AS (
            SELECT * FROM namesake WHERE (SELECT pg_catalog.count(*) FROM namesake) = 1
            UNION ALL
            SELECT c.oid, c.relowner, NULL
            FROM pg_catalog.unnest(pg_catalog.array_append(s.state_tables, s.target)) name
            JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(name)
            UNION ALL
            -- All that an expression could mean by the names in it.
            SELECT o.oid, o.owner, NULL
            FROM (SELECT oid, proowner, proname FROM pg_catalog.pg_proc
                  UNION ALL
                  SELECT oid, typowner, typname FROM pg_catalog.pg_type WHERE typtype = 'd'
                  UNION ALL
                  SELECT p.oid, p.proowner, r.oprname
                  FROM pg_catalog.pg_operator r JOIN pg_catalog.pg_proc p ON p.oid = r.oprcode
                  UNION ALL
                  SELECT p.oid, p.proowner, t.typname
                  FROM pg_catalog.pg_cast c
                  JOIN pg_catalog.pg_proc p ON p.oid = c.castfunc
                  JOIN pg_catalog.pg_type t ON t.oid = c.casttarget) o (oid, owner, name)
            WHERE o.oid >= 16384
              AND pg_catalog.strpos(pg_catalog.lower(pg_catalog.concat(s.order_by, ' ', s.dedup_by)),
                                    pg_catalog.lower(o.name::text COLLATE pg_catalog."default")) > 0
        )
        SELECT pg_catalog.max(signature), pg_catalog.array_agg(oid),
               coalesce(pg_catalog.array_agg(pg_catalog.pg_get_userbyid(owner)::text), '{}')
        FROM object)
    WHERE s.id = stream_id AND s.accepted_owners IS NULL;
END;
REVOKE EXECUTE ON FUNCTION kafkastream_internal.adopt_stream(integer) FROM PUBLIC;

SELECT kafkastream_internal.adopt_stream(id) FROM kafkastream_internal.stream;

ALTER TABLE kafkastream_internal.ledger
    ADD fingerprints bigint[] NOT NULL DEFAULT '{}',
    ADD filtered integer NOT NULL DEFAULT 0;

ALTER TABLE kafkastream_internal.progress ADD filtered bigint NOT NULL DEFAULT 0;

ALTER TABLE kafkastream_internal.position
    ADD fingerprint bigint[] NOT NULL DEFAULT '{}',
    ADD log_changed boolean NOT NULL DEFAULT false,
    ADD unfinished_since timestamptz;

ALTER TABLE kafkastream_internal.dead_letter ADD held_key bytea;

-- For start_from => 'group:NAME': that group's offsets at the call, until the stream has moved there.
CREATE TABLE kafkastream_internal.start_offset (
    stream_id integer,
    request_id bigint, -- of the seek, or 0 for the stream's own start_from
    topic text COLLATE "C",
    partition integer,
    next_offset bigint NOT NULL,
    PRIMARY KEY (stream_id, request_id, topic, partition)
);
SELECT pg_catalog.pg_extension_config_dump('kafkastream_internal.start_offset', '');

ALTER FUNCTION kafkastream_internal.live_status(integer, boolean) RENAME TO old_live_status;

CREATE FUNCTION kafkastream_internal.live_status(
    stream_id integer,
    refresh boolean,
    OUT state text,
    OUT state_since timestamptz,
    OUT workers integer,
    OUT busy_workers integer,
    OUT queued bigint,
    OUT records_per_second double precision,
    OUT avg_process_ms double precision,
    OUT limited_by text,
    OUT error text,
    OUT error_at timestamptz,
    OUT error_sqlstate text,
    OUT error_topic text,
    OUT error_partition integer,
    OUT error_offset bigint,
    OUT restore_progress double precision,
    OUT error_is_current boolean,
    OUT stall text -- what a stream that has work and makes no progress waits for
) LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ks_live_status';

CREATE OR REPLACE VIEW kafkastream_internal.visible_stream WITH (security_barrier) AS
SELECT s.id, s.name, s.owner, s.search_path, s.created_at, s.server, s.topic, s.start_from,
       s.processor, s.target, s.mode, s.workers, s.ordering, s.order_by, s.batch_size, s.rate_limit,
       s.on_error, s.max_attempts, s.retry_delay, s.timeout, s.format, s.key_format,
       s.format_options, s.envelope, s.forward_to, s.forward_server, s.dedup_by, s.dedup_ttl,
       s.group_id, s.state_tables, s.upstream,
       coalesce(i.state, 'paused') AS intent,
       i.stream_id IS NOT NULL AS is_native, -- not fresh from a dump or a template
       i.since, i.error, i.error_sqlstate, i.error_topic, i.error_partition, i.error_offset,
       s.filter, s.route_by, s.target_options
FROM kafkastream_internal.stream s
LEFT JOIN kafkastream_internal.intent i
       ON i.stream_id = s.id AND i.database = kafkastream_internal.this_database()
WHERE kafkastream_internal.may_see(s.owner);

CREATE OR REPLACE VIEW kafkastream.streams WITH (security_barrier) AS
SELECT name, owner::text, server, topic, processor, target, start_from,
       intent = 'paused' AS paused,
       workers, ordering, order_by, batch_size, on_error, max_attempts, retry_delay, timeout,
       rate_limit, format,
       coalesce(key_format, CASE WHEN envelope IN ('none', 'connect') THEN 'text' ELSE format END)
           AS key_format,
       format_options, envelope,
       coalesce(mode, CASE WHEN envelope IN ('none', 'connect') THEN 'insert' ELSE 'upsert' END)
           AS mode,
       forward_to,
       CASE WHEN forward_to IS NOT NULL THEN coalesce(forward_server, server) END AS forward_server,
       dedup_by, dedup_ttl, group_id, state_tables, upstream, search_path,
       coalesce(group_id, 'kafkastream.' || pg_catalog.current_database() || '.' || name)
           AS consumer_group,
       created_at, filter, route_by, target_options
FROM kafkastream_internal.visible_stream;

CREATE OR REPLACE VIEW kafkastream.partitions WITH (security_barrier) AS
SELECT s.name AS stream, p.topic, p.partition, p.next_offset, p.end_offset,
       greatest(p.end_offset - p.next_offset, 0) AS lag,
       kafkastream_internal.node_name() AS node
FROM kafkastream_internal.visible_stream s
CROSS JOIN LATERAL kafkastream_internal.live_status(s.id, s.is_native)
JOIN kafkastream_internal.position p ON p.stream_id = s.id AND p.subscribed;

CREATE OR REPLACE VIEW kafkastream.status WITH (security_barrier) AS
SELECT s.name AS stream,
       CASE WHEN s.intent <> 'running' THEN s.intent
            WHEN l.state IN ('starting', 'running') AND a.restoring > 0 THEN 'restoring'
            ELSE coalesce(l.state, 'starting') END AS state,
       CASE s.intent WHEN 'running' THEN greatest(l.state_since, s.since) ELSE s.since END
           AS state_since,
       b.lag,
       coalesce(g.processed, 0) + coalesce(u.processed, 0) AS processed,
       coalesce(g.duplicates, 0) + coalesce(u.duplicates, 0) AS duplicates,
       (SELECT pg_catalog.count(*) FROM kafkastream_internal.dead_letter d
        WHERE d.stream_id = s.id) AS dead_letters,
       coalesce(g.retries, 0) AS retries,
       coalesce(g.skipped, 0) AS skipped,
       coalesce(l.workers, 0) AS workers,
       coalesce(l.busy_workers, 0) AS busy_workers,
       coalesce(l.queued, 0) AS queued,
       coalesce(l.records_per_second, 0) AS records_per_second,
       l.avg_process_ms,
       CASE s.intent WHEN 'running' THEN l.limited_by END AS limited_by,
       greatest(g.last_commit_at, u.last_commit_at) AS last_commit_at,
       m.last_error,
       e.error_at AS last_error_at,
       e.error_sqlstate, e.error_topic, e.error_partition, e.error_offset,
       a.restoring AS restoring_partitions,
       CASE WHEN a.restoring > 0 THEN l.restore_progress END AS restore_progress,
       CASE WHEN s.intent = 'failed' THEN m.last_error
            WHEN s.intent = 'paused' THEN NULL
            WHEN l.error_is_current THEN m.last_error
            ELSE l.stall END AS current_error,
       CASE WHEN b.lag IS NOT NULL
            THEN greatest(pg_catalog.clock_timestamp() - b.unfinished_since, '0') END AS lag_time,
       coalesce(g.filtered, 0) + coalesce(u.filtered, 0) AS filtered
FROM kafkastream_internal.visible_stream s
CROSS JOIN LATERAL kafkastream_internal.live_status(s.id, s.is_native) l
LEFT JOIN kafkastream_internal.progress g ON g.stream_id = s.id
CROSS JOIN LATERAL (
    SELECT pg_catalog.sum(r.processed) AS processed, pg_catalog.sum(r.duplicates) AS duplicates,
           pg_catalog.sum(r.filtered) AS filtered, pg_catalog.max(r.committed_at) AS last_commit_at
    FROM kafkastream_internal.ledger r WHERE r.stream_id = s.id
) u
CROSS JOIN LATERAL (
    SELECT pg_catalog.count(*)::integer AS restoring FROM kafkastream_internal.assignment
    WHERE stream_id = s.id
      AND (state = 'restoring' OR (state = 'restored' AND s.intent = 'running'))
) a
CROSS JOIN LATERAL (
    SELECT s.error, s.since, s.error_sqlstate, s.error_topic, s.error_partition, s.error_offset
    WHERE s.intent = 'failed'
    UNION ALL
    SELECT l.error, l.error_at, l.error_sqlstate, l.error_topic, l.error_partition, l.error_offset
    WHERE s.intent <> 'failed'
) e (error, error_at, error_sqlstate, error_topic, error_partition, error_offset)
CROSS JOIN LATERAL (
    -- An error about a record can quote it.
    SELECT CASE WHEN e.error_offset IS NULL OR e.error_sqlstate = 'KS003'
                     OR kafkastream_internal.operates(s.owner) THEN e.error
                ELSE 'a record failed; only the stream''s owner can read the message' END
) m (last_error)
CROSS JOIN LATERAL (
    SELECT coalesce(pg_catalog.sum(greatest(p.end_offset - p.next_offset, 0))::bigint,
                    CASE WHEN s.group_id IS NOT NULL AND l.state = 'running'
                              AND a.restoring = 0 THEN 0 END) AS lag,
           pg_catalog.min(p.unfinished_since) FILTER (WHERE p.end_offset > p.next_offset)
               AS unfinished_since
    FROM kafkastream_internal.position p WHERE p.stream_id = s.id AND p.subscribed
) b;

DROP FUNCTION kafkastream_internal.old_live_status(integer, boolean);

ALTER FUNCTION kafkastream_internal.unpack(bytea) RENAME TO old_unpack;

CREATE FUNCTION kafkastream_internal.unpack(records bytea)
    RETURNS TABLE ("timestamp" timestamptz, key bytea, value bytea,
                   headers kafkastream.kafka_header[], partition integer)
    LANGUAGE c IMMUTABLE STRICT ROWS 10 AS 'MODULE_PATHNAME', 'ks_unpack_outbox';

CREATE OR REPLACE VIEW kafkastream.outbox WITH (security_barrier) AS
SELECT o.server, o.topic,
       CASE WHEN o.mine THEN r.key END AS key,
       CASE WHEN o.mine THEN r.value END AS value,
       CASE WHEN o.mine THEN r.headers END AS headers,
       CASE WHEN o.mine THEN kafkastream_internal.as_text(r.key) END AS key_text,
       CASE WHEN o.mine THEN kafkastream_internal.as_text(r.value) END AS value_text,
       r."timestamp", o.created_at, o.error, o.owner::text,
       o.id, o.before + r.ordinality AS position, -- together, the order in which they are sent
       r.partition
FROM (SELECT *, kafkastream_internal.operates(owner) AS mine
      FROM (SELECT o.id, 0::bigint AS before, created_at, server, owner, topic, records,
                   NULL AS error
            FROM (TABLE kafkastream_internal.outbox
                  UNION ALL
                  SELECT * FROM kafkastream_internal.unwritten_outbox()) o
            JOIN kafkastream_internal.publisher p ON p.id = o.publisher_id
            UNION ALL
            SELECT u.id, 0, created_at, server, owner, topic, records, error
            FROM kafkastream_internal.undelivered u
            JOIN kafkastream_internal.publisher p ON p.id = u.publisher_id
            UNION ALL
            SELECT unit, pg_catalog.sum(count) OVER (PARTITION BY unit ORDER BY part) - count,
                   j.created_at, server, owner, j.topic, records, NULL
            FROM kafkastream_internal.journal j
            JOIN kafkastream_internal.stream s ON s.id = j.stream_id
            WHERE kind = 'o') every_kind) o
CROSS JOIN LATERAL kafkastream_internal.unpack(o.records) WITH ORDINALITY r
WHERE kafkastream_internal.may_see(o.owner);

DROP FUNCTION kafkastream_internal.old_unpack(bytea);

CREATE OR REPLACE VIEW kafkastream.publishers WITH (security_barrier) AS
SELECT *, CASE WHEN state IN ('retrying', 'stopped') THEN last_error END AS current_error
FROM (
    SELECT p.server,
           nullif(p.mapping::oid, 0)::regrole::text AS user_mapping,
           CASE WHEN s.publisher_id IS NULL OR s.stopped_because IS NOT NULL THEN 'stopped'
                ELSE l.state END AS state,
           (SELECT coalesce(pg_catalog.sum(o.count), 0) FROM kafkastream_internal.outbox o
            WHERE o.publisher_id = p.id) AS backlog,
           (SELECT pg_catalog.count(*) FROM kafkastream_internal.undelivered u
            WHERE u.publisher_id = p.id) AS undelivered,
           coalesce(s.published, 0) AS published,
           CASE WHEN s.publisher_id IS NULL THEN pg_catalog.format(
                    E'this database was restored or copied, so its outbox may hold what the original '
                    'has published\nHINT: Run SELECT kafkastream.resume_publisher(%L, ''send''), or '
                    '''discard'' to drop what is in the outbox.', p.server)
                ELSE coalesce(s.stopped_because, l.error) END AS last_error,
           l.error_at AS last_error_at,
           'kafkastream-' || s.identity AS transactional_id,
           NULL::text COLLATE "C" AS stream
    FROM kafkastream_internal.publisher p
    LEFT JOIN kafkastream_internal.stamp s
           ON s.publisher_id = p.id AND s.database = kafkastream_internal.this_database()
    CROSS JOIN LATERAL kafkastream_internal.live_publisher(p.id, false) l
    WHERE kafkastream_internal.may_see(p.mapping)
       OR (p.mapping::oid = 0 AND EXISTS (
               SELECT FROM pg_catalog.pg_foreign_server f
               WHERE f.srvname = p.server AND pg_catalog.has_server_privilege(f.oid, 'USAGE')))
    UNION ALL
    SELECT s.server, NULL, l.state,
           (SELECT coalesce(pg_catalog.sum(j.count), 0) FROM kafkastream_internal.journal j
            WHERE j.stream_id = s.id AND j.kind = 'o'),
           0, l.published, l.error, l.error_at, NULL, s.name
    FROM kafkastream_internal.visible_stream s
    CROSS JOIN LATERAL kafkastream_internal.live_publisher(s.id, true) l
    WHERE s.group_id IS NOT NULL
) every_kind;

CREATE OR REPLACE FUNCTION kafkastream.metrics() RETURNS text
    LANGUAGE sql
BEGIN ATOMIC
    WITH sample (name, help, labels, value) AS (
        SELECT m.name, m.help, kafkastream_internal.label('stream', s.stream) || m.labels, m.value
        FROM kafkastream.status s
        CROSS JOIN LATERAL (
            VALUES
                ('lag_records', 'Offsets between the position and the end.', '', s.lag::numeric),
                ('lag_seconds', 'Age of the oldest unfinished record.', '',
                 extract(epoch FROM s.lag_time)),
                ('stuck', '1 while current_error says what holds the stream up.', '',
                 (s.current_error IS NOT NULL)::integer),
                ('processed_total', 'Records processed.', '', s.processed),
                ('duplicates_total', 'Records dropped as duplicates.', '', s.duplicates),
                ('filtered_total', 'Records that were filtered out.', '', s.filtered),
                ('retries_total', 'Failures that were followed by another try.', '', s.retries),
                ('skipped_total', 'Offsets that seeks passed over.', '', s.skipped),
                ('dead_letters', 'Records that are set aside.', '', s.dead_letters),
                ('workers', 'Workers in the pool.', '', s.workers),
                ('busy_workers', 'Workers that have a batch.', '', s.busy_workers),
                ('queued_records', 'Records fetched and waiting for a worker.', '', s.queued),
                ('process_seconds', 'Recent mean time for one record.', '',
                 s.avg_process_ms::numeric * 0.001),
                ('last_commit_timestamp_seconds', 'When a batch last committed.', '',
                 extract(epoch FROM s.last_commit_at))
            UNION ALL
            SELECT 'state', '1 for the state that the stream is in.',
                   ',' || kafkastream_internal.label('state', state), (state = s.state)::integer
            FROM pg_catalog.unnest(
                ARRAY['starting', 'restoring', 'running', 'retrying', 'paused', 'failed']) AS state
        ) m (name, help, labels, value)
        UNION ALL
        SELECT 'partition_lag_records', 'Offsets between the position and the end of a partition.',
               kafkastream_internal.label('stream', p.stream) || ','
                   || kafkastream_internal.label('topic', p.topic) || ','
                   || kafkastream_internal.label('partition', p.partition::text),
               p.lag
        FROM kafkastream.partitions p
        UNION ALL
        SELECT m.name, m.help,
               kafkastream_internal.label('server', p.server) || ','
                   || kafkastream_internal.label('user_mapping', coalesce(p.user_mapping, 'public'))
                   || coalesce(',' || kafkastream_internal.label('stream', p.stream), ''),
               m.value
        FROM kafkastream.publishers p
        CROSS JOIN LATERAL (
            VALUES ('outbox_records', 'Records waiting to be published.', p.backlog),
                   ('undelivered_records', 'Records that Kafka refused.', p.undelivered),
                   ('published_total', 'Records published.', p.published),
                   ('publisher_stuck', '1 while current_error says what holds it up.',
                    (p.current_error IS NOT NULL)::integer),
                   ('publisher_stopped', '1 if it waits for resume_publisher().',
                    (p.state = 'stopped')::integer)
        ) m (name, help, value)
    ), family (name, lines) AS (
        SELECT name,
               pg_catalog.format(E'# HELP kafkastream_%1$s %2$s\n# TYPE kafkastream_%1$s %3$s\n',
                   name, help, CASE WHEN name ~ '_total$' THEN 'counter' ELSE 'gauge' END)
               || pg_catalog.string_agg(
                   pg_catalog.format(E'kafkastream_%s{%s,%s} %s\n', name,
                       kafkastream_internal.label('database', pg_catalog.current_database()),
                       labels, value),
                   '' ORDER BY labels)
        FROM sample
        WHERE value IS NOT NULL
        GROUP BY name, help
    )
    SELECT coalesce(pg_catalog.string_agg(lines, '' ORDER BY name), '') FROM family;
END;

-- A NULL value or key is the dead letter's own.
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value text DEFAULT NULL,
    key text DEFAULT NULL) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value text,
    key bytea) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value json,
    key text DEFAULT NULL) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value json,
    key bytea) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value jsonb,
    key text DEFAULT NULL) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value jsonb,
    key bytea) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value bytea,
    key text DEFAULT NULL) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';
CREATE FUNCTION kafkastream.retry_dead_letter(name text, id bigint, value bytea,
    key bytea) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_retry_dead_letter';

CREATE FUNCTION kafkastream.value_json(name text, value bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS jsonb
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'ks_value_json';

-- Calls that gain parameters.  Each old function moves to the internal schema, where the objects that
-- depend on it follow it.  95_earlier_calls.sql has the same functions for a new installation.
DO $$
DECLARE
    call record;
BEGIN
    FOR call IN
        SELECT oid::pg_catalog.regprocedure AS function, proname FROM pg_catalog.pg_proc
        WHERE pronamespace = 'kafkastream'::pg_catalog.regnamespace
          AND proname IN ('create_stream', 'alter_stream', 'produce')
          AND prosrc = 'ks_' || proname
    LOOP
        EXECUTE pg_catalog.format('ALTER FUNCTION %s SET SCHEMA kafkastream_internal', call.function);
        EXECUTE pg_catalog.format('ALTER FUNCTION %s RENAME TO %I', call.function,
                                  call.proname || '_0_1');
    END LOOP;
END $$;

CREATE FUNCTION kafkastream.create_stream(
    name text,
    server text DEFAULT NULL,
    topic text DEFAULT NULL,
    processor text DEFAULT NULL,
    target text DEFAULT NULL,
    start_from text DEFAULT NULL,
    workers integer DEFAULT NULL,
    ordering text DEFAULT NULL,
    order_by text DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    on_error text DEFAULT NULL,
    max_attempts integer DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rate_limit double precision DEFAULT NULL,
    format text DEFAULT NULL,
    key_format text DEFAULT NULL,
    format_options jsonb DEFAULT NULL,
    envelope text DEFAULT NULL,
    mode text DEFAULT NULL,
    forward_to text DEFAULT NULL,
    forward_server text DEFAULT NULL,
    dedup_by text DEFAULT NULL,
    dedup_ttl interval DEFAULT NULL,
    group_id text DEFAULT NULL,
    state_tables text[] DEFAULT NULL,
    upstream text DEFAULT NULL,
    owner text DEFAULT NULL,
    paused boolean DEFAULT false,
    or_replace boolean DEFAULT false,
    filter text DEFAULT NULL,
    route_by text DEFAULT NULL,
    target_options jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'ks_create_stream';

CREATE FUNCTION kafkastream.alter_stream(
    name text,
    server text DEFAULT NULL,
    topic text DEFAULT NULL,
    processor text DEFAULT NULL,
    target text DEFAULT NULL,
    start_from text DEFAULT NULL,
    workers integer DEFAULT NULL,
    ordering text DEFAULT NULL,
    order_by text DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    on_error text DEFAULT NULL,
    max_attempts integer DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    timeout interval DEFAULT NULL,
    rate_limit double precision DEFAULT NULL,
    format text DEFAULT NULL,
    key_format text DEFAULT NULL,
    format_options jsonb DEFAULT NULL,
    envelope text DEFAULT NULL,
    mode text DEFAULT NULL,
    forward_to text DEFAULT NULL,
    forward_server text DEFAULT NULL,
    dedup_by text DEFAULT NULL,
    dedup_ttl interval DEFAULT NULL,
    group_id text DEFAULT NULL,
    state_tables text[] DEFAULT NULL,
    upstream text DEFAULT NULL,
    owner text DEFAULT NULL,
    paused boolean DEFAULT NULL,
    reset text[] DEFAULT NULL,
    filter text DEFAULT NULL,
    route_by text DEFAULT NULL,
    target_options jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'ks_alter_stream';

CREATE FUNCTION kafkastream.produce(server text, topic text, value text, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value text, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value json, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value json, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value jsonb, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value jsonb, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value bytea, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream.produce(server text, topic text, value bytea, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL, kafka_timestamp timestamptz DEFAULT NULL,
    kafka_partition integer DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';

-- Each new function gets the grants of the one that it replaces.
DO $$
DECLARE
    call record;
    item record;
BEGIN
    FOR call IN
        SELECT later.oid::pg_catalog.regprocedure AS function,
               coalesce(later.proacl, pg_catalog.acldefault('f', later.proowner)) AS present,
               coalesce(earlier.proacl, pg_catalog.acldefault('f', earlier.proowner)) AS wanted
        FROM pg_catalog.pg_proc earlier
        JOIN pg_catalog.pg_proc later
          ON earlier.proname = later.proname || '_0_1'
         AND pg_catalog.starts_with(later.proargtypes::text, earlier.proargtypes::text || ' ')
        WHERE earlier.pronamespace = 'kafkastream_internal'::pg_catalog.regnamespace
          AND later.pronamespace = 'kafkastream'::pg_catalog.regnamespace
          AND later.prosrc = earlier.prosrc
          AND (earlier.proacl IS NOT NULL OR later.proacl IS NOT NULL)
    LOOP
        FOR item IN
            SELECT 'REVOKE EXECUTE ON FUNCTION %s FROM %s' AS command, grantee
            FROM pg_catalog.aclexplode(call.present)
            UNION ALL
            SELECT 'GRANT EXECUTE ON FUNCTION %s TO %s'
                       || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, grantee
            FROM pg_catalog.aclexplode(call.wanted)
        LOOP
            EXECUTE pg_catalog.format(item.command, call.function,
                CASE item.grantee WHEN 0 THEN 'PUBLIC'
                                  ELSE item.grantee::pg_catalog.regrole::text END);
        END LOOP;

        -- PostgreSQL takes a script's grants for the extension's own, and leaves those out of dumps.
        -- These are the user's.
        DELETE FROM pg_catalog.pg_init_privs
        WHERE classoid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND objoid = call.function;
        DELETE FROM pg_catalog.pg_shdepend
        WHERE dbid = kafkastream_internal.this_database() AND deptype = 'i'
          AND classid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND objid = call.function;
    END LOOP;
END $$;
