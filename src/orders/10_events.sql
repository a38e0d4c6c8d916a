
-- From an execution report to an event that is known to be sound.

-- What kafkastream decodes a record into: each field as found at the top, and inside the wrapper.
CREATE TYPE kafkastream_orders_internal.report AS (
    "orderId" text,
    "parentId" text,
    "execId" text,
    "type" text,
    "txnTime" timestamptz,
    "orderQuantity" numeric,
    "lastQty" numeric,
    "lastPx" numeric,
    "currency" text,
    "tradeDate" date,
    "ExecutionReport.orderId" text,
    "ExecutionReport.parentId" text,
    "ExecutionReport.execId" text,
    "ExecutionReport.type" text,
    "ExecutionReport.txnTime" timestamptz,
    "ExecutionReport.orderQuantity" numeric,
    "ExecutionReport.lastQty" numeric,
    "ExecutionReport.lastPx" numeric,
    "ExecutionReport.currency" text,
    "ExecutionReport.tradeDate" date
);

-- Every column gets a path, because a path matches exactly.  By name, a stray "parent_id" would
-- fill "parentId", and the event would change another hierarchy than the one it was ordered by.
CREATE FUNCTION kafkastream_orders_internal.format_options() RETURNS jsonb
    LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT jsonb_build_object('timezone', 'UTC', 'nul', 'strip',
                              'paths', jsonb_object_agg(attname, string_to_array(attname, '.')))
    FROM pg_attribute
    WHERE attrelid = 'kafkastream_orders_internal.report'::regclass;
END;

-- Decoded as text, false or {} would pass for an id, and unrelated orders would share it.
CREATE FUNCTION kafkastream_orders_internal.refuse_ids(value jsonb) RETURNS text
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RAISE EXCEPTION 'bad execution report: "orderId" and "parentId" must be strings or numbers'
        USING ERRCODE = 'KS002';
END $$;

-- The stream's ordering key.  It must agree with root_id in read_events().
CREATE FUNCTION kafkastream_orders_internal.hierarchy(value jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE
        WHEN value #>> '{ExecutionReport,orderId}' IS NULL THEN CASE
            WHEN jsonb_typeof(value -> 'parentId') IN ('boolean', 'object', 'array')
              OR jsonb_typeof(value -> 'orderId') IN ('boolean', 'object', 'array')
                THEN kafkastream_orders_internal.refuse_ids(value)
            ELSE coalesce(nullif(value ->> 'parentId', ''), value ->> 'orderId') END
        WHEN jsonb_typeof(value #> '{ExecutionReport,parentId}') IN ('boolean', 'object', 'array')
          OR jsonb_typeof(value #> '{ExecutionReport,orderId}') IN ('boolean', 'object', 'array')
            THEN kafkastream_orders_internal.refuse_ids(value)
        ELSE coalesce(nullif(value #>> '{ExecutionReport,parentId}', ''),
                      value #>> '{ExecutionReport,orderId}') END;

CREATE TYPE kafkastream_orders_internal.event AS (
    kind "char",
    trade_date date,
    txn_time timestamptz,
    root_id text COLLATE "C",
    order_id text COLLATE "C",
    exec_id text COLLATE "C",
    currency text COLLATE "C",
    quantity numeric, -- ordered or filled
    price numeric
);

-- Why an event is bad, or NULL.  The bound on ids keeps three of them inside an index entry.  Those
-- on times and numbers shut out infinity and NaN, and values that would overflow a later query.
CREATE FUNCTION kafkastream_orders_internal.defect(
    type text, root_id text, order_id text, exec_id text, txn_time timestamptz, quantity numeric,
    price numeric
) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE
        WHEN coalesce(order_id, '') = '' THEN '"orderId" is missing'
        WHEN coalesce(exec_id, '') = '' THEN '"execId" is missing'
        WHEN greatest(octet_length(root_id), octet_length(order_id), octet_length(exec_id)) > 512
            THEN 'an id is longer than 512 bytes'
        WHEN txn_time IS NULL THEN '"txnTime" is missing'
        WHEN txn_time < '0001-01-01Z' OR txn_time >= '10000-01-01 00:00Z'
            THEN '"txnTime" is out of range'
        WHEN type = 'O' THEN CASE
            WHEN quantity IS NULL THEN '"orderQuantity" is missing'
            WHEN quantity < 0 THEN '"orderQuantity" is negative'
            WHEN quantity >= 1e30 THEN '"orderQuantity" is out of range' END
        WHEN type = 'F' THEN CASE
            WHEN quantity IS NULL THEN '"lastQty" is missing'
            WHEN quantity <= 0 THEN '"lastQty" must be greater than zero'
            WHEN quantity >= 1e30 THEN '"lastQty" is out of range'
            WHEN price IS NULL THEN '"lastPx" is missing'
            WHEN price <= -1e30 OR price >= 1e30 THEN '"lastPx" is out of range' END
        WHEN type IS NULL THEN '"type" is missing'
        WHEN type <> 'C' THEN '"type" must be O, F or C, not "' || left(type, 20) || '"'
    END;

-- The events come out in the order of the reports.
CREATE FUNCTION kafkastream_orders_internal.read_events(
    reports kafkastream_orders_internal.report[]
) RETURNS kafkastream_orders_internal.event[]
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    events kafkastream_orders_internal.event[];
    defect text;
BEGIN
    SELECT array_agg(ROW(CASE e.type WHEN 'O' THEN 'O'::"char" WHEN 'F' THEN 'F' ELSE 'C' END,
                         e.trade_date, e.txn_time, e.root_id, e.order_id, e.exec_id, e.currency,
                         e.quantity, e.price)::kafkastream_orders_internal.event),
           min(kafkastream_orders_internal.defect(e.type, e.root_id, e.order_id, e.exec_id,
                                                  e.txn_time, e.quantity, e.price))
    INTO events, defect
    FROM (
        SELECT CASE WHEN bare THEN "type" ELSE "ExecutionReport.type" END,
               CASE WHEN bare THEN "tradeDate" ELSE "ExecutionReport.tradeDate" END,
               CASE WHEN bare THEN "txnTime" ELSE "ExecutionReport.txnTime" END,
               CASE WHEN bare THEN coalesce(nullif("parentId", ''), "orderId")
                    ELSE coalesce(nullif("ExecutionReport.parentId", ''),
                                  "ExecutionReport.orderId") END,
               CASE WHEN bare THEN "orderId" ELSE "ExecutionReport.orderId" END,
               CASE WHEN bare THEN "execId" ELSE "ExecutionReport.execId" END,
               nullif(CASE WHEN bare THEN "currency" ELSE "ExecutionReport.currency" END, ''),
               CASE WHEN bare THEN CASE "type" WHEN 'O' THEN "orderQuantity" ELSE "lastQty" END
                    WHEN "ExecutionReport.type" = 'O' THEN "ExecutionReport.orderQuantity"
                    ELSE "ExecutionReport.lastQty" END,
               CASE WHEN bare THEN "lastPx" ELSE "ExecutionReport.lastPx" END
        FROM (SELECT *, "ExecutionReport.orderId" IS NULL AS bare FROM unnest(reports)) r
        OFFSET 0 -- or each choice would be made again wherever its column is used
    ) e (type, trade_date, txn_time, root_id, order_id, exec_id, currency, quantity, price);

    IF defect IS NOT NULL THEN
        RAISE EXCEPTION 'bad execution report: %', defect USING ERRCODE = 'KS002';
    END IF;
    RETURN events;
END $$;
