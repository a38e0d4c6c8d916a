
-- Event time

-- A stream without a row has the watermark -infinity.
CREATE TABLE kafkastream_internal.watermark (
    stream_id integer PRIMARY KEY,
    watermark timestamptz NOT NULL,
    held_by text -- which partition keeps it from moving on, and why
) WITH (fillfactor = 40);
SELECT pg_catalog.pg_extension_config_dump('kafkastream_internal.watermark', '');

CREATE FUNCTION kafkastream.watermark(name text) RETURNS timestamptz
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'ks_watermark';
