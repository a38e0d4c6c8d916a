"""Has pgspot look for search_path holes in the install and upgrade scripts."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pglast import ast, parse_sql
from pglast.stream import RawStream

from harness.system import ROOT

FOLDERS = [ROOT / "src/sql", ROOT / "src/orders"]

# An upgrade must replace views in place, since users' objects depend on them. The server lets an
# extension's script replace only a view that belongs to the extension.
IGNORED = ["--ignore", "PS015"]


def with_standard_bodies_bare(script):
    """pgspot gives up at a function with a RETURN or BEGIN ATOMIC body.

    Such a body's names are bound by the script's search_path, so it is shown as a statement of the
    script.
    """
    script = re.sub(r"(?m)^\\", "--", script)
    for raw in reversed(parse_sql(script)):
        function = raw.stmt
        if not isinstance(function, ast.CreateFunctionStmt) or not function.sql_body:
            continue
        if isinstance(function.sql_body, ast.ReturnStmt):
            bare = f"SELECT {RawStream()(function.sql_body.returnval)}"
        else:
            bare = "; ".join(RawStream()(statement) for statement in function.sql_body[0])
        start, end = raw.stmt_location, raw.stmt_location + raw.stmt_len
        lines = script.count("\n", start, end) - bare.count("\n")
        script = script[:start] + "\n" * lines + bare + script[end:]
    return script


def is_clean(parts):
    """The parts together make one script."""
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
        script.write(with_standard_bodies_bare("".join(part.read_text() for part in parts)))
        script.flush()
        command = [Path(sys.executable).with_name("pgspot"), *IGNORED, script.name]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        names = " ".join(str(part.relative_to(ROOT)) for part in parts)
        print(f"In `cat {names}`:\n{result.stdout}{result.stderr}")
    return result.returncode == 0


def check(files):
    """Whether the scripts of every extension that has one of these files are clean."""
    scripts = []
    for folder in FOLDERS:
        if any(file.resolve().is_relative_to(folder) for file in files):
            scripts.append(sorted(folder.glob("[0-9]*.sql")))
            scripts += [[upgrade] for upgrade in sorted(folder.glob("*--*--*.sql"))]
            scripts += [sorted(parts.glob("*.sql")) for parts in folder.glob("from-*")]
    return all(list(map(is_clean, scripts)))
