"""Private servers on loopback: Redis, PostgreSQL, PgBouncer, and a proxy that adds a network's delay."""

import copy
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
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


def _user_and_folder(name):
    """For a server that refuses to run as root: who runs it, if not we, and a new folder of theirs."""
    folder = Path(tempfile.mkdtemp(prefix=f"dispatch-{name}-"))
    if os.geteuid() != 0:
        return None, folder
    user = pwd.getpwnam("nobody").pw_uid
    os.chown(folder, user, -1)
    return user, folder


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
        self.user, self.folder = _user_and_folder("postgres")
        self._run(
            "initdb", "--username=dispatch", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"
        )

    def start(self):
        options = f"-h {self.host} -p {self.port} -k '' -c fsync={'on' if self.durable else 'off'}"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        return self

    def use_tls(self, certificate, key):
        """Call this before `start`."""
        data = self.folder / "data"
        for source, name in ((certificate, "server.crt"), (key, "server.key")):
            shutil.copyfile(source, data / name)
            os.chown(data / name, data.stat().st_uid, -1)
            (data / name).chmod(0o600)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    @contextmanager
    def standby(self):
        """A read-only copy of this server, on a port of its own."""
        standby = copy.copy(self)
        standby.port = free_port()
        standby.user, standby.folder = _user_and_folder("standby")
        source = f"--dbname=postgresql://dispatch@{self.host}:{self.port}"
        standby._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        try:
            yield standby.start()
        finally:
            standby.remove()

    def new_database(self, encoding="UTF8"):
        import psycopg

        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://dispatch@{self.host}:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs / program, f"--pgdata={self.folder / 'data'}", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


class Proxy:
    """What stands in front of a server. It is started and removed by `with`."""

    host = "127.0.0.1"

    def __init__(self, server, port):
        self.server, self.port = server, port

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.remove()

    def url_for(self, url):
        """One of the server's URLs, changed to go through this proxy."""
        address = f"{self.server.host}:{self.server.port}/"
        assert address in url, f"{url} is not at {address}"
        return url.replace(address, f"{self.host}:{self.port}/")


class PgBouncer(Proxy):
    """In transaction mode, for every database of a `Postgres`. Keywords are more of its settings."""

    def __init__(self, postgres, **settings):
        super().__init__(postgres, free_port())
        self.program = require(shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), "PgBouncer")
        self.user, self.folder = _user_and_folder("pgbouncer")
        self.process = None
        settings = {
            "listen_addr": self.host,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "trust",
            "auth_file": "users",
            "logfile": "log",
            "pool_mode": "transaction",
            # By default a lone client keeps getting the same session, which would hide that it relies on it.
            "server_round_robin": 1,
            # The default keeps clients out for 15 s after a restart of PostgreSQL.
            "server_login_retry": 1,
        } | settings
        lines = ["[databases]", f"* = host={postgres.host} port={postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        for name, text in {"pgbouncer.ini": "\n".join(lines), "users": '"dispatch" ""'}.items():
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)

    def start(self):
        command = [self.program, "--quiet", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, user=self.user, cwd=self.folder)
        until(lambda: self.process.poll() is not None or is_listening(self.port), what="PgBouncer")
        assert self.process.poll() is None, "PgBouncer did not start"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder)


class DelayProxy(Proxy):
    """Adds a round-trip time to every connection to a server, or to another proxy."""

    def __init__(self, server, round_trip_ms):
        self._listener = socket.create_server((self.host, 0), backlog=512)
        super().__init__(server, self._listener.getsockname()[1])
        self.round_trip_ms = round_trip_ms
        self.process = None

    def start(self):
        with self._listener:
            descriptor = self._listener.fileno()
            relay = Path(__file__).with_name("delay_relay.py")
            command = [sys.executable, "-I", relay, str(descriptor), self.server.host, str(self.server.port)]
            self.process = subprocess.Popen(
                command, pass_fds=[descriptor], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        self.set_round_trip(self.round_trip_ms)
        return self

    def set_round_trip(self, milliseconds):
        """It applies to open connections too."""
        print(milliseconds / 1000, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline(), "the delay proxy has ended"
        self.round_trip_ms = milliseconds

    def remove(self):
        self.process.kill()
        self.process.communicate()
