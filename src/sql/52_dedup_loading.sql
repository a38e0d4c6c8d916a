
-- Dedup entries that come by SQL, as in the restore of a dump

-- A search expects the packs of a segment to be from one claim; see src/dedup/search.c. A dump's
-- segments can have the same numbers as those of claims that were made here.
CREATE FUNCTION kafkastream_internal.check_loaded_pack() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- This waits for the claims that are running, and keeps later ones out.
    EXECUTE format('LOCK %s IN SHARE MODE', TG_RELID::regclass);
    PERFORM FROM kafkastream_internal.dedup d
    WHERE d.hash BETWEEN NEW.hash >> 59 << 59 AND NEW.hash | ((1::bigint << 59) - 1)
      AND d.segment = NEW.segment AND d.kind = 'p'
      AND (d.store_id, d.first_seen) <> (NEW.store_id, NEW.first_seen);
    IF FOUND THEN
        PERFORM kafkastream_internal.refuse_mixed_packs();
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION kafkastream_internal.refuse_mixed_packs() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE EXCEPTION 'cannot add restored dedup ids to those that this database has stored'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = 'Duplicates of either could pass.',
              HINT = 'Restore into a new database, and run no stream there until that has ended.';
END $$;

-- pg_restore --disable-triggers bypasses a shard's triggers, and leaves them without ALWAYS. Until
-- the summary is truncated, src/dedup/summary.c then refuses the shard. This does their work.
CREATE FUNCTION kafkastream_internal.accept_loaded_shards() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard regclass;
    is_mixed boolean;
BEGIN
    FOR shard IN SELECT t.tgrelid FROM pg_trigger t JOIN pg_inherits i ON i.inhrelid = t.tgrelid
                 WHERE i.inhparent = 'kafkastream_internal.dedup'::regclass
                   AND t.tgname = 'discard_summary' AND t.tgenabled <> 'A'
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER discard_summary,
                                       ENABLE ALWAYS TRIGGER check_pack', shard);
        EXECUTE format('SELECT true FROM %s WHERE kind = ''p''
                        GROUP BY segment HAVING count(DISTINCT (store_id, first_seen)) > 1', shard)
        INTO is_mixed;
        IF is_mixed THEN
            PERFORM kafkastream_internal.refuse_mixed_packs();
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER accept_loaded_shards AFTER TRUNCATE ON kafkastream_internal.dedup_summary
    WHEN (pg_catalog.pg_trigger_depth() = 0)
    EXECUTE FUNCTION kafkastream_internal.accept_loaded_shards();
ALTER TABLE kafkastream_internal.dedup_summary ENABLE ALWAYS TRIGGER accept_loaded_shards;

DO $$
BEGIN
    FOR part IN 0..15 LOOP
        EXECUTE pg_catalog.format(
            'CREATE TRIGGER check_pack AFTER INSERT ON kafkastream_internal.%1$I
                 FOR EACH ROW WHEN (NEW.kind = ''p'')
                 EXECUTE FUNCTION kafkastream_internal.check_loaded_pack();
             ALTER TABLE kafkastream_internal.%1$I ENABLE ALWAYS TRIGGER check_pack,
                                                   ENABLE ALWAYS TRIGGER discard_summary',
            'dedup_' || part);
    END LOOP;
END $$;
