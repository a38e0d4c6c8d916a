
-- Nobody gets anything by default; docs/orders.md has the grants for readers and for an owner.
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA kafkastream_orders, kafkastream_orders_internal FROM PUBLIC;
