
-- HTTP calls.  See src/http/.

CREATE FUNCTION kafkastream_internal.validate_http_options(options text[], catalog oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ks_validate_http_options';

CREATE FOREIGN DATA WRAPPER kafkastream_http VALIDATOR kafkastream_internal.validate_http_options;

CREATE TYPE kafkastream.http_request AS (
    method text,
    path text,
    headers kafkastream.kafka_header[],
    body bytea
);

CREATE TYPE kafkastream.http_response AS (
    status integer,
    headers kafkastream.kafka_header[],
    body bytea,
    "json" jsonb
);

CREATE FUNCTION kafkastream.url_encode(value text) RETURNS text
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_url_encode';

CREATE FUNCTION kafkastream.http_get(path text, query jsonb DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS kafkastream.http_request
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_http_get';

CREATE FUNCTION kafkastream.http_post(path text, body jsonb,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS kafkastream.http_request
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_http_post';
