
-- Views.  trim_scale() hides whether a number was sent as 40 or as 40.0, which could otherwise
-- show which of two equal events came first.

-- Roots and children are read apart so that parent_id is a plain column, and a search by it uses the
-- primary key.  A WHERE inside a branch would keep the planner from using indexes for a join.
CREATE VIEW kafkastream_orders.orders AS
SELECT root_id,
       order_id,
       parent_id,
       CASE WHEN quantity > 0 AND filled_quantity >= quantity THEN 'FILLED'
            WHEN cancelled_at IS NOT NULL THEN 'CANCELLED'
            ELSE 'NOT_FILLED' END AS status,
       trim_scale(quantity) AS quantity,
       trim_scale(filled_quantity) AS filled_quantity,
       trim_scale(quantity - filled_quantity) AS remaining_quantity,
       trim_scale(trim_scale(filled_value) / nullif(trim_scale(filled_quantity), 0))
           AS average_price,
       currency,
       trade_date,
       ordered_at,
       cancelled_at,
       completed_at
FROM (SELECT true AS is_root, NULL::text COLLATE "C" AS parent_id, *
      FROM kafkastream_orders_internal.order_state
      UNION ALL
      SELECT false, root_id, * FROM kafkastream_orders_internal.order_state) o
WHERE is_root = (order_id = root_id)
  AND order_id <> ''; -- see order_state_by_order

-- Every fill has its order's row.  The join also lets a search by order_id alone use an index.
CREATE VIEW kafkastream_orders.fills AS
SELECT root_id,
       order_id,
       f.exec_id,
       trim_scale(f.quantity) AS quantity,
       trim_scale(f.price) AS price,
       f.filled_at,
       o.cancelled_at IS NULL OR f.filled_at <= o.cancelled_at AS counted,
       coalesce(f.currency, o.currency) AS currency
FROM kafkastream_orders_internal.fill f
JOIN kafkastream_orders_internal.order_state o USING (root_id, order_id)
WHERE o.order_id <> '';
