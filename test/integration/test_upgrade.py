"""ALTER EXTENSION UPDATE and pg_upgrade keep all that is stored."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

from dependants import Dependants, customize
from harness import servers, sources
from harness.build import Build
from harness.manual import examples, psql
from harness.postgres import Postgres
from harness.stage import staged
from harness.system import ROOT, as_server_user, run
from output import publisher
from populated import DISABLED, Populated, disable, set_enabled
from test_other_extensions import take_over

# Some of these compile two source trees.
pytestmark = pytest.mark.timeout(1200)

UPDATE, RECOVER = examples("docs/upgrading.md")

CATALOG = Path(__file__).with_name("catalog.sql").read_text()

NEW_COLUMN = "ALTER TABLE kafkastream_internal.dead_letter ADD note text;\n"
NEW_VIEW = "CREATE VIEW kafkastream_orders.roots AS SELECT root_id FROM kafkastream_orders.fills;\n"


@contextlib.contextmanager
def old_database(tree, broker):
    """A database at the tree's version, on a server that has that version's example in C."""
    with staged(Build(source=tree, extra_cflags="-O0")) as stage:
        stage.install_module(tree / "docs/examples/c_processor")
        stage.install_module(Path(__file__).with_name("hook_modules"))
        with Postgres(stage, {"shared_preload_libraries": "kafkastream,takeover"}) as server:
            db = server.create_database(broker=broker)
            db.execute("CREATE EXTENSION kafkastream_orders")
            yield db
            assert not server.crashed()


def check_waiting_for_update(db, new_version):
    """Every view can be read, and those of streams and publishers name both versions."""
    old_version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'kafkastream'")
    message = f"is at version {old_version}, but the loaded library is version {new_version}"
    set_enabled(db, "on")
    db.wait_for_status("audit", state="retrying")
    db.server.wait_for_log(message)
    assert message in db.status("audit").last_error
    assert message in publisher(db).last_error
    for view in db.column("SELECT viewname FROM pg_views WHERE schemaname = 'kafkastream'"):
        db.rows(f"SELECT r::text FROM kafkastream.{view} r")
    assert 'state="retrying"} 1' in db.call("metrics")
    disable(db)


def restore_from_dump(db):
    copy = db.server.create_database(extension=False)
    psql(copy, db.server.client("pg_dump", dbname=db.dbname))
    return copy


def check_update(db, new_tree, make_topic, before_update=lambda: None):
    server = db.server
    dependants = Dependants(db, make_topic())
    populated = Populated(db, make_topic)
    dependants.produce()
    restored = restore_from_dump(db)
    server.stop()
    server.stage.install(Build(source=new_tree))
    server.start()

    check_waiting_for_update(db, sources.version(new_tree))
    before_update()
    psql(db, UPDATE)
    db.execute("CREATE FUNCTION add_to_tally(overload date) RETURNS void LANGUAGE sql AS ''")

    fresh = server.create_database()
    fresh.execute("CREATE EXTENSION kafkastream_orders")
    customize(fresh)
    updated, created = set(db.column(CATALOG)), set(fresh.column(CATALOG))
    assert f"kafkastream {sources.version(new_tree)}" in updated
    assert updated == created, "the upgrade differs from a new installation"

    psql(restored, UPDATE)
    for copy in (restored, restore_from_dump(restored)):
        assert set(copy.column(CATALOG)) == created, "a copy differs from a new installation"
        populated.check_copy(copy)

    populated.check(db)
    db.catch_up("in_c")
    dependants.check(db, records=20)

    copy = restore_from_dump(db)
    assert set(copy.column(CATALOG)) == created, "the dump differs from a new installation"
    dependants.check(copy, records=20)


def test_update_from_0_1_0_keeps_everything_and_its_notes_recover_hidden_rows(broker, make_topic):
    commit = sources.earlier_versions().get("0.1.0")
    if not commit:
        pytest.skip("version 0.1.0 is not in this tree's history")
    with old_database(sources.cached_tree(commit), broker) as db:
        readings = make_topic()
        readings.produce({"n": n} for n in range(100))
        db.execute("CREATE TABLE readings (id int GENERATED ALWAYS AS IDENTITY, n int)")
        take_over(db, "readings")
        db.create_stream("readings", readings, target="readings")
        db.catch_up("readings")
        assert db.count("readings") == 0

        check_update(db, ROOT, make_topic, before_update=lambda: psql(db, RECOVER))

        readings.produce({"n": n} for n in range(100, 200))
        db.catch_up("readings")
        assert db.column("SELECT n FROM readings ORDER BY n") == list(range(200))
        assert db.count("ONLY readings") == 0


@pytest.mark.slow
def test_update_from_the_previous_version_keeps_everything(broker, make_topic):
    commit = os.environ.get("UPGRADE_FROM") or next(iter(sources.earlier_versions().values()), None)
    if not commit:
        pytest.skip("there is no earlier version; UPGRADE_FROM names a commit to start from")
    with old_database(sources.cached_tree(commit), broker) as db:
        check_update(db, ROOT, make_topic)


@pytest.fixture(scope="module")
def next_release(tmp_path_factory):
    """next_release(script): a tree whose version adds a column and a view, with that script."""
    tree = sources.copy(tmp_path_factory.mktemp("next"))
    old = sources.version()
    for parts in list(tree.glob("src/sql/from-*")):
        joined = "".join(part.read_text() for part in sorted(parts.glob("*.sql")))
        older = parts.name.removeprefix("from-")
        parts.with_name(f"kafkastream--{older}--{old}.sql").write_text(joined)
        shutil.rmtree(parts)
    control = tree / sources.CONTROL
    control.write_text(control.read_text().replace(f"'{old}'", f"'{old}.1'"))
    (tree / "src/sql/99_next.sql").write_text(NEW_COLUMN)
    (tree / "src/orders/99_next.sql").write_text(NEW_VIEW)
    (tree / f"src/orders/kafkastream_orders--{old}--{old}.1.sql").write_text(NEW_VIEW)

    def with_script(script):
        (tree / f"src/sql/kafkastream--{old}--{old}.1.sql").write_text(script)
        return tree

    return with_script


@pytest.mark.slow
def test_update_to_a_next_release_keeps_everything(next_release, broker, make_topic):
    with old_database(ROOT, broker) as db:
        check_update(db, next_release(NEW_COLUMN), make_topic)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("", "differs from a new installation"),
        (
            NEW_COLUMN + "DELETE FROM kafkastream_internal.dedup;",
            "changed the number of dedup state",
        ),
    ],
    ids=["forgets a column", "loses rows"],
)
def test_a_faulty_upgrade_script_is_noticed(next_release, broker, make_topic, script, complaint):
    with old_database(ROOT, broker) as db, pytest.raises(AssertionError, match=complaint):
        check_update(db, next_release(script), make_topic)


def enable_checksums(server):
    """pg_upgrade needs the two clusters to agree, and initdb turns them on only from 18."""
    if int(server.stage.build.server_version[:2]) < 18:
        command = [server.stage.bindir / "pg_checksums", "--enable", "--no-sync", server.data]
        run(*as_server_user(*command), cwd=server.directory)


@pytest.mark.slow
@pytest.mark.sanitized(False)
def test_pg_upgrade_to_the_newest_server_keeps_everything(private_db, make_topic):
    populated = Populated(private_db, make_topic)
    old = private_db.server
    old.stop()

    newest = Build(major=max(servers.available()))
    with staged(newest) as stage, Postgres(stage, DISABLED) as new:
        new.stop()
        for server in (old, new):
            enable_checksums(server)
        options = ["-N", "-b", old.stage.bindir, "-d", old.data, "-D", new.data]
        command = [stage.bindir / "pg_upgrade", *options, "-p", old.port, "-P", new.port]
        run(*as_server_user(*command), cwd=new.directory, env=new.environment())
        new.start()
        populated.check(new.connect(private_db.dbname))
        assert not new.crashed()
