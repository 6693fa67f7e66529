"""A throwaway PostgreSQL server on loopback, for the tests and the benchmarks."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg

MISSING = "no PostgreSQL server on PATH, in /usr/lib/postgresql/*/bin or in ~/.cache/tackroom-dev/postgres/bin"


def binaries():
    folders = [os.environ.get("PATH", ""), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    cache = os.environ.get("TACKROOM_DEV_CACHE") or os.path.expanduser("~/.cache/tackroom-dev")
    folders.append(os.path.join(cache, "postgres/bin"))
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    return initdb and Path(initdb).resolve().parent


@contextlib.contextmanager
def server():
    """Yields a function that makes an empty database and returns its URL."""
    programs = binaries()
    # Not in TMPDIR, which the tests make private: the server may run as another user.
    with tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp") as folder:
        how = {"cwd": folder, "stdin": subprocess.DEVNULL, "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            how |= {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(folder, 65534, 65534)
            if not all(parent.stat().st_mode & 0o001 for parent in programs.parents):  # under root's home
                programs = shutil.copytree(programs.parent, Path(folder, "prefix"), symlinks=True) / "bin"
        initdb = [programs / "initdb", "-D", "data", "-U", "tackroom", "-A", "trust", "-E", "UTF8", "--no-sync"]
        made = subprocess.run(initdb, capture_output=True, text=True, **how)
        assert made.returncode == 0, made.stderr
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        log = Path(folder, "log")
        with log.open("w") as output:
            options = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "-N", "200"]
            process = subprocess.Popen([programs / "postgres", *options], stdout=output, stderr=output, **how)
        root = f"postgresql://tackroom@127.0.0.1:{port}"

        def create():
            name = f"board_{uuid.uuid4().hex}"
            with psycopg.connect(f"{root}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{root}/{name}"

        try:
            while True:
                assert process.poll() is None, log.read_text()
                with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{root}/postgres"):
                    break
                time.sleep(0.1)
            yield create
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
