"""The machine: commands, the unprivileged user, scratch directories and ports."""

import contextlib
import os
import pwd
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# PostgreSQL refuses to run as root.
SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

_port_claims = []


class CommandError(Exception):
    """A command failed. The message holds what it printed."""


def run(*command, check=True, **options):
    """Run a command and return its standard output."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, capture_output=True, text=True, errors="replace", check=False, **options
    )
    if check and result.returncode != 0:
        raise CommandError(f"{shlex.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def as_server_user(*command):
    """The command line that runs a command as the user that PostgreSQL runs as."""
    if SERVER_USER is None:
        return list(command)
    ids = [f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}", "--clear-groups"]
    return ["setpriv", *ids, *command]


def give_to_server_user(path):
    if SERVER_USER is not None:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)


def start_daemon(command, log_path, *, orphan_signal, unprivileged=False, env=None):
    """Start a server that Ctrl-C does not reach and that cannot outlive the calling thread."""
    words = ["setpriv", f"--pdeathsig={orphan_signal}", *command]
    with log_path.open("ab") as log:
        return subprocess.Popen(
            as_server_user(*words) if unprivileged else words,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=log_path.parent,
            env=env,
            start_new_session=True,
        )


class Daemon:
    """As a context manager it is running inside the block, and is gone after it.

    A subclass has `start()` and `destroy()`.
    """

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *_):
        self.destroy()


def process_stat(pid):
    """The fields of /proc/PID/stat that follow the command's name; the state comes first."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def processor_seconds(*pids):
    """User and system time, of all threads."""
    ticks = sum(int(field) for pid in pids for field in process_stat(pid)[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def is_alive(pid):
    try:
        return process_stat(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextlib.contextmanager
def frozen(pid):
    """Inside the block the process does nothing, and answers no signal."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def make_directory(parent, prefix):
    """A new directory that the server's user can enter."""
    path = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=parent))
    path.chmod(0o755)
    return path


@contextlib.contextmanager
def scratch_directory():
    """Not under TMPDIR, which may be closed to the server's user or too long for a socket."""
    path = make_directory("/tmp", "kafkastream")
    try:
        yield path
    finally:
        shutil.rmtree(path)


def free_port():
    """A loopback port that stays ours while its server is down.

    It lies below the range that the kernel gives to clients, and an abstract socket named after
    it keeps other runs of the harness away until this process ends.
    """
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0kafkastream-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port


def is_open(port):
    """Whether a server listens on this loopback port."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unwind_on_termination():
    """Make SIGTERM and SIGHUP run clean-up code, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def run_main(main):
    """Exit with the status that `main` returns, without a traceback for expected failures."""
    unwind_on_termination()
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
