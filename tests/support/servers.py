"""Private servers on loopback: Redis, PostgreSQL, and a proxy that adds a network's delay."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from tests.support.waiting import until

TOOLS = Path(os.environ.get("DISPATCH_TEST_TOOLS", Path(__file__).parents[2] / ".tools"))


def require(found, name):
    """Skip a test whose real part is not installed, unless the real parts are required, as in CI."""
    if found:
        return found
    import pytest

    if os.environ.get("DISPATCH_TEST_REQUIRE"):
        pytest.fail(f"{name} is required, and is not installed")
    pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Redis:
    def __init__(self, *options, host="127.0.0.1"):
        self.program = require(shutil.which("redis-server"), "redis-server")
        self.host, self.port, self.options = host, free_port(), options
        self.url = f"redis://{host}:{self.port}/0"
        self.process = None

    def start(self):
        options = [option.format(port=self.port) for option in self.options]
        command = [self.program, "--bind", self.host, "--port", str(self.port), "--save", "", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=tempfile.gettempdir())
        until(lambda: is_listening(self.port, self.host), what="Redis")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def flush(self):
        import redis

        with redis.Redis(self.host, self.port) as client:
            client.flushall()


class Postgres:
    def __init__(self, *, durable=False, host="127.0.0.1"):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs = Path(require(debian[-1] if debian else shutil.which("initdb"), "PostgreSQL")).parent
        self.host, self.port, self.durable = host, free_port(), durable
        self.folder = Path(tempfile.mkdtemp(prefix="dispatch-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if self.user is not None:
            os.chown(self.folder, self.user, -1)
        self._run(
            "initdb", "--username=dispatch", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"
        )

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -c fsync={'on' if self.durable else 'off'}"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        return self

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        import psycopg

        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://dispatch@{self.host}:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs / program, f"--pgdata={self.folder / 'data'}", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


class DelayProxy:
    """Adds a round-trip time to every connection to a server. It is started and removed by `with`."""

    host = "127.0.0.1"

    def __init__(self, server, round_trip_ms):
        self.server, self.round_trip_ms = server, round_trip_ms

    def __enter__(self):
        with socket.create_server((self.host, 0), backlog=512) as listener:
            self.port = listener.getsockname()[1]
            descriptor = listener.fileno()
            relay = Path(__file__).with_name("delay_relay.py")
            arguments = [descriptor, self.server.host, self.server.port, self.round_trip_ms / 1000]
            command = [sys.executable, "-I", relay, *map(str, arguments)]
            self.process = subprocess.Popen(
                command, pass_fds=[descriptor], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        assert self.process.stdout.readline(), "the delay proxy has ended"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def url_for(self, url):
        """One of the server's URLs, changed to go through this proxy."""
        address = f"{self.server.host}:{self.server.port}/"
        assert address in url, f"{url} is not at {address}"
        return url.replace(address, f"{self.host}:{self.port}/")
