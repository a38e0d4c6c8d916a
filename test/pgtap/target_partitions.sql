-- A partitioned target is written directly where that is sure to do what SQL would.
\ir target_setup.psql
SELECT no_plan();

CREATE TABLE t (region text, id int, v text DEFAULT 'root' CHECK (v <> 'bad'),
                n int GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (region, id)) PARTITION BY LIST (region);
CREATE TABLE eu PARTITION OF t FOR VALUES IN ('eu', 'uk') PARTITION BY RANGE (id);
CREATE TABLE eu_low PARTITION OF eu FOR VALUES FROM (MINVALUE) TO (10);
CREATE TABLE eu_high PARTITION OF eu FOR VALUES FROM (20) TO (30);
CREATE TABLE us PARTITION OF t (v DEFAULT 'leaf', CHECK (id < 100)) FOR VALUES IN ('us');
CREATE TABLE rest PARTITION OF t DEFAULT;
CREATE TABLE turned (n int NOT NULL, v text CONSTRAINT t_v_check CHECK (v <> 'bad'), id int NOT NULL,
                     region text NOT NULL);
ALTER TABLE t ATTACH PARTITION turned FOR VALUES IN ('jp');
SELECT create_stream('s', server => 'kafka', topic => 'in', target => 't', mode => 'upsert',
                     key_format => 'json', paused => true) \gset
CREATE VIEW placed AS SELECT tableoid::regclass::text, region, id, v FROM t;

SELECT put('[{"region": "eu", "id": 9}, {"region": "uk", "id": 20}, {"region": "us", "id": 1},
             {"region": "br", "id": 1}, {"region": "eu", "id": 9, "v": "direct"},
             {"region": "us", "id": 2}, {"region": "jp", "id": 1}, {"region": "us", "id": 2, "v": "sql"}]') \gset
SELECT is(rows_of('placed'),
          '(eu_high,uk,20,root) (eu_low,eu,9,direct) (rest,br,1,root) (turned,jp,1,root) (us,us,1,root) (us,us,2,sql)',
          'rows reach their partitions in order, with the defaults of the target');
SELECT put('{"region": "eu", "id": 9, "n": 77}') \gset
SELECT is(n, 1, 'an update leaves the identity of the target alone') FROM t WHERE id = 9;

SELECT is(path_taken(value), path, value || ' goes by ' || path)
FROM (VALUES ('{"region": "eu", "id": 1, "v": "bad"}', 'direct'),
             ('{"region": "br", "id": 1, "v": "bad"}', 'direct'),
             ('{"region": "us", "id": 100}', 'direct'),
             ('{"region": "jp", "id": 1, "v": "bad"}', 'sql')) cases (value, path);
SELECT alike(refusal($$SELECT put('{"region": "eu", "id": 10}')$$), '23514 no partition%',
             'a row between two ranges has no partition');
SELECT is(put(NULL, '{"region": "eu", "id": 10}'), 'processed', 'and deleting it is no error');
SELECT put(NULL, '{"region": "uk", "id": 20}') \gset
SELECT is(rows_of('eu_high'), '', 'a tombstone deletes from the partition');

ALTER TABLE t ADD added int DEFAULT 7;
SELECT put('{"region": "us", "id": 1, "v": "later"}') \gset
SELECT is(added, 7, 'an update keeps the default of a column that was added after the row')
FROM t WHERE v = 'later';

CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := upper(NEW.v); RETURN NEW; END';
CREATE TRIGGER shout BEFORE INSERT ON us FOR EACH ROW EXECUTE FUNCTION shout();
SELECT put('{"region": "us", "id": 3, "v": "quiet"}') \gset
SELECT is(v, 'QUIET', 'the trigger of a partition fires') FROM us WHERE id = 3;

SELECT alter_stream('s', target => 'eu') \gset
SELECT alike(refusal($$SELECT put('{"region": "us", "id": 1, "n": 1}')$$), '23514%partition constraint%',
             'a target that is a partition itself takes only its own rows');

CREATE TABLE many (id int PRIMARY KEY) PARTITION BY HASH (id);
DO $$ BEGIN
    FOR i IN 0..149 LOOP
        EXECUTE format('CREATE TABLE many_%s PARTITION OF many FOR VALUES WITH (MODULUS 150, REMAINDER %1$s)', i);
    END LOOP;
END $$;
SELECT alter_stream('s', target => 'many') \gset
SELECT put(json_agg(json_build_object('id', n % 2000))::text) FROM generate_series(1, 3000) n \gset
SELECT is(count(*), 2000::bigint, 'a batch can reach more partitions than are kept open') FROM many;
SELECT is(count(*), 2000::bigint, 'and pruning finds each row')
FROM generate_series(0, 1999) n WHERE (SELECT true FROM many WHERE id = n);

DROP VIEW placed;
CALL make('partitioned direct', 'id int PRIMARY KEY, v text, w text', 'upsert');
SELECT put(json_agg(json_build_object('id', n % 100, CASE WHEN n < 2000 THEN 'v' ELSE 'w' END,
                                      lpad(n::text, 1000, '0')) ORDER BY n)::text)
FROM generate_series(0, 3999) n \gset
SELECT results_eq('SELECT id, v::int, w::int FROM t ORDER BY id',
                  'SELECT n, 1900 + n, 3900 + n FROM generate_series(0, 99) n',
                  'each key''s changes keep their order through several megabytes of queues');

CALL make('partitioned direct', 'id int PRIMARY KEY, n serial', 'upsert');
SELECT put(json_agg(json_build_object('id', n) ORDER BY n)::text) FROM generate_series(1, 20) n \gset
SELECT is(count(*), 20::bigint, 'a sequence numbers the rows in order across partitions')
FROM t WHERE n = id;

SELECT * FROM finish();
