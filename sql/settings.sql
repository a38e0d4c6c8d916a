-- The settings of create_stream() and alter_stream().  Every stream here is paused.
CREATE EXTENSION kafkastream;
CREATE SERVER kafka FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" '127.0.0.1:1');
CREATE SCHEMA app;
SET search_path = app, kafkastream;
\pset tuples_only on
\pset format unaligned
CREATE TABLE events (n int PRIMARY KEY);
CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE sql AS '';

-- What is required
SELECT create_stream(NULL, 'kafka', 't', 'take', paused => true);
SELECT create_stream('', 'kafka', 't', 'take', paused => true);
SELECT create_stream(repeat('n', 64), 'kafka', 't', 'take', paused => true);
SELECT create_stream('s', topic => 't', processor => 'take', paused => true);
SELECT create_stream('s', server => 'kafka', processor => 'take', paused => true);
SELECT create_stream('s', 'kafka', 't', paused => true);
SELECT create_stream('s', 'absent', 't', 'take', paused => true);
SELECT create_stream('s', 'kafka', 't', target => 'absent', paused => true);
SELECT create_stream('s', 'kafka', 't', 'take', start_from => 'yesterday', paused => true);

-- Defaults
SELECT create_stream('s', server => 'kafka', topic => 't', processor => 'take', paused => true);
SELECT create_stream('s', server => 'kafka', topic => 't', processor => 'take', paused => true);
\x on
SELECT name, server, topic, processor, target, start_from, paused, workers, ordering, order_by,
       batch_size, on_error, max_attempts, retry_delay, timeout, rate_limit, format, key_format,
       format_options, envelope, mode, search_path, owner = current_user AS is_mine
FROM streams;
\x off

-- Values out of range
SELECT alter_stream('s', workers => 0);
SELECT alter_stream('s', workers => 1025);
SELECT alter_stream('s', batch_size => 0);
SELECT alter_stream('s', max_attempts => 0);
SELECT alter_stream('s', retry_delay => '-1 s');
SELECT alter_stream('s', timeout => '0');
SELECT alter_stream('s', rate_limit => 0);
SELECT alter_stream('s', rate_limit => 'NaN');
SELECT alter_stream('s', ordering => 'offset');
SELECT alter_stream('s', on_error => 'ignore');
SELECT alter_stream('s', format => 'xml');
SELECT alter_stream('s', envelope => 'soap');
SELECT alter_stream('s', target => 'events', mode => 'merge');
SELECT alter_stream('s', owner => 'regress_absent');
SELECT alter_stream('s', topic => '');
SELECT alter_stream('s', topic => 'a,,b');
SELECT alter_stream('s', topic => 'events.*');
SELECT alter_stream('s', topic => '^events(');

-- Contradictions
SELECT alter_stream('s', mode => 'upsert');
SELECT alter_stream('s', ordering => 'partition', order_by => 'key_text');
SELECT alter_stream('s', ordering => 'none', on_error => 'hold_key');
SELECT alter_stream('s', start_from => 'latest');
SELECT alter_stream('s', reset => '{processor}');
SELECT alter_stream('s', reset => '{topic}');
SELECT alter_stream('s', reset => '{speed}');
SELECT alter_stream('s', batch_size => 5, reset => '{batch_size}');

-- NULL leaves a setting alone, and reset returns it to its default.
SELECT alter_stream('s', batch_size => 5, max_attempts => 9, rate_limit => 2.5, topic => 'a, b');
SELECT alter_stream('s', batch_size => NULL, reset => '{max_attempts,rate_limit}');
SELECT topic, batch_size, max_attempts, rate_limit FROM streams;

-- or_replace returns what it does not name to the default.
SELECT create_stream('s', 'kafka', 't', target => 'events', or_replace => true);
SELECT processor, target, batch_size, paused FROM streams;

SET client_min_messages = warning;
DROP EXTENSION kafkastream CASCADE;
DROP SCHEMA app, kafkastream CASCADE;
