
-- Windows over the events' own time.  They run with the caller's rights, and so use nothing but
-- the views: a reader needs no grant on the internal schema.
--
-- A time range chooses windows by their start and never cuts one short.  The zone is pinned so that
-- a day is always 24 hours.  A plan is made for each call, to fit its range.

CREATE FUNCTION kafkastream_orders.order_volume(
    width interval DEFAULT '5 min',
    from_time timestamptz DEFAULT NULL,
    to_time timestamptz DEFAULT NULL
) RETURNS TABLE (window_start timestamptz, window_end timestamptz, currency text,
                 total_quantity numeric, order_count bigint)
    LANGUAGE plpgsql STABLE
    SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
    SET plan_cache_mode = force_custom_plan
AS $$
BEGIN
    IF (width > '0' AND date_trunc('month', width) = '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = '"width" must be a positive interval, without months or years';
    END IF;
    RETURN QUERY
    SELECT w.start, w.start + width, o.currency, sum(o.quantity), count(*)
    FROM kafkastream_orders.orders o,
         LATERAL (SELECT date_bin(width, o.ordered_at, 'epoch')) w (start)
    WHERE o.ordered_at IS NOT NULL
      AND (from_time IS NULL OR o.ordered_at >= from_time AND w.start >= from_time)
      AND (to_time IS NULL OR o.ordered_at < to_time + width AND w.start < to_time)
    GROUP BY w.start, o.currency
    ORDER BY w.start, o.currency;
END $$;

CREATE FUNCTION kafkastream_orders.fill_rate(
    width interval DEFAULT '2 min',
    step interval DEFAULT '1 min',
    from_time timestamptz DEFAULT NULL,
    to_time timestamptz DEFAULT NULL
) RETURNS TABLE (window_start timestamptz, window_end timestamptz, currency text,
                 total_quantity numeric, fill_count bigint)
    LANGUAGE plpgsql STABLE
    SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
    SET plan_cache_mode = force_custom_plan
AS $$
BEGIN
    IF (width > '0' AND date_trunc('month', width) = '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = '"width" must be a positive interval, without months or years';
    END IF;
    IF (step > '0' AND date_trunc('month', step) = '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = '"step" must be a positive interval, without months or years';
    END IF;
    RETURN QUERY
    -- Fills with the same first and last window are added up before they are spread over them.
    WITH slice AS (
        SELECT date_bin(step, f.filled_at - width, 'epoch') + step AS first_start,
               date_bin(step, f.filled_at, 'epoch') AS last_start,
               f.currency, sum(f.quantity) AS quantity, count(*) AS fills
        FROM kafkastream_orders.fills f
        WHERE f.counted
          AND (from_time IS NULL OR f.filled_at >= from_time)
          AND (to_time IS NULL OR f.filled_at < to_time + width)
        GROUP BY 1, 2, 3
    )
    SELECT w.start, w.start + width, s.currency, sum(s.quantity), sum(s.fills)::bigint
    FROM slice s, generate_series(s.first_start, s.last_start, step) w (start)
    WHERE (from_time IS NULL OR w.start >= from_time) AND (to_time IS NULL OR w.start < to_time)
    GROUP BY w.start, s.currency
    ORDER BY w.start, s.currency;
END $$;

CREATE FUNCTION kafkastream_orders.fill_sessions(
    gap interval DEFAULT '5 min',
    from_time timestamptz DEFAULT NULL,
    to_time timestamptz DEFAULT NULL
) RETURNS TABLE (window_start timestamptz, window_end timestamptz, root_id text, order_id text,
                 total_quantity numeric, fill_count bigint)
    LANGUAGE plpgsql STABLE
    SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
    SET plan_cache_mode = force_custom_plan
AS $$
BEGIN
    IF (gap > '0' AND date_trunc('month', gap) = '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = '"gap" must be a positive interval, without months or years';
    END IF;
    RETURN QUERY
    -- Looking back by one gap tells a session that starts in the range from one that runs into it.
    WITH marked AS (
        SELECT f.root_id, f.order_id, f.filled_at, f.quantity,
               f.filled_at >= gap + lag(f.filled_at)
                   OVER (PARTITION BY f.root_id, f.order_id ORDER BY f.filled_at) AS after_gap
        FROM kafkastream_orders.fills f
        WHERE f.counted AND (from_time IS NULL OR f.filled_at >= from_time - gap)
    ), numbered AS (
        SELECT m.*, count(*) FILTER (WHERE m.after_gap)
                        OVER (PARTITION BY m.root_id, m.order_id ORDER BY m.filled_at) AS session
        FROM marked m
    )
    SELECT min(n.filled_at), max(n.filled_at) + gap, n.root_id, n.order_id,
           sum(n.quantity), count(*)
    FROM numbered n
    GROUP BY n.root_id, n.order_id, n.session
    HAVING (from_time IS NULL OR min(n.filled_at) >= from_time)
       AND (to_time IS NULL OR min(n.filled_at) < to_time)
    ORDER BY 1, 3, 4;
END $$;
