\echo Use "CREATE EXTENSION kafkastream" to load this file. \quit

-- The script starts with its own schema on the path, where others may have created objects.
SET LOCAL search_path = pg_catalog, pg_temp;

-- USAGE on schema kafkastream is the one grant that a role needs here, and nobody has it at first.
-- Behind it, functions and views check who is asking.  Nobody is given kafkastream_internal.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper
            FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'kafkastream') THEN
        RAISE EXCEPTION 'schema "kafkastream" exists and is not owned by a superuser'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Drop or rename that schema.';
    END IF;
END $$;

GRANT USAGE ON SCHEMA kafkastream TO pg_monitor;
CREATE SCHEMA kafkastream_internal;

CREATE FUNCTION kafkastream_internal.warn_unless_preloaded() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'ks_warn_unless_preloaded';
SELECT kafkastream_internal.warn_unless_preloaded();
DROP FUNCTION kafkastream_internal.warn_unless_preloaded();

CREATE TYPE kafkastream.kafka_header AS (name text, value bytea);

CREATE TYPE kafkastream.kafka_record AS (
    topic text,
    partition integer,
    "offset" bigint,
    "timestamp" timestamptz,
    key bytea,
    value bytea,
    headers kafkastream.kafka_header[]
);

CREATE FUNCTION kafkastream.header(name text, value text) RETURNS kafkastream.kafka_header
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN ROW(name, pg_catalog.convert_to(value, 'UTF8'))::kafkastream.kafka_header;

CREATE FUNCTION kafkastream.header_value(headers kafkastream.kafka_header[], name text)
    RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_header_value';

-- NULL where the bytes are not text.
CREATE FUNCTION kafkastream_internal.as_text(bytes bytea) RETURNS text
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_as_text';

-- Whether the current role operates what this role owns.
CREATE FUNCTION kafkastream_internal.operates(owner oid) RETURNS boolean
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'ks_operates';

CREATE FUNCTION kafkastream_internal.may_see(owner oid) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN kafkastream_internal.operates(owner) OR pg_catalog.pg_has_role('pg_monitor', 'USAGE');

CREATE FUNCTION kafkastream_internal.this_database() RETURNS oid
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database());
