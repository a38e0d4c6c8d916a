
-- Clusters

CREATE FUNCTION kafkastream_internal.validate_options(options text[], catalog oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ks_validate_options';

CREATE FOREIGN DATA WRAPPER kafkastream VALIDATOR kafkastream_internal.validate_options;

CREATE FUNCTION kafkastream.librdkafka_version() RETURNS text
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_librdkafka_version';

CREATE FUNCTION kafkastream.topics(server text)
    RETURNS TABLE (topic text, partition integer, first_offset bigint, end_offset bigint)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ks_topics';

CREATE FUNCTION kafkastream.peek(
    server text,
    topic text,
    start_from text DEFAULT 'earliest',
    max_records integer DEFAULT 10,
    partition integer DEFAULT NULL,
    from_offset bigint DEFAULT NULL,
    OUT topic text,
    OUT partition integer,
    OUT "offset" bigint,
    OUT "timestamp" timestamptz,
    OUT key bytea,
    OUT value bytea,
    OUT headers kafkastream.kafka_header[],
    OUT key_text text,
    OUT value_text text
) RETURNS SETOF record LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'ks_peek';
