-- Run this in the remote PostgreSQL server. It needs no extension.

CREATE TABLE seen (
    id text PRIMARY KEY,
    origin text NOT NULL, -- the record that brought the id: topic/partition/offset
    first_seen timestamptz NOT NULL DEFAULT now()
);

-- Puts each id if it is absent, and returns the origins that hold these ids.
--
-- This commits before the stream's transaction does, and stays if that one rolls back. A plain
-- "was it absent?" would then call the retried record a duplicate of itself, and lose it.
CREATE FUNCTION claim(ids text[], origins text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO seen (id, origin)
    SELECT id, origin FROM unnest(ids, origins) WITH ORDINALITY AS claims (id, origin, place)
    ORDER BY id, place -- in one order everywhere, so that two batches cannot deadlock
    ON CONFLICT DO NOTHING;

    RETURN QUERY SELECT (SELECT s.origin FROM seen s WHERE s.id = wanted) FROM unnest(ids) wanted;
END $$;
