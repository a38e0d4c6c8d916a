
-- Creating the stream.

-- A role sees only its own streams, and this has to know of anyone's.
CREATE FUNCTION kafkastream_orders_internal.existing_stream() RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN (SELECT min(name) FROM kafkastream.streams
            WHERE split_part(processor, '(', 1) = 'kafkastream_orders_internal.process');
END $$;

CREATE FUNCTION kafkastream_orders.create_stream(
    name text,
    server text,
    topic text,
    completions_topic text DEFAULT NULL,
    group_id text DEFAULT NULL,
    workers integer DEFAULT 4,
    paused boolean DEFAULT false
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    existing text;
BEGIN
    IF group_id IS NOT NULL THEN
        RAISE EXCEPTION 'an order stream cannot be shared between servers'
            USING ERRCODE = 'feature_not_supported', HINT = 'Leave out "group_id".';
    END IF;

    -- A trial that is rolled back.  Found only at the first completion, a name that produce() refuses
    -- would turn sound events into dead letters.
    IF completions_topic IS NOT NULL THEN
        BEGIN
            PERFORM kafkastream.produce(server, completions_topic, ''::text);
            RAISE SQLSTATE 'KSO01';
        EXCEPTION WHEN SQLSTATE 'KSO01' THEN
            NULL;
        END;
    END IF;
    IF (CASE WHEN topic LIKE '^%' THEN completions_topic ~ topic
             ELSE completions_topic = ANY (regexp_split_to_array(btrim(topic), '\s*,\s*')) END) THEN
        RAISE EXCEPTION '"completions_topic" must not be a topic that the stream reads'
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = 'Give completions a topic of their own.';
    END IF;

    -- Two callers take turns, so that the second sees the first one's stream.
    LOCK kafkastream_orders_internal.destination IN SHARE ROW EXCLUSIVE MODE;
    existing := kafkastream_orders_internal.existing_stream();
    IF existing IS NOT NULL THEN
        RAISE EXCEPTION 'this database already has an order stream, "%"', existing
            USING ERRCODE = 'duplicate_object',
                  DETAIL = 'Two streams could work on one hierarchy at the same time.',
                  HINT = 'Give it more topics with kafkastream.alter_stream(), or drop it first.';
    END IF;

    PERFORM kafkastream.create_stream(
        name, server => server, topic => topic, workers => workers, paused => paused,
        processor => 'kafkastream_orders_internal.process',
        order_by => 'kafkastream_orders_internal.hierarchy(value)',
        format_options => kafkastream_orders_internal.format_options(),
        on_error => 'dead_letter',
        batch_size => 5000); -- a larger batch finds more of a hierarchy's events together

    INSERT INTO kafkastream_orders_internal.destination (stream, topic)
    VALUES (create_stream.name, completions_topic)
    ON CONFLICT (only_row) DO UPDATE SET stream = excluded.stream, topic = excluded.topic;
END $$;
