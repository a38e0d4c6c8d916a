
-- Fields that fill no column.  src/table/unmapped.c appends a row for each batch that has any, and
-- merges a stream's rows now and then.  A dump leaves them out.
CREATE TABLE kafkastream_internal.unmapped (
    stream_id integer,
    id bigserial,
    seen_at timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    fields json NOT NULL, -- an array of objects, with the columns of the next view
    PRIMARY KEY (stream_id, id)
);

-- For each stream, the 1,000 fields that the most records have had.
CREATE VIEW kafkastream_internal.unmapped_total AS
SELECT s.id AS stream_id, t.*
FROM kafkastream_internal.stream s
CROSS JOIN LATERAL (
    SELECT f.target, f.path,
           (pg_catalog.array_agg(f.type ORDER BY u.id DESC) FILTER (WHERE f.type IS NOT NULL))[1]
               AS type,
           pg_catalog.sum(f.records)::bigint AS records,
           pg_catalog.min(coalesce(f.first_seen, u.seen_at)) AS first_seen,
           pg_catalog.max(coalesce(f.last_seen, u.seen_at)) AS last_seen
    FROM kafkastream_internal.unmapped u
    CROSS JOIN LATERAL pg_catalog.json_to_recordset(u.fields)
        f (target text, path text[], type text, records bigint, first_seen timestamptz,
           last_seen timestamptz)
    WHERE u.stream_id = s.id
    GROUP BY f.target, f.path
    ORDER BY records DESC, last_seen DESC
    LIMIT 1000
) t;

-- A field's name comes from a record, so only those who may read the records see it.
CREATE VIEW kafkastream.unmapped_fields WITH (security_barrier) AS
SELECT s.name AS stream, t.target,
       CASE WHEN kafkastream_internal.operates(s.owner) THEN t.path END AS path,
       t.type, t.records, t.first_seen, t.last_seen
FROM kafkastream_internal.visible_stream s
JOIN kafkastream_internal.unmapped_total t ON t.stream_id = s.id;

GRANT SELECT ON kafkastream.unmapped_fields TO PUBLIC;
