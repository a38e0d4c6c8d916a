-- Two processors that keep an event only if a remote store has not seen its id. They need store.sql
-- in the remote server, and here:
--
--   CREATE EXTENSION dblink;
--   CREATE SERVER store FOREIGN DATA WRAPPER dblink_fdw OPTIONS (host '...', dbname '...');
--   CREATE USER MAPPING FOR CURRENT_USER SERVER store OPTIONS (user '...', password '...');

CREATE TABLE events (event_id text NOT NULL, n bigint);

CREATE FUNCTION origin(r kafkastream.kafka_record) RETURNS text LANGUAGE sql STABLE
    RETURN format('%s/%s/%s', r.topic, r.partition, r."offset");

-- One round trip, on a connection that the worker keeps.
CREATE FUNCTION claim_remotely(ids text[], origins text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT coalesce('store' = ANY (dblink_get_connections()), false) THEN
        PERFORM dblink_connect('store', 'store');
    END IF;
    RETURN QUERY
    SELECT * FROM dblink('store', format('SELECT claim(%L, %L)', ids, origins)) AS t (origin text);
EXCEPTION WHEN connection_exception OR operator_intervention THEN
    IF 'store' = ANY (dblink_get_connections()) THEN
        PERFORM dblink_disconnect('store');
    END IF;
    RAISE 'the remote store is down: %', SQLERRM USING ERRCODE = 'KS001';
END $$;

-- A call a record: the stream needs a worker for each call in flight.
CREATE FUNCTION keep_if_new(r kafkastream.kafka_record, e events) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF origin(r) IN (SELECT claim_remotely(ARRAY[e.event_id], ARRAY[origin(r)])) THEN
        INSERT INTO events VALUES (e.*);
    END IF;
END $$;

-- A call a batch: a few workers are enough.
CREATE FUNCTION keep_the_new(records kafkastream.kafka_record[], batch events[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := ARRAY(SELECT e.event_id FROM unnest(batch) e);
    origins text[] := ARRAY(SELECT origin(r) FROM unnest(records) r);
BEGIN
    INSERT INTO events
    SELECT event_id, n FROM ROWS FROM (unnest(batch), unnest(origins)) AS b (event_id, n, origin)
    WHERE origin IN (SELECT claim_remotely(ids, origins));
END $$;
