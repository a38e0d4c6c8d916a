\echo Use "CREATE EXTENSION tally" to load this file. \quit

-- Either function serves as a processor:
--   SELECT kafkastream.create_stream('tally', server => 'kafka', topic => 'events',
--                                    processor => 'tally_batch');

CREATE TABLE tally (key bytea PRIMARY KEY, records bigint NOT NULL, bytes bigint NOT NULL);
SELECT pg_catalog.pg_extension_config_dump('tally', '');

CREATE FUNCTION tally_record(kafkastream.kafka_record) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION tally_batch(kafkastream.kafka_record[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME';
