-- The modes that add rows, and upserts of records with different fields, on each write path.
\ir target_setup.psql
SELECT no_plan();

CREATE FUNCTION ignores(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'id int PRIMARY KEY, v text CHECK (v <> ''bad'')', 'insert_ignore');
    RETURN NEXT is(put('{"id": 1, "v": "a"}'), 'processed', path || ': a new row is inserted');
    RETURN NEXT is(put('{"id": 1, "v": "b"}'), 'duplicate', path || ': a known key is a duplicate');
    RETURN NEXT is(rows_of(), '(1,a)', path || ': the first row stays');
    RETURN NEXT is(path_taken('{"id": 1, "v": "bad"}'), substring(path, '\w+$'),
                   path || ': constraints are checked before conflicts, on the expected path');
    RETURN NEXT alike(refusal('SELECT put(NULL, ''1'')'), '%tombstone%',
                      path || ': a tombstone deletes nothing');

    CALL make(path, 'id int, a text, b text DEFAULT ''d'', UNIQUE (id, a), UNIQUE (id, b)',
              'insert_ignore', format => 'csv');
    RETURN NEXT is(put(E'1,a,x\n2,a,x\n1,a,y\n1,b,x\n1,,\n1,,\n3,a,x\n3,a,x\n1,b,y'), 'processed',
                   path || ': a record with some new rows is processed');
    RETURN NEXT is(rows_of(), '(1,a,x) (1,b,y) (1,,) (1,,) (2,a,x) (3,a,x)',
                   path || ': each unique index counts, also within a record, and nulls differ');
    RETURN NEXT is(put(E'1,a,z\n2,z,x'), 'duplicate', path || ': one with no new row is a duplicate');

    CALL make(path, 'id int DEFAULT 7 PRIMARY KEY, v text', 'insert_ignore');
    RETURN NEXT is(put('{"v": "a"}') || put('{"v": "b"}'), 'processedduplicate',
                   path || ': a key can come from a default');

    CALL make(path, 'id int, a text, b text, UNIQUE (id, a), UNIQUE (id, b)', 'insert_ignore',
              '{"key": ["a", "id"]}');
    PERFORM put('{"id": 1, "a": "a", "b": "b"}');
    RETURN NEXT is(put('{"id": 1, "a": "a", "b": "b"}'), 'duplicate',
                   path || ': a conflict in "key" is passed over');
    RETURN NEXT alike(refusal($s$SELECT put('{"id": 1, "a": "z", "b": "b"}')$s$), '23505%',
                      path || ': with "key", any other conflict is an error');
END $$;
SELECT ignores(path) FROM paths;

CALL make('direct', 'id int, r int4range, email text, EXCLUDE USING gist (r WITH &&)', 'insert_ignore');
CREATE UNIQUE INDEX ON t (lower(email)) WHERE id > 0;
SELECT is(put(value), verdict, 'exclusion constraints and partial indexes count: ' || value)
FROM (VALUES ('{"id": 1, "r": "[1,5)", "email": "a"}', 'processed'),
             ('{"id": 2, "r": "[4,6)"}', 'duplicate'),
             ('{"id": 3, "email": "A"}', 'duplicate'),
             ('{"id": 0, "email": "A"}', 'processed')) cases (value, verdict);

CALL make('direct', 'id int, a text UNIQUE NULLS NOT DISTINCT', 'insert_ignore');
SELECT is(put('{"id": 1}') || put('{"id": 2}'), 'processedduplicate', 'nulls conflict where the index says so');

CALL make('direct', 'id int PRIMARY KEY', 'insert_ignore');
SELECT alter_stream('s', forward_to => 'out') \gset
SELECT put('{"id": 1}') AS first, put('{"id": 1}') AS second \gset
SELECT is(count(*), 1::bigint, 'a duplicate is not forwarded') FROM outbox;

SELECT alike(refusal($$CALL make('direct', 'id int UNIQUE DEFERRABLE', 'insert_ignore')$$),
             '%deferrable%"key"%', 'a deferrable constraint is refused');
SELECT lives_ok($$CALL make('direct', 'id int UNIQUE DEFERRABLE, a int UNIQUE', 'insert_ignore', '{"key": ["a"]}')$$,
                'unless "key" names another index');
CREATE VIEW v AS SELECT 1 AS id FROM t;
SELECT alike(refusal($$SELECT alter_stream('s', target => 'v')$$), '42809%view%', 'a view is refused');
DROP VIEW v;

CREATE FUNCTION keeps_history(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'id int, v text', 'insert', envelope => 'debezium');
    PERFORM put('{"op": "c", "before": null, "after": {"id": 1, "v": "a"}}', '{"id": 1}');
    PERFORM put('{"op": "u", "before": null, "after": {"id": 1, "v": "b"}}', '{"id": 1}');
    PERFORM put('{"op": "d", "before": {"id": 1, "v": "c"}, "after": null}', '{"id": 1}');
    PERFORM put(NULL, '{"id": 1}');
    RETURN NEXT is(rows_of(), '(1,a) (1,b) (1,c)', path || ': each change event adds one row');
END $$;
SELECT keeps_history(path) FROM paths;

CREATE FUNCTION merges(path text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make(path, 'id int PRIMARY KEY, a text NOT NULL, b text, c text DEFAULT ''new''', 'upsert');
    PERFORM put('[{"id": 1, "a": "a", "b": "b"}, {"id": 2, "a": "a", "b": "b"}, {"id": 3, "a": "a"}]');
    PERFORM put('[{"id": 1, "a": "x"}, {"id": 2, "b": null}, {"id": 3, "b": "y"}, {"id": 4, "a": "z"},
                  {"id": 4}, {"id": 4, "c": "set"}]');
    RETURN NEXT is(rows_of(), '(1,x,b,new) (2,a,,new) (3,a,y,new) (4,z,,set)',
                   path || ': each row sets only the fields that it has');
    RETURN NEXT is(path_taken('{"id": 5, "b": "b"}'), substring(path, '\w+$'),
                   path || ': a new row needs its required columns');
END $$;
SELECT merges(path) FROM paths;

CREATE TABLE fired (what text);
CREATE FUNCTION note_firing() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO fired VALUES (TG_NAME); RETURN NULL; END';
CALL make('direct', 'id int PRIMARY KEY, a text, b text', 'upsert');
INSERT INTO t VALUES (1), (2), (3);
CREATE TRIGGER statement AFTER UPDATE ON t EXECUTE FUNCTION note_firing();
SELECT put('[{"id": 1, "a": "x"}, {"id": 2, "b": "x"}, {"id": 3, "a": "x", "b": "x"}]') \gset
SELECT cmp_ok(count(*), '<', 3::bigint, 'rows with different fields share a statement') FROM fired;
CREATE TRIGGER of_b AFTER UPDATE OF b ON t FOR EACH ROW EXECUTE FUNCTION note_firing();
SELECT put('[{"id": 1, "a": "y"}, {"id": 2, "b": "y"}]') \gset
SELECT is(count(*), 1::bigint, 'a trigger on a column fires only for a row that has it')
FROM fired WHERE what = 'of_b';

CREATE TABLE trail (step serial, id int);
CREATE FUNCTION note_row() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO trail (id) VALUES (NEW.id); RETURN NULL; END';
DROP TRIGGER of_b ON t;
CREATE TRIGGER each_row AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note_row();
SELECT put('[{"id": 9, "a": "z"}, {"id": 1, "b": "z"}]') \gset
SELECT is(array_agg(id ORDER BY step), '{9,1}', 'a row trigger sees such rows in their order') FROM trail;

SELECT * FROM finish();
