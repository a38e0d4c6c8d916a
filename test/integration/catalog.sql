-- A line for each fact about the extensions' objects, with no OIDs, so that databases compare.
WITH schema AS (
    SELECT * FROM pg_namespace WHERE nspname ^@ 'kafkastream'
), relation AS (
    SELECT * FROM pg_class WHERE relnamespace IN (SELECT oid FROM schema)
)
SELECT concat_ws(' ', extname, extversion) FROM pg_extension
UNION ALL
SELECT concat_ws(' ', extname, 'dumps', dumped::regclass, condition)
FROM pg_extension, unnest(extconfig, extcondition) c (dumped, condition)
UNION ALL
SELECT concat_ws(' ', extname, 'has', pg_describe_object(classid, objid, 0))
FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
UNION ALL
SELECT concat_ws(' ', nspname, nspacl) FROM schema
UNION ALL
SELECT concat_ws(' ', oid::regclass, relkind, relpersistence, relreplident, reloptions, relacl,
                 pg_get_viewdef(oid), pg_get_indexdef(oid), pg_get_partkeydef(oid),
                 pg_get_expr(relpartbound, oid))
FROM relation
UNION ALL
-- The library reaches some columns by their number.
SELECT concat_ws(' ', attrelid::regclass, attnum, attname, format_type(atttypid, atttypmod),
                 attnotnull, attstorage, attcollation::regcollation, pg_get_expr(adbin, adrelid))
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid IN (SELECT oid FROM relation) AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE conrelid IN (SELECT oid FROM relation)
UNION ALL
SELECT pg_get_triggerdef(oid) || ' ' || tgenabled::text
FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relation) AND NOT tgisinternal
UNION ALL
SELECT concat_ws(' ', oid::regprocedure, proacl,
                 CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END)
FROM pg_proc WHERE pronamespace IN (SELECT oid FROM schema)
