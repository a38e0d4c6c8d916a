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
                ('late_total', 'Records that came after their cutoff.', '', s.late),
                ('early_total', 'Records with a time in the future.', '', s.early),
                ('watermark_timestamp_seconds', 'The event time that is complete.', '',
                 extract(epoch FROM s.watermark)),
                ('timers', 'Timers that have yet to fire.', '', s.timers),
                ('retries_total', 'Failures that were followed by another try.', '', s.retries),
                ('skipped_total', 'Offsets that seeks passed over.', '', s.skipped),
                ('dead_letters', 'Records that are set aside.', '', s.dead_letters),
                ('workers', 'Workers in the pool.', '', s.workers),
                ('busy_workers', 'Workers that have a batch.', '', s.busy_workers),
                ('calls_in_flight', 'HTTP calls that are open.', '', s.in_flight),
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
