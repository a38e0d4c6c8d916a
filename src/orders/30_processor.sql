
-- The batch processor.
--
-- A root can be FILLED for a moment only: a late cancel voids a fill, or a later order event raises
-- the quantity.  That moment is a completion, and must not depend on where a batch happens to end.
-- So a hierarchy in which it might occur is applied in rounds, with a new one starting at each
-- event that can undo FILLED.  Within a round the root only gets closer to FILLED, so a look at its
-- end misses nothing.  All other hierarchies, which is nearly all, take one round together.
--
-- A worker plans each statement once, perhaps while the tables are empty, and keeps the plan as
-- they grow.  The settings leave the planner only index lookups from the batch's side.  They also
-- inflate its costs, which would set off the JIT compiler.
CREATE FUNCTION kafkastream_orders_internal.process(reports kafkastream_orders_internal.report[])
    RETURNS void
    LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp
    SET plan_cache_mode = force_generic_plan
    SET enable_seqscan = off
    SET enable_bitmapscan = off
    SET enable_hashjoin = off
    SET enable_mergejoin = off
    SET enable_memoize = off
    SET jit = off
AS $$
DECLARE
    events CONSTANT kafkastream_orders_internal.event[] :=
        kafkastream_orders_internal.read_events(reports);
    has_cancels boolean;
    fleeting text[]; -- the roots that might be FILLED in mid-batch only
    round record;
BEGIN
    SELECT bool_or(h.has_cancels),
           array_agg(h.root_id) FILTER (WHERE h.may_undo AND (
               SELECT max(o.completed_at) IS NULL
                      -- A root's very first order event undoes nothing.
                      AND (h.has_cancels OR h.root_orders + count(o.quantity) > 1)
                      AND coalesce(max(o.filled_quantity), 0) + h.filled_quantity
                          >= least(nullif(max(o.quantity), 0), h.least_quantity)
               FROM kafkastream_orders_internal.order_state o
               WHERE o.root_id = h.root_id AND o.order_id = h.root_id))
    INTO has_cancels, fleeting
    FROM (
        SELECT root_id,
               bool_or(kind = 'C') AS has_cancels,
               count(*) FILTER (WHERE orders_root) AS root_orders,
               min(quantity) FILTER (WHERE orders_root AND quantity > 0) AS least_quantity,
               coalesce(sum(quantity) FILTER (WHERE kind = 'F'), 0) AS filled_quantity,
               min(ordinality) FILTER (WHERE kind = 'F' OR orders_root)
                   < max(ordinality) FILTER (WHERE kind = 'C' OR orders_root) AS may_undo
        FROM (SELECT *, kind = 'O' AND order_id = root_id AS orders_root
              FROM unnest(events) WITH ORDINALITY) e
        GROUP BY root_id
    ) h;

    IF fleeting IS NULL THEN
        PERFORM kafkastream_orders_internal.apply(events, has_cancels);
        RETURN;
    END IF;

    FOR round IN
        SELECT array_agg(event ORDER BY ordinality) AS events, bool_or(kind = 'C') AS has_cancels
        FROM (
            SELECT ROW(kind, trade_date, txn_time, root_id, order_id, exec_id, currency, quantity,
                       price)::kafkastream_orders_internal.event AS event,
                   kind, ordinality,
                   count(*) FILTER (WHERE (kind = 'C' OR kind = 'O' AND order_id = root_id)
                                      AND root_id IN (SELECT unnest(fleeting)))
                       OVER (PARTITION BY root_id ORDER BY ordinality) AS number
            FROM unnest(events) WITH ORDINALITY
        ) e
        GROUP BY number
        ORDER BY number
    LOOP
        PERFORM kafkastream_orders_internal.apply(round.events, round.has_cancels);
    END LOOP;
END $$;
