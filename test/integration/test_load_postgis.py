"""Shapes load into the types of a real PostGIS."""

import base64
import json
import re
import struct

import pytest

from harness import cache
from harness.postgres import Postgres
from harness.system import run
from loading import Table

POINT = struct.pack("<BIdd", 1, 1, 1.5, 2)


def unpack_postgis(major):
    """The packages are only unpacked, with the libraries that this system lacks."""

    def fill(path):
        wanted = [f"postgresql-{major}-postgis-3", f"postgresql-{major}-postgis-3-scripts"]
        plan = run("apt-get", "install", "--simulate", "--no-install-recommends", *wanted)
        print(f"Unpacking PostGIS, into {path}")
        path.mkdir()
        run("apt-get", "download", *wanted, *re.findall(r"(?m)^Inst (\S+)", plan), cwd=path)
        for package in path.glob("*.deb"):
            run("dpkg-deb", "--extract", package, path)
            package.unlink()

    return cache.cached(f"postgis-{major}", fill)


@pytest.fixture(scope="module")
def shared_postgres(stage):
    """In this file, the server behind `offline_db` can load PostGIS."""
    if stage.build.conda_server:
        pytest.skip("the system's PostGIS is built for the system's PostgreSQL")
    major = re.search(r"\d+", run(stage.pg_config, "--version"))[0]
    root = unpack_postgis(major)
    extension = root / f"usr/share/postgresql/{major}/extension"
    links = {
        stage.path("pkglibdir") / "postgis-3.so": f"usr/lib/postgresql/{major}/lib/postgis-3.so",
        stage.path("sharedir") / "extension/postgis.control": extension / "postgis-3.control",
    }
    for script in extension.glob("postgis--*.sql"):
        links[stage.path("sharedir") / "extension" / script.name] = script
    for link, target in links.items():
        if not link.exists():
            link.symlink_to(root / target)

    class WithLibraries(Postgres):
        def environment(self):
            libraries = ":".join(map(str, root.glob("usr/lib/*-linux-*")))
            return super().environment() | {"LD_LIBRARY_PATH": libraries}

    with WithLibraries(stage) as server:
        yield server


def shape(wkb, srid):
    return {"wkb": base64.b64encode(wkb).decode(), "srid": srid}


@pytest.mark.parametrize("type_name", ["geometry", "geography"])
def test_debeziums_shapes_keep_their_coordinate_system(offline_db, type_name):
    offline_db.execute("CREATE EXTENSION postgis")
    table = Table(offline_db, f"v {type_name}")
    default = "SRID=4326;" if type_name == "geography" else ""
    for sent, expected in [
        (shape(POINT, 4326), "SRID=4326;POINT(1.5 2)"),
        (shape(POINT, 4269) | {"x": 1.5, "y": 2}, "SRID=4269;POINT(1.5 2)"),
        (shape(POINT, None), default + "POINT(1.5 2)"),
        (shape(struct.pack(">BIdd", 0, 1, 1.5, 2), 4269), "SRID=4269;POINT(1.5 2)"),
        (shape(struct.pack("<BIddd", 1, 1001, 1.5, 2, 3), 4269), "SRID=4269;POINT(1.5 2 3)"),
        (shape(struct.pack("<BIIdd", 1, 0x20000001, 4269, 1.5, 2), 4269), "SRID=4269;POINT(1.5 2)"),
        ("SRID=4269;POINT(1.5 2)", "SRID=4269;POINT(1.5 2)"),
        (POINT.hex(), default + "POINT(1.5 2)"),
    ]:
        assert table.load({"v": sent}, "ST_AsEWKT(v)") == [(expected,)], sent

    for sent in [shape(POINT[:-1], 4326), shape(b"\1", 4326), shape(POINT, "x"), {"wkb": 1}, "x"]:
        assert re.match('22... field "v', table.refusal({"v": sent})), sent


def test_geojson_loads_and_a_columns_own_srid_is_enforced(offline_db):
    offline_db.execute("CREATE EXTENSION postgis")
    table = Table(offline_db, "v geometry(Point, 4326)")
    geojson = {"type": "Point", "coordinates": [1.5, 2]}
    for sent in [geojson, json.dumps(geojson)]:
        assert table.load({"v": sent}, "ST_AsEWKT(v)") == [("SRID=4326;POINT(1.5 2)",)]
    assert "does not match column SRID" in table.refusal({"v": shape(POINT, 4269)})
