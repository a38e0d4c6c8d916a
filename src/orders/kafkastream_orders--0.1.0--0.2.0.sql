\echo Use "ALTER EXTENSION kafkastream_orders UPDATE" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;
