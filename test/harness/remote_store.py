"""Sets up docs/examples/remote_store, for its test and its benchmark."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "docs/examples/remote_store"


def create_store(server):
    """A session on a new database of the remote server."""
    store = server.create_database(extension=False)
    store.execute((EXAMPLE / "store.sql").read_text())
    return store


def install_processors(db, store):
    db.execute(
        """CREATE EXTENSION dblink;
           CREATE SERVER store FOREIGN DATA WRAPPER dblink_fdw
               OPTIONS (host %s, port %s, dbname %s);
           CREATE USER MAPPING FOR CURRENT_USER SERVER store OPTIONS (user %s)""",
        str(store.server.directory),
        str(store.server.port),
        store.dbname,
        store.user,
    )
    db.execute((EXAMPLE / "processors.sql").read_text())
