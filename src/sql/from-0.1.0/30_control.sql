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
