
-- Applies a set of events to the tables.  Apart from completions, the outcome is the same in any
-- order and any grouping.
--
-- The stream gives a hierarchy to one worker at a time, so rows are read without locks.  Only
-- feed() can get in the way, and then one side fails and leaves nothing half done.
--
-- The statements here run under the planner settings of process().

-- What an order event says.  The fields are in order of precedence, so the greater of two holds;
-- the last three matter only so that a tie is not left to arrival.
CREATE TYPE kafkastream_orders_internal.terms AS (
    ordered_at timestamptz,
    exec_id text COLLATE "C",
    quantity numeric,
    currency text COLLATE "C",
    trade_date date
);

CREATE FUNCTION kafkastream_orders_internal.later(
    a kafkastream_orders_internal.terms, b kafkastream_orders_internal.terms
) RETURNS kafkastream_orders_internal.terms
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN greatest(a, b);

-- max() takes no composite before PostgreSQL 18.
CREATE AGGREGATE kafkastream_orders_internal.latest(kafkastream_orders_internal.terms) (
    SFUNC = kafkastream_orders_internal.later,
    STYPE = kafkastream_orders_internal.terms
);

-- A cancel can only move earlier, so each fill is taken back at most once.  With sorting off, the
-- ORDER BY makes the planner find those fills through fill_by_time.
CREATE FUNCTION kafkastream_orders_internal.apply_cancels(
    events kafkastream_orders_internal.event[], processed_at timestamptz
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off
AS $$
BEGIN
    -- Creates the rows that are missing, and locks the others without changing them.
    INSERT INTO kafkastream_orders_internal.order_state (root_id, order_id, first_processed_at)
    SELECT DISTINCT e.root_id, touched.order_id, processed_at
    FROM unnest(events) e, LATERAL (VALUES (e.root_id), (e.order_id)) touched (order_id)
    WHERE e.kind = 'C'
    ON CONFLICT (root_id, order_id) DO UPDATE SET cancelled_at = NULL WHERE false;

    WITH cancel AS (
        SELECT c.root_id, c.order_id, c.cancelled_at, voided.quantity, voided.value
        FROM (SELECT root_id, order_id, min(txn_time) AS cancelled_at
              FROM unnest(events) WHERE kind = 'C' GROUP BY root_id, order_id) c
        CROSS JOIN LATERAL (
            SELECT coalesce(o.cancelled_at, 'infinity') AS cancelled_at
            FROM kafkastream_orders_internal.order_state o
            WHERE o.root_id = c.root_id AND o.order_id = c.order_id
            LIMIT 1
        ) stored
        CROSS JOIN LATERAL (
            SELECT coalesce(sum(quantity), 0) AS quantity,
                   coalesce(sum(quantity * price), 0) AS value
            FROM (SELECT f.quantity, f.price FROM kafkastream_orders_internal.fill f
                  WHERE hashtextextended(f.order_id, hashtextextended(f.root_id, 0))
                        = hashtextextended(c.order_id, hashtextextended(c.root_id, 0))
                    AND f.root_id = c.root_id AND f.order_id = c.order_id
                    AND f.filled_at > c.cancelled_at AND f.filled_at <= stored.cancelled_at
                  ORDER BY f.filled_at) late
        ) voided
        WHERE c.cancelled_at < stored.cancelled_at
    ), change AS (
        SELECT root_id, order_id, min(cancelled_at) AS cancelled_at, sum(quantity) AS quantity,
               sum(value) AS value
        FROM (TABLE cancel
              UNION ALL
              SELECT root_id, root_id, NULL, quantity, value FROM cancel
              WHERE order_id <> root_id AND quantity > 0) part
        GROUP BY root_id, order_id
    )
    UPDATE kafkastream_orders_internal.order_state o
    SET cancelled_at = coalesce(c.cancelled_at, o.cancelled_at),
        filled_quantity = o.filled_quantity - c.quantity,
        filled_value = o.filled_value - c.value
    FROM change c
    -- Through the row's address, so that the join cannot be turned round to scan the table.
    WHERE o.ctid = (SELECT s.ctid FROM kafkastream_orders_internal.order_state s
                    WHERE s.root_id = c.root_id AND s.order_id = c.order_id);
END $$;

-- Call this once the fills are stored: the first of each is then the one in the table.
CREATE FUNCTION kafkastream_orders_internal.settle_repeated_fills(
    events kafkastream_orders_internal.event[]
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    conflict record;
BEGIN
    SELECT e.order_id, e.exec_id,
           concat_ws(' ', f.quantity, 'at', f.price, 'on', f.filled_at) AS stored,
           concat_ws(' ', e.quantity, 'at', e.price, 'on', e.txn_time) AS repeated
    INTO conflict
    FROM unnest(events) e
    CROSS JOIN LATERAL (
        SELECT * FROM kafkastream_orders_internal.fill f
        WHERE f.root_id = e.root_id AND f.order_id = e.order_id AND f.exec_id = e.exec_id
        LIMIT 1
    ) f
    WHERE e.kind = 'F'
      AND (f.quantity, f.price, f.filled_at) IS DISTINCT FROM (e.quantity, e.price, e.txn_time);

    IF FOUND THEN
        RAISE EXCEPTION 'bad execution report: fill "%" of order "%" conflicts with an earlier one',
            conflict.exec_id, conflict.order_id
            USING ERRCODE = 'KS002',
                  DETAIL = format('It was %s, and is now %s.', conflict.stored, conflict.repeated);
    END IF;

    -- Repeats may differ in their currency, and arrival must not decide which one stays.
    UPDATE kafkastream_orders_internal.fill f SET currency = e.currency
    FROM (SELECT root_id, order_id, exec_id, max(currency) AS currency
          FROM unnest(events) WHERE kind = 'F' GROUP BY 1, 2, 3) e
    WHERE f.ctid = (SELECT s.ctid FROM kafkastream_orders_internal.fill s
                    WHERE s.root_id = e.root_id AND s.order_id = e.order_id
                      AND s.exec_id = e.exec_id AND e.currency > coalesce(s.currency, ''));
END $$;

CREATE FUNCTION kafkastream_orders_internal.publish_completions(
    root_ids text[], first_processed_ats timestamptz[], completed_at timestamptz
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    iso_8601 CONSTANT text := 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"';
    completed CONSTANT text := to_char(completed_at AT TIME ZONE 'UTC', iso_8601);
    pod CONSTANT text := to_json(current_setting('kafkastream.node_name'));
    destination record;
BEGIN
    SELECT s.server, d.topic INTO destination
    FROM kafkastream_orders_internal.destination d, kafkastream.streams s WHERE s.name = d.stream;
    IF destination.topic IS NULL THEN
        RETURN;
    END IF;

    PERFORM kafkastream.produce(
        destination.server, destination.topic,
        format('{"VerificationRecord":{"hierarchyKey":%s,"podId":%s,'
               '"firstProcessedAt":"%s","completedAt":"%s"}}',
               to_json(root_id), pod,
               CASE first_processed_at WHEN completed_at THEN completed
                    ELSE to_char(first_processed_at AT TIME ZONE 'UTC', iso_8601) END,
               completed),
        key => root_id)
    FROM unnest(root_ids, first_processed_ats) c (root_id, first_processed_at);
END $$;

-- One statement, which writes each order's row once however many of the events concern it.
CREATE FUNCTION kafkastream_orders_internal.apply_orders_and_fills(
    events kafkastream_orders_internal.event[], processed_at timestamptz
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    outcome record;
BEGIN
    WITH reported_fill AS (
        SELECT txn_time, root_id, order_id, exec_id, currency, quantity, price
        FROM unnest(events) WHERE kind = 'F'
    ), new_fill AS (
        INSERT INTO kafkastream_orders_internal.fill
            (filled_at, root_id, order_id, exec_id, currency, quantity, price)
        TABLE reported_fill ORDER BY root_id
        ON CONFLICT DO NOTHING
        RETURNING filled_at, root_id, order_id, quantity, price
    ), own_part AS (
        SELECT root_id, order_id,
               ROW(txn_time, exec_id, quantity, currency, trade_date)
                   ::kafkastream_orders_internal.terms AS terms,
               NULL::numeric AS quantity, NULL::numeric AS value
        FROM unnest(events) WHERE kind = 'O'
        UNION ALL
        SELECT root_id, order_id, NULL, quantity, quantity * price
        FROM new_fill f
        WHERE (filled_at > (SELECT o.cancelled_at FROM kafkastream_orders_internal.order_state o
                            WHERE o.root_id = f.root_id AND o.order_id = f.order_id)) IS NOT TRUE
    ), change AS (
        SELECT root_id, order_id, kafkastream_orders_internal.latest(terms) AS terms,
               coalesce(sum(quantity), 0) AS quantity, coalesce(sum(value), 0) AS value
        FROM (TABLE own_part
              UNION ALL
              SELECT root_id, root_id, NULL, quantity, value FROM own_part
              WHERE order_id <> root_id) part
        GROUP BY root_id, order_id
        ORDER BY root_id, order_id
    ), merged AS (
        SELECT c.root_id, c.order_id, o.address, o.version, o.completed_at,
               coalesce(o.first_processed_at, processed_at) AS first_processed_at,
               greatest(o.terms, c.terms) AS terms,
               coalesce(o.filled_quantity + c.quantity, c.quantity) AS filled_quantity,
               coalesce(o.filled_value + c.value, c.value) AS filled_value
        FROM change c
        LEFT JOIN LATERAL (
            SELECT ctid AS address, xmin AS version, first_processed_at, completed_at,
                   filled_quantity, filled_value,
                   CASE WHEN ordered_at IS NOT NULL THEN
                       ROW(ordered_at, exec_id, quantity, currency, trade_date)
                           ::kafkastream_orders_internal.terms END AS terms
            FROM kafkastream_orders_internal.order_state
            WHERE root_id = c.root_id AND order_id = c.order_id
            LIMIT 1
        ) o ON true
        WHERE o.address IS NULL OR c.quantity > 0
           OR greatest(o.terms, c.terms) IS DISTINCT FROM o.terms
        OFFSET 0 -- or the terms would be compared again for each of their fields
    ), next AS (
        SELECT root_id, order_id, address, version, completed_at, first_processed_at, (terms).*,
               filled_quantity, filled_value,
               order_id = root_id AND completed_at IS NULL AND (terms).quantity > 0
                   AND filled_quantity >= (terms).quantity AS completes
        FROM merged
    ), inserted AS (
        INSERT INTO kafkastream_orders_internal.order_state
            (root_id, order_id, ordered_at, exec_id, quantity, currency, trade_date,
             filled_quantity, filled_value, first_processed_at, completed_at)
        SELECT root_id, order_id, ordered_at, exec_id, quantity, currency, trade_date,
               filled_quantity, filled_value, first_processed_at,
               CASE WHEN completes THEN processed_at END
        FROM next WHERE address IS NULL
    ), updated AS (
        UPDATE kafkastream_orders_internal.order_state o
        SET (ordered_at, exec_id, quantity, currency, trade_date, filled_quantity, filled_value)
                = (n.ordered_at, n.exec_id, n.quantity, n.currency, n.trade_date,
                   n.filled_quantity, n.filled_value),
            completed_at = CASE WHEN n.completes THEN processed_at ELSE n.completed_at END
        FROM next n
        WHERE n.address IS NOT NULL AND o.ctid = n.address AND o.xmin = n.version
        RETURNING 1
    )
    SELECT count(address) > (SELECT count(*) FROM updated) AS overtaken,
           (SELECT count(*) FROM reported_fill) > (SELECT count(*) FROM new_fill) AS has_repeats,
           array_agg(root_id) FILTER (WHERE completes) AS root_ids,
           array_agg(first_processed_at) FILTER (WHERE completes) AS first_processed_ats
    INTO outcome
    FROM next;

    IF outcome.overtaken THEN
        RAISE EXCEPTION 'another transaction changed an order while its events were being applied'
            USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
    END IF;
    IF outcome.has_repeats THEN
        PERFORM kafkastream_orders_internal.settle_repeated_fills(events);
    END IF;
    IF outcome.root_ids IS NOT NULL THEN
        PERFORM kafkastream_orders_internal.publish_completions(
            outcome.root_ids, outcome.first_processed_ats, processed_at);
    END IF;
END $$;

CREATE FUNCTION kafkastream_orders_internal.apply(
    events kafkastream_orders_internal.event[], has_cancels boolean
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    processed_at CONSTANT timestamptz := clock_timestamp();
BEGIN
    -- Cancels go first, so that a new fill is judged by its order's row alone.
    IF has_cancels THEN
        PERFORM kafkastream_orders_internal.apply_cancels(events, processed_at);
    END IF;
    PERFORM kafkastream_orders_internal.apply_orders_and_fills(events, processed_at);
END $$;
