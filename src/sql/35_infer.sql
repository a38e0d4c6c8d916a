
-- Prints a table and a stream for a topic.  It reads with the caller's rights, as peek() does.

CREATE FUNCTION kafkastream.infer_table(
    server text,
    topic text,
    name text DEFAULT NULL,
    format text DEFAULT NULL,
    envelope text DEFAULT NULL,
    max_records integer DEFAULT 1000
) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'ks_infer_table';
