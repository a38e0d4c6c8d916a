-- The view unmapped_fields.
\ir target_setup.psql
SELECT no_plan();

CREATE VIEW listed AS SELECT array_to_string(path, '.') COLLATE "C" AS path, type, records FROM unmapped_fields;

CALL make('direct', 'id int', 'insert');
SELECT put('{"id": 1}');
SELECT is(rows_of('listed'), '', 'a field with a column is not listed');
SELECT put('{"id": 1, "note": null, "user": {"id": 1}}'), put('[{"id": 2, "note": "a"}, {"note": "b", "id": 3}]');
SELECT is(rows_of('listed'), '(note,text,2) (user,jsonb,1)', 'other fields are, with their type and records');
SELECT results_eq($$SELECT stream::text COLLATE "default", target, first_seen < last_seen FROM unmapped_fields WHERE path = '{note}'$$,
                  $$VALUES ('s', 'public.t', true)$$, 'and with their stream, table and times');
SELECT refusal($$SELECT put('{"id": "x", "lost": 1}')$$);
SELECT is(rows_of('listed'), '(note,text,2) (user,jsonb,1)', 'a record that fails counts nothing');

SELECT count(put('{"id": 1, "note": "a"}')) FROM generate_series(1, 1000);
SELECT is(rows_of('listed'), '(note,text,1002) (user,jsonb,1)', 'counts are exact over many batches');
SELECT cmp_ok((SELECT count(*) FROM kafkastream_internal.unmapped), '<', 1000::bigint, 'whose rows are merged');

SELECT count(put(((SELECT jsonb_object_agg(format('f%s_%s', batch, n), n) FROM generate_series(1, 2000) n) || '{"id": 1}')::text))
FROM generate_series(1, 3) batch;
SELECT is((SELECT count(*) FROM unmapped_fields), 1000::bigint, 'a stream lists 1,000 fields at most');
SELECT is((SELECT sum(json_array_length(fields)) FROM kafkastream_internal.unmapped), 1000::bigint, 'and stores no more');
SELECT is(rows_of('listed WHERE records > 1'), '(note,text,1002)', 'the commonest stay');

CALL make('direct', 'id int, ua text', 'insert', format_options => '{"paths": {"ua": ["page", "agent"]}}');
SELECT is((SELECT count(*) FROM kafkastream_internal.unmapped), 0::bigint, 'drop_stream forgets the fields');
SELECT put('{"id": 1, "page": "u"}'), put('{"id": 1, "page": {"agent": "m", "url": "u"}}'), put('{"id": 1, "page": null}');
SELECT is(rows_of('listed'), '(page,text,1) (page.url,text,1)', 'what a path passes by is listed');

CALL make('direct', 'user_id int', 'insert', format_options => '{"flatten": true}');
SELECT put('{"user": {"id": 1, "age": 2}, "a\u0000b": 1}');
SELECT is(rows_of('listed WHERE path LIKE ''u%'''), '(user.age,bigint,1)', 'and what "flatten" does');
SELECT is((SELECT count(*) FROM listed), 2::bigint, 'even under a name that is not valid text');

CALL make('direct', 'id int PRIMARY KEY', 'upsert', envelope => 'flattened');
SELECT put('{"schema": {"type": "struct", "fields": [{"field": "id", "type": "int32"}, {"field": "n", "type": "int16"}]},
             "payload": {"id": 1, "n": null, "__deleted": "false"}}');
SELECT is(rows_of('listed'), '(n,smallint,1)', 'a schema gives the type, and an envelope''s own fields do not count');

CALL make('direct', 'id int, kafka_value jsonb', 'insert');
SELECT put('{"id": 1, "note": "a"}');
SELECT is(rows_of('listed'), '', 'a table that keeps the whole value leaves nothing out');

SELECT finish();
