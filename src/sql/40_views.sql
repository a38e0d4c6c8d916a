
-- Views

-- What the stream's processes say of it, or NULLs if they have said nothing.  With `refresh`, a
-- stream that is not running is asked to look up its end offsets again.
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
    OUT stall text, -- what a stream that has work and makes no progress waits for
    OUT in_flight integer
) LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ks_live_status';

CREATE FUNCTION kafkastream_internal.live_workers()
    RETURNS TABLE (stream_id integer, pid integer, state text, batch_records integer,
                   busy_since timestamptz, topic text, partition integer, "offset" bigint)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'ks_live_workers';

CREATE FUNCTION kafkastream_internal.node_name() RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'ks_node_name';

-- An upgrade can add a view's column only at the end, so the stream's columns are listed.
CREATE VIEW kafkastream_internal.visible_stream WITH (security_barrier) AS
SELECT s.id, s.name, s.owner, s.search_path, s.created_at, s.server, s.topic, s.start_from,
       s.processor, s.target, s.mode, s.workers, s.ordering, s.order_by, s.batch_size, s.rate_limit,
       s.on_error, s.max_attempts, s.retry_delay, s.timeout, s.format, s.key_format,
       s.format_options, s.envelope, s.forward_to, s.forward_server, s.dedup_by, s.dedup_ttl,
       s.group_id, s.state_tables, s.upstream,
       coalesce(i.state, 'paused') AS intent,
       i.stream_id IS NOT NULL AS is_native, -- not fresh from a dump or a template
       i.since, i.error, i.error_sqlstate, i.error_topic, i.error_partition, i.error_offset,
       s.filter, s.route_by, s.target_options,
       coalesce(s.event_time, CASE WHEN s.on_watermark IS NOT NULL OR s.on_timer IS NOT NULL
                                        OR s.query IS NOT NULL
                                   THEN 'kafka_timestamp' END) AS event_time,
       s.max_delay, s.idle_after,
       coalesce(s.on_late, CASE WHEN s.query IS NULL THEN 'process' ELSE 'dead_letter' END)
           AS on_late,
       s.on_watermark, s.on_timer,
       s.row_type, s.query, s.size, s.step, s.gap, s.session_by, s.pre_aggregate,
       s.request, s.request_server, s.in_flight, s.request_timeout, s.forward_format
FROM kafkastream_internal.stream s
LEFT JOIN kafkastream_internal.intent i
       ON i.stream_id = s.id AND i.database = kafkastream_internal.this_database()
WHERE kafkastream_internal.may_see(s.owner);

CREATE VIEW kafkastream.streams WITH (security_barrier) AS
SELECT name, owner::text, server, topic, processor, target, start_from,
       intent = 'paused' AS paused,
       workers, ordering, order_by, batch_size, on_error, max_attempts, retry_delay, timeout,
       rate_limit, format,
       coalesce(key_format, CASE WHEN envelope IN ('none', 'connect') THEN 'text' ELSE format END)
           AS key_format,
       format_options, envelope,
       coalesce(mode, CASE WHEN envelope IN ('none', 'connect') OR query IS NOT NULL THEN 'insert'
                           ELSE 'upsert' END) AS mode,
       forward_to,
       CASE WHEN forward_to IS NOT NULL THEN coalesce(forward_server, server) END AS forward_server,
       dedup_by, dedup_ttl, group_id, state_tables, upstream, search_path,
       coalesce(group_id, pg_catalog.concat(
           (SELECT o.option_value
            FROM pg_catalog.pg_foreign_server f, pg_catalog.pg_options_to_table(f.srvoptions) o
            WHERE f.srvname = server COLLATE "C" AND o.option_name = 'group.id.prefix'),
           'kafkastream.', pg_catalog.current_database(), '.', name))
           AS consumer_group,
       created_at, filter, route_by, target_options,
       event_time, max_delay, idle_after, on_late, on_watermark, on_timer,
       row_type, query, size, step, gap, session_by, pre_aggregate,
       request, request_server, in_flight, request_timeout, forward_format
FROM kafkastream_internal.visible_stream;

CREATE VIEW kafkastream.partitions WITH (security_barrier) AS
SELECT s.name AS stream, p.topic, p.partition, p.next_offset, p.end_offset,
       CASE WHEN p.end_offset IS NOT NULL THEN greatest(p.end_offset - p.next_offset, 0) END AS lag,
       kafkastream_internal.node_name() AS node,
       p.current,
       (SELECT w.watermark FROM kafkastream_internal.watermark w
        WHERE w.stream_id = s.id AND w.partition IN (p.partition, -1)
          AND s.event_time IS NOT NULL AND pg_catalog.isfinite(w.watermark)) AS watermark
FROM kafkastream_internal.visible_stream s
CROSS JOIN LATERAL kafkastream_internal.live_status(s.id, s.is_native)
CROSS JOIN LATERAL (
    SELECT r.topic, r.partition, r.next_offset, r.end_offset,
           s.group_id IS NULL
           OR (EXISTS (SELECT FROM kafkastream_internal.assignment a
                       WHERE a.stream_id = s.id AND a.partition = r.partition
                         AND a.state IN ('running', 'leaving'))
               AND kafkastream_internal.assignment_is_valid(s.id)) AS current
    FROM kafkastream_internal.position r WHERE r.stream_id = s.id AND r.subscribed
    UNION ALL
    -- In a group, a partition that this server does not read can still have rows here.
    SELECT s.topic, a.partition, a.next_offset, NULL, false
    FROM kafkastream_internal.assignment a
    WHERE a.stream_id = s.id AND a.next_offset >= 0
      AND NOT EXISTS (SELECT FROM kafkastream_internal.position r
                      WHERE r.stream_id = s.id AND r.partition = a.partition AND r.subscribed)
) p;

-- Counts a stream's timers in bounded time, since monitoring reads the status every few seconds
-- and a stream can have millions.  Up to 10,000 are counted in the index timer_due.  If there are
-- more, the number is scaled up from about 2,000 of the table's pages.
--
-- In the view itself, the planner would cost the sample by the size of the table, and compile the
-- whole view with JIT.  Turning sorts off keeps it to the index when its statistics are stale.
CREATE FUNCTION kafkastream_internal.count_timers(stream integer) RETURNS bigint
    LANGUAGE sql STABLE STRICT SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off
BEGIN ATOMIC
    SELECT CASE WHEN counted <= 10000 THEN counted ELSE greatest(counted, (
               SELECT (pg_catalog.count(*) / share)::bigint
               FROM kafkastream_internal.timer TABLESAMPLE SYSTEM (100 * share) REPEATABLE (0)
               WHERE stream_id = stream)) END
    FROM (SELECT pg_catalog.count(*) AS counted
          FROM (SELECT FROM kafkastream_internal.timer WHERE stream_id = stream
                ORDER BY partition, wall, check_at LIMIT 10001) first) c,
         (SELECT 2000.0 / greatest(2000, pg_catalog.pg_relation_size('kafkastream_internal.timer')
                                         / pg_catalog.current_setting('block_size')::integer)
                     AS share) s;
END;

CREATE VIEW kafkastream.status WITH (security_barrier) AS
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
       e.error_sqlstate,
       -- A timer or a watermark call has a negative partition; see src/common/failure.h.
       CASE WHEN e.error_partition >= 0 THEN e.error_topic END AS error_topic,
       CASE WHEN e.error_partition >= 0 THEN e.error_partition END AS error_partition,
       CASE WHEN e.error_partition >= 0 THEN e.error_offset END AS error_offset,
       a.restoring AS restoring_partitions,
       CASE WHEN a.restoring > 0 THEN l.restore_progress END AS restore_progress,
       CASE WHEN s.intent = 'failed' THEN m.last_error
            WHEN s.intent = 'paused' THEN NULL
            WHEN l.error_is_current THEN m.last_error
            ELSE l.stall END AS current_error,
       CASE WHEN b.lag IS NOT NULL
            THEN greatest(pg_catalog.clock_timestamp() - b.unfinished_since, '0') END AS lag_time,
       coalesce(g.filtered, 0) + coalesce(u.filtered, 0) AS filtered,
       -- Many drivers cannot read an infinite timestamp, and would fail on the whole view.
       CASE WHEN s.event_time IS NOT NULL AND pg_catalog.isfinite(w.watermark)
            THEN w.watermark END AS watermark,
       CASE WHEN s.event_time IS NULL THEN NULL
            WHEN s.intent = 'paused' THEN 'the stream is paused'
            WHEN s.intent = 'running' THEN coalesce(w.held_by,
                CASE WHEN s.group_id IS NOT NULL AND w.watermark IS NULL
                     THEN 'no partition is read on this server' ELSE 'the stream is starting' END)
            WHEN s.error_topic IS NULL OR s.error_partition < 0 THEN 'the stream has failed'
            ELSE pg_catalog.format('partition %s of topic "%s": the stream has failed at offset %s',
                                   s.error_partition, s.error_topic, s.error_offset)
            END AS watermark_held_by,
       coalesce(g.late, 0) + coalesce(u.late, 0) AS late,
       coalesce(g.early, 0) + coalesce(u.early, 0) AS early,
       kafkastream_internal.count_timers(s.id) AS timers,
       CASE s.intent WHEN 'running' THEN coalesce(l.in_flight, 0) ELSE 0 END AS in_flight
FROM kafkastream_internal.visible_stream s
CROSS JOIN LATERAL kafkastream_internal.live_status(s.id, s.is_native) l
LEFT JOIN kafkastream_internal.progress g ON g.stream_id = s.id
LEFT JOIN LATERAL (
    SELECT t.watermark,
           CASE WHEN t.partition < 0 OR EXISTS (
                    SELECT FROM kafkastream_internal.position p
                    WHERE p.stream_id = s.id AND p.partition = t.partition AND p.subscribed)
                THEN t.held_by
                ELSE pg_catalog.format('partition %s of topic "%s": it is not read on this server',
                                       t.partition, s.topic) END AS held_by
    FROM kafkastream_internal.watermark t WHERE t.stream_id = s.id
    ORDER BY t.is_empty, t.watermark, t.partition LIMIT 1
) w ON true
CROSS JOIN LATERAL (
    SELECT pg_catalog.sum(r.processed) AS processed, pg_catalog.sum(r.duplicates) AS duplicates,
           pg_catalog.sum(r.filtered) AS filtered, pg_catalog.max(r.committed_at) AS last_commit_at,
           pg_catalog.sum(r.late) AS late, pg_catalog.sum(r.early) AS early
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
    -- An error about a record can quote it, and one about a row that a group restores can quote that.
    SELECT CASE WHEN (e.error_offset IS NULL AND coalesce(e.error_sqlstate, '') !~ '^(22|23|P0)')
                     OR e.error_sqlstate = 'KS003'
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

CREATE VIEW kafkastream.workers WITH (security_barrier) AS
SELECT s.name AS stream, w.pid, w.state, w.batch_records, w.busy_since, w.topic, w.partition,
       w."offset"
FROM kafkastream_internal.live_workers() w
JOIN kafkastream_internal.visible_stream s ON s.id = w.stream_id;

CREATE VIEW kafkastream.dead_letters WITH (security_barrier) AS
SELECT d.id, s.name AS stream, d.topic, d.partition,
       CASE WHEN d.timer IS NULL THEN d."offset" END AS "offset", d."timestamp",
       CASE WHEN s.mine THEN d.key END AS key,
       CASE WHEN s.mine THEN d.value END AS value,
       CASE WHEN s.mine THEN d.headers END AS headers,
       CASE WHEN s.mine THEN kafkastream_internal.as_text(d.key) END AS key_text,
       CASE WHEN s.mine THEN kafkastream_internal.as_text(d.value) END AS value_text,
       d.held,
       CASE WHEN s.mine THEN d.error END AS error,
       d.error_sqlstate, d.attempts, d.failed_at,
       CASE WHEN s.mine THEN d.timer END AS timer
FROM (SELECT id, name, kafkastream_internal.operates(owner) AS mine
      FROM kafkastream_internal.visible_stream) s
JOIN kafkastream_internal.dead_letter d ON d.stream_id = s.id;

GRANT SELECT ON kafkastream.streams, kafkastream.status, kafkastream.partitions,
    kafkastream.workers, kafkastream.dead_letters TO PUBLIC;
