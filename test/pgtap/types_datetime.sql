-- Dates, times and intervals, as the common serializers and connectors write them.
BEGIN;
\ir types_setup.psql
SELECT no_plan();

\set ms '''{"epoch_unit": "ms"}'''
\set paris '''{"timezone": "Europe/Paris"}'''
\set shanghai '''{"timezone": "Asia/Shanghai", "epoch_unit": "ms"}'''

-- One instant, as each language writes it.
SELECT plain('timestamptz', sent, '2026-03-04 09:30:15.12+00') FROM unnest(ARRAY[
    -- Java
    '"2026-03-04T10:30:15.120+01:00[Europe/Paris]"', '"2026-03-04T09:30:15.120Z[UTC]"',
    '"2026-03-04T11:30:15.120+02:00[GMT+02:00]"', '"2026-03-04T09:30:15.120+0000"',
    '[2026,3,4,9,30,15,120000000]', '{"seconds": 1772616615, "nanos": 120000000}',
    -- Go
    '"2026-03-04 09:30:15.12 +0000 UTC"', '"2026-03-04 17:30:15.12 +0800 CST"',
    '"2026-03-04 13:30:15.12 +0400 +04"', '"2026-03-04 13:30:15.12 +0400 +0400"',
    '"2026-03-04 04:30:15.12 -0500 EST m=+0.000090056"',
    -- .NET
    '"2026-03-04T10:30:15.1200000+01:00"', '"\/Date(1772616615120)\/"',
    '"/Date(1772616615120-0500)/"',
    -- JavaScript's Temporal
    '"2026-03-04T10:30:15.12+01:00[Europe/Paris][u-ca=gregory]"',
    -- Python
    '"2026-03-04 09:30:15.120000+00:00"', '"2026-03-04 09:30:15,120"',
    '"2026-03-04T10:30:15,120000000+01:00"',
    -- Digits alone
    '"20260304093015120"', '"20260304093015.12"']) AS sent;

SELECT plain('timestamptz', sent, '2026-03-04 09:30:15+00') FROM unnest(ARRAY[
    '[2026,3,4,9,30,15]', '"Wed Mar 04 09:30:15 UTC 2026"', '"Wed Mar 04 11:30:15 GMT+02:00 2026"',
    '"Mar 4, 2026, 9:30:15\u202fAM"', '"Wed Mar 04 10:30:15 +0100 2026"',
    '"Wed Mar 04 2026 10:30:15 GMT+0100 (Mitteleuropäische Normalzeit)"',
    '"Wed, 04 Mar 2026 03:30:15 -0600 (CST)"', '"2026-03-04T10:30:15[Europe/Paris]"',
    '{"seconds": "1772616615"}', '"20260304093015"', '"20260304103015+0100"']) AS sent;

SELECT plain(type, sent, expected) FROM (VALUES
    ('timestamptz', '"2026-03-04T10:30+01:00[Europe/Paris]"', '2026-03-04 09:30:00+00'),
    ('timestamptz', '"0044-03-15 12:00:00+00 BC"', '0044-03-15 12:00:00+00 BC'),
    ('timestamptz', '"2026-03-04 09:30:15 +0000 PM"', '2026-03-04 21:30:15+00'),
    ('timestamptz', '"2026-03-04 09:30:15 +0000 or so"', 'bad: cannot read'),
    ('timestamptz', '"2026-03-04 09:30:15 CST"', 'bad: Several time zones'),
    ('timestamptz', '"/Date(-1000)/"', '1969-12-31 23:59:59+00'),
    ('timestamptz', '"/Date()/"', 'bad: cannot read'),
    ('timestamptz', '{"seconds": 1, "minutes": 2}', 'bad: an object'),
    ('timestamptz', '"3/4/2026, 9:30:15\u202fAM"', 'bad: "date_order"'),
    ('timestamp', '[2026,3,4,9,30]', '2026-03-04 09:30:00'),
    ('timestamp', '"202603040930"', '2026-03-04 09:30:00'),
    ('timestamp', '[2026,3,4,9]', 'bad: an array'),
    ('timestamp', '[2026,3,4,9,30,15,2,63,0]', 'bad: an array'),
    ('timestamp', '[2026,3,4,9,30,15,120]', 'bad: "epoch_unit"'),
    ('date', '[2026,3,4]', '2026-03-04'),
    ('date', '[2026,2,30]', 'bad: an array'),
    ('date', '[2026,3]', 'bad: an array'),
    ('date', '[4,3,26]', 'bad: an array'),
    ('date', '[2026,0,4]', 'bad: an array'),
    ('date', '"/Date(1772578800000+0100)/"', '2026-03-04'),
    ('date', '"/Date(1772578800000)/"', 'bad: Use a timestamptz column'),
    ('date', '"2026-03-04T00:30+01:00[Europe/Paris]"', '2026-03-04'),
    ('date[]', '[[2026,3,4], null, [2026,3,5]]', '{2026-03-04,NULL,2026-03-05}'),
    ('date[]', '[[[2026,3,4]], [[2026,3,5]]]', '{{2026-03-04},{2026-03-05}}'),
    ('time', '[9,30]', '09:30:00'),
    ('time', '[9,30,15,120000000]', '09:30:15.12'),
    ('time', '"09:30:15,120"', '09:30:15.12'),
    ('time', '[25,0]', 'bad: an array'),
    ('time[]', '[[9,30], [9,30,15]]', '{09:30:00,09:30:15}'),
    ('timetz', '[10,30,15,"+01:00"]', '10:30:15+01'),
    ('timetz', '[9,30,"Z"]', '09:30:00+00'),
    ('timetz', '[9,30]', 'bad: no offset')) AS cases (type, sent, expected);

SELECT plain('timestamptz', '"3/4/2026, 9:30:15\u202fPM"', '2026-03-04 21:30:15+00',
             '{"date_order": "MDY"}');
SELECT plain('timestamptz', '[2026,3,4,9,30]', '2026-03-04 08:30:00+00', :paris);
SELECT plain('timestamp', '"/Date(1772616615000)/"', '2026-03-04 10:30:15', :paris);
SELECT plain('timestamptz', '"/Date(1772578800000)/"', '2026-03-03 23:00:00+00');
SELECT plain('timestamp', '[2026,3,4,9,30,15,120]', '2026-03-04 09:30:15.12', :ms);
SELECT plain('timestamp', '[2026,3,4,9,30,15,999]', '2026-03-04 09:30:15.000001',
             '{"epoch_unit": "ns"}');
SELECT plain('date[]', '[[1,2,3]]', '{{1970-01-02,1970-01-03,1970-01-04}}',
             '{"epoch_unit": "days"}');
SELECT plain('time[]', '[[9,30]]', '{{00:00:09,00:00:30}}', '{"epoch_unit": "s"}');

-- A count that gives its wrong unit away is bad, and a true count is not.
SELECT plain('timestamptz', sent, expected, jsonb_build_object('epoch_unit', unit)) FROM (VALUES
    ('ms', '"20260304093015"', 'bad: also spell a date'),
    ('ms', '20260304093015', 'bad: also spell a date'),
    ('us', '20260304093015', 'bad: also spell a date'),
    ('us', '20260304093015120', 'bad: also spell a date'),
    ('s', '202603040930', 'bad: also spell a date'),
    ('s', '"20260304"', 'bad: also spell a date'),
    ('s', '1901011200', '2030-03-29 10:40:00+00'),
    ('ms', '202603040930', '1976-06-02 22:37:20.93+00'),
    ('s', '20261304', '1970-08-23 12:08:24+00'),
    ('s', '1772616615000', 'bad: "epoch_unit"'),
    ('ms', '1772616615000000', 'bad: "epoch_unit"'),
    ('us', '1772616615000000', '2026-03-04 09:30:15+00'),
    ('days', '1772616615000', 'bad: "epoch_unit"'),
    ('s', '-1772616615000', 'bad: "epoch_unit"'),
    ('s', '253402300799', '9999-12-31 23:59:59+00'),
    ('s', '253402329599', '10000-01-01 07:59:59+00'),
    ('s', '1772616615.120000000', '2026-03-04 09:30:15.12+00')) AS cases (unit, sent, expected);

SELECT plain('date', '20270304000000', 'bad: also spell a date', :ms); -- a midnight, by chance

-- A count that is not a midnight has a day only in a stated zone of UTC.
SELECT plain('date', sent, expected, jsonb_build_object('epoch_unit', 'ms', 'timezone', zone))
FROM (VALUES
    ('UTC', '1772668799999', '2026-03-04'),
    ('UTC', '"1772616615000"', '2026-03-04'),
    ('UTC', '946684799000', '1999-12-31'),
    ('UTC', '"20260304093015"', '2026-03-04'),
    ('UTC', '1772616615', 'bad: not a midnight'),
    ('UTC', '20260304', 'bad: not a midnight'),
    ('UTC', '20260304093015', 'bad: not a midnight'),
    ('UTC', '"202603040930"', 'bad: not a midnight'),
    ('Europe/London', '1772616615000', 'bad: not a midnight')) AS cases (zone, sent, expected);
SELECT plain('date', '1772616615000', 'bad: not a midnight', :ms);

-- `epoch_unit` takes effect for each type whose hint names it.
SELECT plain(type, sent, 'bad: "epoch_unit"') || E'\n' || plain(type, sent, expected, :ms)
FROM (VALUES
    ('date', '1767225600000', '2026-01-01'),
    ('timestamp', '1767225600000', '2026-01-01 00:00:00'),
    ('timestamptz[]', '[1767225600000]', '{"2026-01-01 00:00:00+00"}'),
    ('time', '3600000', '01:00:00'),
    ('interval', '90000000', '25:00:00')) AS cases (type, sent, expected);
SELECT plain('timetz', '3600000', 'bad: Use a time column');
SELECT plain('timetz', '"10:30:00 GMT+2"', '10:30:00+02');
SELECT plain('timetz', '[10, 30, "GMT+2"]', '10:30:00+02');
SELECT plain('timetz', '"10:30:00 UTC-03:30"', '10:30:00-03:30');
SELECT plain('time', '3600000', 'bad: "epoch_unit"', '{"epoch_unit": "s"}');
SELECT debezium('date', '1767225600000', 'bad: "epoch_unit"');
SELECT debezium('date', '1767225600000', '2026-01-01', :ms);
SELECT debezium('date', '-86400000', '1969-12-31', :ms);
SELECT debezium('date', '20454', '2026-01-01', :ms);
SELECT debezium('date', '-2147472692', 'infinity', :ms);

-- Debezium's DATETIME is a wall clock, with a schema or without.
SELECT described('timestamptz', 'int64', 'time.Timestamp', '1767254400000',
                 '2026-01-01 00:00:00+00', :shanghai);
SELECT debezium('timestamptz', '1767254400000', '2026-01-01 00:00:00+00', :shanghai);
SELECT debezium('timestamptz[]', '[1767254400000]', '{"2026-01-01 00:00:00+00"}', :shanghai);
SELECT debezium('timestamp', '1767254400000', '2026-01-01 08:00:00', :shanghai);
SELECT debezium('timestamptz', '1767254400000', '2026-01-01 08:00:00+00', :ms);
SELECT debezium('timestamptz', '"2026-01-01T08:00:00Z"', '2026-01-01 08:00:00+00', :shanghai);
SELECT debezium('timestamp', '20260304093015', '1970-08-23 11:51:44.093015', '{"epoch_unit": "us"}');
SELECT plain('timestamptz', '1767254400000', '2026-01-01 08:00:00+00', :shanghai);

SELECT is(load_record('timestamptz', record, options, envelope), expected, description) FROM (VALUES
    ('flattened', '{"id": 1, "v": 1767254400000}', :shanghai::jsonb, '2026-01-01 00:00:00+00',
     'a number in a flattened row is a wall clock'),
    ('flattened', '{"id": 1, "__source_ts_ms": 1767254400000}',
     :shanghai::jsonb || '{"paths": {"v": ["__source_ts_ms"]}}', '2026-01-01 08:00:00+00',
     'the time of a flattened event is an instant'),
    ('debezium', '{"op": "c", "after": {"id": 1}, "source": {"ts_ms": 1767254400000}}',
     :shanghai::jsonb || '{"paths": {"v": ["$event", "source", "ts_ms"]}}', '2026-01-01 08:00:00+00',
     'the time of the change at its source is an instant'),
    ('debezium', '{"op": "c", "after": "{\"id\": 1, \"v\": 1767254400000}",
                   "source": {"connector": "mongodb"}}', :shanghai, '2026-01-01 08:00:00+00',
     'a number in a MongoDB document is an instant'),
    ('debezium', '{"schema": {"type": "struct", "fields": [{"field": "after", "type": "struct",
                                  "fields": [{"field": "v", "type": "int64"}]}]},
                   "payload": {"op": "c", "after": {"id": 1, "v": 1767254400000}}}', :shanghai,
     '2026-01-01 08:00:00+00', 'a number that its schema calls a plain integer is an instant'),
    ('maxwell', '{"type": "insert", "data": {"id": 1, "v": 1767254400000}}', :shanghai,
     '2026-01-01 08:00:00+00', 'a number from Maxwell is an instant'))
    AS cases (envelope, record, options, expected, description);

CREATE TYPE shipment AS (at timestamptz);
CREATE TYPE change AS (op text, after shipment, ts_ms timestamptz);
CREATE TABLE changes OF change;
CREATE FUNCTION keep(v change) RETURNS void LANGUAGE sql AS 'INSERT INTO changes SELECT (v).*';
SELECT kafkastream.create_stream('changes', server => 'kafka', topic => 't', processor => 'keep',
                                 envelope => 'debezium', format_options => :shanghai,
                                 paused => true) \gset
SELECT kafkastream.feed('changes',
                        '{"op": "c", "after": {"at": 1767254400000}, "ts_ms": 1767254400000}') \gset
SELECT is(ARRAY[(after).at, ts_ms], '{2026-01-01 00:00Z, 2026-01-01 08:00Z}',
          'the time of the event itself stays an instant') FROM changes;

CREATE TABLE shipments (at timestamptz PRIMARY KEY);
SELECT kafkastream.create_stream('shipments', server => 'kafka', topic => 't',
                                 target => 'shipments', envelope => 'debezium',
                                 format_options => :shanghai, paused => true) \gset
SELECT kafkastream.feed('shipments', '{"op": "c", "after": {"at": 1767254400000}}') \gset
SELECT kafkastream.feed('shipments', '{"op": "c", "after": {"at": 1767258000000}}') \gset
SELECT kafkastream.feed('shipments', NULL::text, '{"at": 1767254400000}') \gset
SELECT results_eq('TABLE shipments', $$VALUES (timestamptz '2026-01-01 01:00Z')$$,
                  'a wall clock in a key finds the row that the same number made');

SELECT described(type, 'string', 'time.' || name, sent, expected, :paris) FROM (VALUES
    ('timestamp', 'IsoTimestamp', '"2026-03-04T09:30:15Z"', '2026-03-04 09:30:15'),
    ('timestamp', 'IsoTimestamp', '"2026-03-04T09:30Z"', '2026-03-04 09:30:00'),
    ('timestamptz', 'IsoTimestamp', '"2026-03-04T09:30:15Z"', '2026-03-04 08:30:15+00'),
    ('text', 'IsoTimestamp', '"2026-03-04T09:30:15Z"', '2026-03-04T09:30:15Z'),
    ('timestamp', 'ZonedTimestamp', '"2026-03-04T09:30:15Z"', '2026-03-04 10:30:15'),
    ('date', 'IsoDate', '"2026-03-04Z"', '2026-03-04'),
    ('timestamp', 'IsoDate', '"2026-03-04Z"', '2026-03-04 00:00:00'),
    ('timestamptz', 'IsoDate', '"2026-03-04Z"', '2026-03-03 23:00:00+00'),
    ('time', 'IsoTime', '"09:30:15.12Z"', '09:30:15.12'),
    ('interval', 'IsoTime', '"09:30:15.12Z"', '09:30:15.12')) AS cases (type, name, sent, expected);

SELECT described(type, 'int32', 'time.Year', '2026', expected, :ms) FROM (VALUES
    ('date', 'bad: Use an integer column'), ('timestamp', 'bad: it is a year'),
    ('time', 'bad: cannot read'), ('interval', 'bad: cannot read'),
    ('smallint', '2026'), ('numeric', '2026'), ('text', '2026'), ('jsonb', '2026'))
    AS cases (type, expected);

-- MySQL's TIME runs from -838:59:59 to 838:59:59.
SELECT described(type, 'int64', 'time.MicroTime', sent, expected) FROM (VALUES
    ('text', '90000000000', '25:00:00'),
    ('text', '-3020399500000', '-838:59:59.5'),
    ('text', '3600000001', '01:00:00.000001'),
    ('jsonb', '90000000000', '"25:00:00"'),
    ('time(0)', '3600500000', '01:00:01'),
    ('time', '86400000000', '24:00:00'),
    ('time', '86400000001', 'bad: Use an interval column'),
    ('time', '-1', 'bad: Use an interval column'),
    ('interval', '90000000000', '25:00:00'),
    ('interval', '-1800000000', '-00:30:00')) AS cases (type, sent, expected);

-- The session's IntervalStyle has no say.
SET LOCAL IntervalStyle = sql_standard;
SELECT plain('interval', sent, expected) FROM (VALUES
    -- .NET
    ('"1.12:00:00"', '1 day 12:00:00'),
    ('"-1.12:00:00.5000000"', '-1 days -12:00:00.5'),
    ('"1:12:00:00.0000000"', '1 day 12:00:00'),
    ('"-00:30:00"', '-00:30:00'),
    ('"-P1DT2H"', '-1 days -02:00:00'),
    -- ps
    ('"1-02:03:04"', '1 day 02:03:04'),
    -- Go
    ('"1h30m0.5s"', '01:30:00.5'),
    ('"-1h30m0s"', '-01:30:00'),
    ('"-2m3s"', '-00:02:03'),
    ('"1.5ms"', '00:00:00.0015'),
    ('"2.25µs"', '00:00:00.000002'),
    ('"900ns"', '00:00:00.000001'),
    ('"90ns"', '00:00:00'),
    -- Java and Protobuf
    ('"PT-1M-30.5S"', '-00:01:30.5'),
    ('{"seconds": -91, "nanos": 500000000}', '-00:01:30.5'),
    ('"-90.5s"', '-00:01:30.5'),
    -- Python
    ('"1 day, 12:00:00"', '1 day 12:00:00'),
    ('"-1 day, 23:00:00"', '-1 days +23:00:00'),
    -- PostgreSQL
    ('"1.5 days"', '1 day 12:00:00'),
    ('"-1-2"', '-1 years -2 mons'),
    ('"-1 days +02:00:00"', '-1 days +02:00:00'),
    ('"12:30.5"', '00:12:30.5'),
    ('"-"', 'bad: invalid input'),
    ('[1, 2]', 'bad: an array')) AS cases (sent, expected);
SELECT plain('interval[]', '"{-1 day 23:00:00}"', '{"-1 days +23:00:00"}');
SELECT is(current_setting('IntervalStyle'), 'sql_standard', 'the session keeps its style');

SELECT * FROM finish();
ROLLBACK;
