-- target_options: key, version, deleted_at and replica, on each write path.
\ir target_setup.psql
SELECT no_plan();

CREATE FUNCTION event(op text, after jsonb, before jsonb DEFAULT NULL) RETURNS text
    RETURN put(jsonb_build_object('op', op, 'before', before, 'after', after)::text);

CREATE FUNCTION finds_by_key(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'n serial, id int, sku text, v text, PRIMARY KEY (n, id), UNIQUE (sku, id)',
              'upsert', '{"key": ["id", "sku"]}', envelope => 'debezium');
    PERFORM event('c', '{"id": 1, "sku": "a", "v": "old"}');
    PERFORM event('c', '{"id": 1, "sku": "b", "v": "old"}');
    PERFORM event('u', '{"id": 1, "sku": "a", "v": "new"}');
    PERFORM event('d', NULL, '{"id": 1, "sku": "b"}');
    RETURN NEXT is(rows_of(), '(1,1,a,new)', path || ': rows are found by "key"');
    RETURN NEXT alike(refusal($s$SELECT event('c', '{"id": 1}')$s$), '23502%"sku"%',
                      path || ': a record must have all of the key');
END $$;
SELECT finds_by_key(path) FROM paths;

CREATE FUNCTION compares_versions(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'id int PRIMARY KEY, ver numeric, a text NOT NULL, b text', 'upsert',
              '{"version": "ver"}');
    INSERT INTO t VALUES (2, NULL, 'unversioned');
    PERFORM put('{"id": 1, "ver": 10, "a": "ten", "b": "ten"}');
    PERFORM put('{"id": 1, "ver": 9, "a": "nine", "b": "nine"}');
    PERFORM put('{"id": 1, "ver": 9, "b": "nine"}');
    RETURN NEXT is(rows_of('t WHERE id = 1'), '(1,10,ten,ten)', path || ': a lower version is not applied');
    PERFORM put('{"id": 1, "ver": 10, "b": "again"}');
    PERFORM put('{"id": 2, "ver": 1, "a": "one", "b": null}');
    RETURN NEXT is(rows_of(), '(1,10,ten,again) (2,1,one,)',
                   path || ': an equal version is, and any beats a row that has none');
    PERFORM put('[{"id": 3, "ver": 2, "a": "two"}, {"id": 3, "ver": 1, "a": "one"}]');
    RETURN NEXT is(rows_of('t WHERE id = 3'), '(3,2,two,)', path || ': a waiting row counts too');
    RETURN NEXT alike(refusal($s$SELECT put('{"id": 4, "a": "x"}')$s$), '23502%"ver"%"version"%',
                      path || ': a record without a version is bad');
    PERFORM put(NULL, '1');
    RETURN NEXT is(rows_of('t WHERE id = 1'), '', path || ': a tombstone has no version, and deletes');

    CALL make(path, 'id int PRIMARY KEY, ver int, big text', 'upsert', '{"version": "ver"}', 'debezium');
    PERFORM event('c', '{"id": 1, "ver": 5, "big": "kept"}');
    PERFORM event('u', '{"id": 1, "ver": 6, "big": "__debezium_unavailable_value"}');
    PERFORM event('u', '{"id": 1, "ver": 4, "big": "__debezium_unavailable_value"}');
    RETURN NEXT is(rows_of(), '(1,6,kept)', path || ': an old update that lacks a value is no error');
    PERFORM event('d', NULL, '{"id": 1, "ver": 0, "big": null}');
    RETURN NEXT is(rows_of(), '', path || ': the placeholders in a delete event are not versions');

    CALL make(path, 'id int PRIMARY KEY, lsn int', 'upsert', '{"version": "lsn"}', 'debezium');
    PERFORM kafkastream.alter_stream('s', format_options => '{"single_partition": true,
        "paths": {"lsn": ["$event", "source", "lsn"]}}');
    PERFORM put('{"op": "c", "after": {"id": 1}, "source": {"lsn": 5}}');
    PERFORM put('{"op": "d", "before": {"id": 1}, "source": {"lsn": 4}}');
    RETURN NEXT is(rows_of(), '(1,5)', path || ': an old delete leaves a newer row');
    PERFORM kafkastream.feed('s', ROW('in', 0, 0, NULL, NULL,
        convert_to('{"op": "d", "before": {"id": 1}, "source": {"lsn": 4}}', 'UTF8'),
        ARRAY[ROW('__debezium.newkey', convert_to('{"id": 2}', 'UTF8'))::kafka_header])::kafka_record);
    RETURN NEXT is(rows_of(), '(1,5)', path || ': nor does it move that row to a new key');
    PERFORM put('{"op": "d", "before": {"id": 1}, "source": {"lsn": 6}}');
    RETURN NEXT is(rows_of(), '', path || ': a newer delete removes it');
END $$;
SELECT compares_versions(path) FROM paths;

CREATE FUNCTION keeps_deleted_rows(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    marked text := '(SELECT id, v, gone IS NOT NULL FROM t) m';
BEGIN
    CALL make(path, 'id int PRIMARY KEY, v text, gone timestamptz(0)', 'upsert',
              '{"deleted_at": "gone"}', 'debezium', format_options => '{"single_partition": true}');
    PERFORM event('c', jsonb_build_object('id', n, 'v', 'v' || n)) FROM generate_series(1, 3) n;
    PERFORM event('d', NULL, '{"id": 1}');
    PERFORM event('d', NULL, '{"id": 9}');
    RETURN NEXT is(rows_of(marked), '(1,v1,t) (2,v2,f) (3,v3,f)', path || ': a delete marks the row');
    RETURN NEXT is((SELECT gone FROM t WHERE id = 1), now()::timestamptz(0), path || ': with the time');

    UPDATE t SET gone = '2001-01-01' WHERE id = 1;
    PERFORM put(NULL, '{"id": 1}');
    RETURN NEXT is((SELECT gone FROM t WHERE id = 1), '2001-01-01', path || ': only the first time');
    RETURN NEXT alike(refusal($s$SELECT event('c', '{"id": 1, "v": "__debezium_unavailable_value"}')$s$),
                      '%did not send%', path || ': a deleted row does not supply an unsent value');

    PERFORM event('u', '{"id": 1, "v": "__debezium_unavailable_value"}', '{"id": 2}');
    RETURN NEXT is(rows_of(marked), '(1,v2,f) (3,v3,f)', path || ': a row can move to a deleted key');
    PERFORM event('t', NULL);
    RETURN NEXT is(rows_of(marked), '(1,v2,t) (3,v3,t)', path || ': a truncate marks every row');
    PERFORM event('c', '{"id": 3, "v": "back"}');
    RETURN NEXT is(rows_of(marked), '(1,v2,t) (3,back,f)', path || ': an insert clears the mark');

    CALL make(path, 'id int PRIMARY KEY, v int, gone timestamptz', 'upsert',
              '{"deleted_at": "gone", "version": "v"}');
    PERFORM put('{"id": 1, "v": 5}');
    PERFORM put(NULL, '1');
    PERFORM put('{"id": 1, "v": 4}');
    RETURN NEXT is(rows_of(marked), '(1,5,t)', path || ': an old record does not bring a row back');
END $$;
SELECT keeps_deleted_rows(path) FROM paths;

-- replica
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE roles_seen (role text);
CREATE FUNCTION see_role() RETURNS trigger LANGUAGE plpgsql AS
    $$BEGIN INSERT INTO roles_seen VALUES (current_setting('session_replication_role')); RETURN NULL; END$$;
CALL make('direct', 'id int PRIMARY KEY CHECK (id > 0), parent int REFERENCES parent', 'upsert');
SELECT alike(refusal($$SELECT put('{"id": 1, "parent": 1}')$$), '23503%', 'a foreign key stops a row');
SELECT alter_stream('s', target_options => '{"replica": true}') \gset
CREATE TRIGGER see AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION see_role();
BEGIN;
SELECT is(put('{"id": 1, "parent": 1}'), 'processed', 'but not under "replica"');
SELECT is(current_setting('session_replication_role'), 'origin', 'the caller keeps its own setting');
SELECT is(path_taken('{"id": 0}'), 'direct', 'triggers that do not fire leave the table on the direct path');
SELECT is(current_setting('session_replication_role'), 'origin', 'an error restores the setting');
COMMIT;

-- The planner calls an immutable function, so this one counts how often its caller is planned.
CREATE SEQUENCE plans;
CREATE FUNCTION count_plan() RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN nextval('plans'); END$$;
PREPARE planned AS SELECT count_plan() AS plans;
EXECUTE planned \gset before_
SELECT put('{"id": 1, "parent": 2}') \gset
EXECUTE planned \gset after_
SELECT is(:after_plans, :before_plans, 'a direct write under "replica" leaves cached plans alone');

CREATE FUNCTION role_now() RETURNS text RETURN current_setting('session_replication_role');
ALTER TABLE t ADD role text DEFAULT role_now();
SELECT put('{"id": 9, "parent": 1}') \gset
SELECT is(role, 'replica', 'a function in a default runs under the setting') FROM t WHERE id = 9;
ALTER TABLE t ENABLE REPLICA TRIGGER see, DROP role;
SELECT put('{"id": 2, "parent": 1}') \gset
SELECT is(rows_of('roles_seen'), '(replica)', 'only a trigger that is enabled for replicas fires');

CREATE ROLE target_options_owner LOGIN;
GRANT USAGE ON FOREIGN SERVER kafka TO target_options_owner;
GRANT ALL ON t, roles_seen TO target_options_owner;
SELECT alike(refusal($$SELECT alter_stream('s', owner => 'target_options_owner')$$),
             '42501%GRANT SET ON PARAMETER session_replication_role TO target_options_owner.',
             'the owner needs the right to set the parameter');
BEGIN;
GRANT SET ON PARAMETER session_replication_role TO target_options_owner;
SELECT alter_stream('s', owner => 'target_options_owner') \gset
SELECT is(put('{"id": 3, "parent": 1}'), 'processed', 'and that right is enough');
REVOKE SET ON PARAMETER session_replication_role FROM target_options_owner;
SELECT alike(refusal($$SELECT put('{"id": 4}')$$), '42501%', 'it is checked again for each batch');
SELECT drop_stream('s') \gset
COMMIT;
DROP OWNED BY target_options_owner;
DROP ROLE target_options_owner;

SELECT alike(refusal(format('CALL make(%L, %L, %L, %L)', 'direct',
                            'id int PRIMARY KEY, n int, j json, at timestamptz NOT NULL,
                             late int UNIQUE DEFERRABLE, g int GENERATED ALWAYS AS (n) STORED',
                            mode, options)),
             expected, options || ' is refused in mode ' || mode)
FROM (VALUES ('upsert', '[]', '%must be a JSON object%'),
             ('upsert', '{"verison": "n"}', '%unknown option "verison"%version%'),
             ('upsert', '{"evolve": true}', '22023%"evolve"%'),
             ('upsert', '{"tables": {}}', '%needs a routed target%'),
             ('upsert', '{"replica": "true"}', '%"replica"%true or false%'),
             ('upsert', '{"key": []}', '%invalid value for "key"%'),
             ('upsert', '{"key": ["id", "id"]}', '%invalid value for "key"%'),
             ('upsert', '{"key": ["ID"]}', '%"ID", which is none of its columns%'),
             ('upsert', '{"key": ["n"]}', '%none of its unique indexes%'),
             ('upsert', '{"key": ["late"]}', '%none of its unique indexes%'),
             ('upsert', '{"version": 1}', '%invalid value for "version"%'),
             ('upsert', '{"version": "id"}', '%has another use%'),
             ('upsert', '{"version": "g"}', '%is generated%'),
             ('upsert', '{"version": "j"}', '%json, which has no order%'),
             ('upsert', '{"deleted_at": "n"}', '%timestamptz that allows nulls%'),
             ('upsert', '{"deleted_at": "at"}', '%timestamptz that allows nulls%'),
             ('insert', '{"key": ["id"]}', '%needs mode ''upsert'' or%'),
             ('insert_ignore', '{"version": "n"}', '%needs mode ''upsert''%')
     ) cases (mode, options, expected);
SELECT lives_ok($$CALL make('direct', 'id int', 'insert', '{"evolve": "none", "version": null}')$$,
                'the defaults can be stated');

CREATE TABLE kept (id int PRIMARY KEY, kafka_partition int NOT NULL);
SELECT create_stream('g', server => 'kafka', topic => 'in', target => 'kept', group_id => 'g',
                     state_tables => '{kept}', target_options => '{"replica": true}', paused => true) \gset
BEGIN;
SELECT feed('g', '{"id": 1}') AS captured \gset
ALTER TABLE kept ENABLE TRIGGER ALL;
SELECT refusal($$SELECT feed('g', '{"id": 2}')$$) AS uncaptured \gset
ROLLBACK;
SELECT is(:'captured'::text, 'processed', 'a group can use "replica"');
SELECT alike(:'uncaptured'::text, '55000%would not fire%ENABLE ALWAYS%',
             'but not if its capture triggers would not fire');

SELECT * FROM finish();
