-- What a role needs in order to define a stream, and what it can do to another's.
CREATE EXTENSION kafkastream;
CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SCHEMA app;
SET search_path = app, kafkastream;
\pset tuples_only on
\pset format unaligned
CREATE ROLE regress_alice LOGIN;
CREATE ROLE regress_bob LOGIN;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA app TO regress_alice, regress_bob;
CREATE TABLE events (n int);
CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS '';
REVOKE EXECUTE ON FUNCTION take FROM PUBLIC;

-- PUBLIC has neither schema nor the wrapper, and none of the tables.
SELECT has_schema_privilege('public', 'kafkastream', 'USAGE, CREATE'),
       has_schema_privilege('public', 'kafkastream_internal', 'USAGE, CREATE'),
       has_foreign_data_wrapper_privilege('public', 'kafkastream', 'USAGE');
SELECT count(*) > 0, count(relacl)
FROM pg_class WHERE relnamespace = 'kafkastream_internal'::regnamespace;

-- Each missing grant is named in turn.
SET ROLE regress_alice;
\set VERBOSITY terse
SELECT count(*) FROM kafkastream.status;
\set VERBOSITY default
RESET ROLE;
GRANT USAGE ON SCHEMA kafkastream TO regress_alice, regress_bob;
SET ROLE regress_alice;
SELECT create_stream('s', 'kafka', 't', 'take', 'events', paused => true);
SELECT * FROM topics('kafka');
SELECT * FROM peek('kafka', 't');
RESET ROLE;
GRANT USAGE ON FOREIGN SERVER kafka TO regress_alice, regress_bob;
SET ROLE regress_alice;
SELECT create_stream('s', 'kafka', 't', 'take', 'events', paused => true);
RESET ROLE;
GRANT EXECUTE ON FUNCTION take TO regress_alice;
SET ROLE regress_alice;
SELECT create_stream('s', 'kafka', 't', 'take', 'events', paused => true);
RESET ROLE;
GRANT INSERT ON events TO regress_alice;
SET ROLE regress_alice;
SELECT create_stream('s', 'kafka', 't', 'take', 'events', paused => true);
SELECT name, owner FROM streams;

-- A stream cannot be given to a role that the caller cannot become.
SELECT alter_stream('s', owner => 'regress_bob');
SELECT create_stream('gift', 'kafka', 't', 'take', owner => 'regress_bob', paused => true);

-- Another role can neither see nor operate it.
SET ROLE regress_bob;
SELECT count(*) FROM streams;
SELECT create_stream('s', 'kafka', 't', 'take', or_replace => true);
SELECT alter_stream('s', batch_size => 1);
SELECT pause_stream('s');
SELECT resume_stream('s');
SELECT seek_stream('s', 'earliest');
SELECT seek_stream('s', 't', 0, 0);
SELECT skip_record('s');
SELECT retry_dead_letters('s');
SELECT discard_dead_letters('s');
SELECT feed('s', '{}');
CALL catch_up('s');
SELECT drop_stream('s', if_exists => true);

-- pg_monitor sees it, and that is all.
SET ROLE regress_monitor;
SELECT stream, state FROM status;
SELECT pause_stream('s');
SELECT * FROM peek('kafka', 't');

-- The owner's rights are the ones that count, whoever defines the stream.
RESET ROLE;
SELECT create_stream('bobs', 'kafka', 't', 'take', owner => 'regress_bob', paused => true);

-- A migration that a superuser runs does not take the stream over.
SELECT create_stream('s', 'kafka', 't', 'take', or_replace => true);
SELECT name, owner FROM streams;

SET client_min_messages = warning;
DROP EXTENSION kafkastream CASCADE;
DROP SCHEMA app, kafkastream CASCADE;
DROP ROLE regress_alice, regress_bob, regress_monitor;
