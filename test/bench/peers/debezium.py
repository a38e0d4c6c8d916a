"""What Debezium's PostgreSQL connector and Connect's JSON converter write for orders."""

import base64
import json

from bench import loading


def field(name, kind, logical=None, *, optional=True, **more):
    named = {"name": logical, "version": 1} if logical else {}
    return {"type": kind, "optional": optional, **named, **more, "field": name}


def struct(fields, name, *, optional=False, **more):
    return {"type": "struct", "fields": fields, "optional": optional, "name": name, **more}


KEY = [field("id", "int64", optional=False)]
ROW = [
    *KEY,
    field("customer", "string", "io.debezium.data.Uuid"),
    field("quantity", "int32"),
    field(
        "price",
        "bytes",
        "org.apache.kafka.connect.data.Decimal",
        parameters={"scale": "2", "connect.decimal.precision": "10"},
    ),
    field("placed_at", "string", "io.debezium.time.ZonedTimestamp"),
    field("note", "string"),
]
SNAPSHOTS = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
SOURCE = [
    *(field(name, "string", optional=False) for name in ("version", "connector", "name")),
    field("ts_ms", "int64", optional=False),
    field(
        "snapshot",
        "string",
        "io.debezium.data.Enum",
        parameters={"allowed": SNAPSHOTS},
        default="false",
    ),
    field("db", "string", optional=False),
    field("sequence", "string"),
    *(field(name, "int64") for name in ("ts_us", "ts_ns")),
    *(field(name, "string", optional=False) for name in ("schema", "table")),
    *(field(name, "int64") for name in ("txId", "lsn", "xmin")),
]
TRANSACTION = [
    field("id", "string", optional=False),
    *(field(name, "int64", optional=False) for name in ("total_order", "data_collection_order")),
]


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def prefixes(table):
    """What each key and each value of the table starts with: all but the payload and a brace."""
    name = f"shop.public.{table}"
    envelope = [
        *(struct(ROW, f"{name}.Value", optional=True, field=side) for side in ("before", "after")),
        struct(SOURCE, "io.debezium.connector.postgresql.Source", version=1, field="source"),
        struct(TRANSACTION, "event.block", optional=True, version=1, field="transaction"),
        field("op", "string", optional=False),
        *(field(name, "int64") for name in ("ts_ms", "ts_us", "ts_ns")),
    ]
    schemas = struct(KEY, f"{name}.Key"), struct(envelope, f"{name}.Envelope", version=2)
    return [b'{"schema":%s,"payload":' % compact(schema) for schema in schemas]


def payloads(table, op, order, number):
    """Those of the key and of the value, for the source's change of that number."""
    cents = int(order["price"].scaleb(2))
    row = order | {
        "price": base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, "big")).decode(),
        "placed_at": order["placed_at"].strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    }
    ms, lsn = int(loading.START.timestamp()) * 1000 + number, 24_000_000 + 256 * number
    times = {"ts_ms": ms, "ts_us": ms * 1000, "ts_ns": ms * 1_000_000}
    source = {
        "version": "3.3.1.Final",
        "connector": "postgresql",
        "name": "shop",
        "ts_ms": ms,
        "snapshot": "false",
        "db": "shop",
        "sequence": f'["{lsn - 256}","{lsn}"]',
        **times,
        "schema": "public",
        "table": table,
        "txId": 1000 + number,
        "lsn": lsn,
        "xmin": None,
    }
    event = {"before": None, "after": row, "source": source, "transaction": None, "op": op, **times}
    return compact({"id": order["id"]}), compact(event)
