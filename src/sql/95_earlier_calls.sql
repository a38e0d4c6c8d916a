
-- Calls with the parameters that they had in an earlier version.
--
-- A user's view or BEGIN ATOMIC function depends on the very function that it calls.  When a call
-- gains parameters, the update therefore moves the old function here instead of dropping it.  A dump
-- then names the old function, so a new installation must have it too.

CREATE FUNCTION kafkastream_internal.create_stream_0_1(
    name text, server text DEFAULT NULL, topic text DEFAULT NULL, processor text DEFAULT NULL,
    target text DEFAULT NULL, start_from text DEFAULT NULL, workers integer DEFAULT NULL,
    ordering text DEFAULT NULL, order_by text DEFAULT NULL, batch_size integer DEFAULT NULL,
    on_error text DEFAULT NULL, max_attempts integer DEFAULT NULL,
    retry_delay interval DEFAULT NULL, timeout interval DEFAULT NULL,
    rate_limit double precision DEFAULT NULL, format text DEFAULT NULL,
    key_format text DEFAULT NULL, format_options jsonb DEFAULT NULL, envelope text DEFAULT NULL,
    mode text DEFAULT NULL, forward_to text DEFAULT NULL, forward_server text DEFAULT NULL,
    dedup_by text DEFAULT NULL, dedup_ttl interval DEFAULT NULL, group_id text DEFAULT NULL,
    state_tables text[] DEFAULT NULL, upstream text DEFAULT NULL, owner text DEFAULT NULL,
    paused boolean DEFAULT false, or_replace boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'ks_create_stream';

CREATE FUNCTION kafkastream_internal.alter_stream_0_1(
    name text, server text DEFAULT NULL, topic text DEFAULT NULL, processor text DEFAULT NULL,
    target text DEFAULT NULL, start_from text DEFAULT NULL, workers integer DEFAULT NULL,
    ordering text DEFAULT NULL, order_by text DEFAULT NULL, batch_size integer DEFAULT NULL,
    on_error text DEFAULT NULL, max_attempts integer DEFAULT NULL,
    retry_delay interval DEFAULT NULL, timeout interval DEFAULT NULL,
    rate_limit double precision DEFAULT NULL, format text DEFAULT NULL,
    key_format text DEFAULT NULL, format_options jsonb DEFAULT NULL, envelope text DEFAULT NULL,
    mode text DEFAULT NULL, forward_to text DEFAULT NULL, forward_server text DEFAULT NULL,
    dedup_by text DEFAULT NULL, dedup_ttl interval DEFAULT NULL, group_id text DEFAULT NULL,
    state_tables text[] DEFAULT NULL, upstream text DEFAULT NULL, owner text DEFAULT NULL,
    paused boolean DEFAULT NULL, reset text[] DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'ks_alter_stream';

CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value text,
    key text DEFAULT NULL, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value text,
    key bytea, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value json,
    key text DEFAULT NULL, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value json,
    key bytea, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value jsonb,
    key text DEFAULT NULL, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value jsonb,
    key bytea, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value bytea,
    key text DEFAULT NULL, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';
CREATE FUNCTION kafkastream_internal.produce_0_1(server text, topic text, value bytea,
    key bytea, headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_produce';

CREATE FUNCTION kafkastream_internal.feed_0_1(name text, record kafkastream.kafka_record) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed_record';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value text, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value text, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value json, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value json, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value jsonb, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value jsonb, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value bytea, key text DEFAULT NULL,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
CREATE FUNCTION kafkastream_internal.feed_0_1(name text, value bytea, key bytea,
    headers kafkastream.kafka_header[] DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_feed';
