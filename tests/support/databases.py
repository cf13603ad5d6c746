"""Real database servers for tests and benchmarks, each on a free loopback port with its data in a temporary folder.

Import the fixtures that you need, and mark their tests `xdist_group(name)` so that one worker starts each server.
"""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

START_SECONDS = 90


class MissingServerError(Exception):
    pass


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def find_program(name):
    prefix = os.environ.get("NANOCHAIN_TEST_SERVERS")
    if not (path := shutil.which(name, path=prefix and Path(prefix, "bin"))):
        raise MissingServerError(
            f"{name} is not installed. Run .ci/servers PREFIX, and set NANOCHAIN_TEST_SERVERS=PREFIX."
        )
    return path


class Database:
    client = ""  # the module that talks to it
    stop_signal = signal.SIGTERM
    user = None

    def __init__(self):
        if not find_spec(self.client):
            raise MissingServerError(f"{self.client} is not installed. The 'dev' extra has it.")
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="nanochain-database-"))
        self.process = None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.close()
            raise

    def prepare(self):
        pass

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self.command())), stdout=output, stderr=output, cwd=self.folder, user=self.user
            )
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                socket.create_connection(("127.0.0.1", self.port), 1).close()
                self.ping(import_module(self.client))
                return
            except MissingServerError:
                raise
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()[-2000:]}") from error
                time.sleep(0.05)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(START_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class MongoDB(Database):
    client = "pymongo"

    @property
    def url(self):
        return f"mongodb://127.0.0.1:{self.port}"

    def command(self):
        listen = ["--bind_ip", "127.0.0.1", "--port", self.port, "--nounixsocket"]
        return [find_program("mongod"), "--dbpath", self.folder, "--wiredTigerCacheSizeGB", 2, *listen]

    def ping(self, pymongo):
        with pymongo.MongoClient(self.url, serverSelectionTimeoutMS=1000) as client:
            client.admin.command("ping")


class PostgreSQL(Database):
    client = "psycopg"
    stop_signal = signal.SIGINT  # SIGTERM waits for clients to leave.
    user = "nobody" if sys.platform != "win32" and os.geteuid() == 0 else None  # It refuses to run as root.

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale"]
        command = [find_program("initdb"), *options]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def command(self):
        return [find_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]

    def ping(self, psycopg):
        with psycopg.connect(self.url) as connection:
            if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
                raise MissingServerError("This PostgreSQL has no pgvector.")

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)  # As abrupt as a crash, but it takes its children along.
        self.process.wait()


class Redis(Database):
    client = "redis"

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def command(self):
        listen = ["--bind", "127.0.0.1", "--port", self.port]
        return [find_program("redis-server"), *listen, "--save", "", "--appendonly", "yes"]

    def ping(self, redis):
        with redis.Redis.from_url(self.url) as client:
            client.dbsize()
            if "vectorset" not in str(client.module_list()):
                raise MissingServerError("This Redis has no vector sets.")


class Chroma(Database):
    client = "httpx2"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        run = "import sys, chromadb_rust_bindings as chroma; chroma.cli(['chroma', *sys.argv[1:]])"
        return [sys.executable, "-c", run, "run", "--path", "data", "--host", "127.0.0.1", "--port", self.port]

    def ping(self, httpx2):
        httpx2.get(f"{self.url}/api/v2/heartbeat", trust_env=False).raise_for_status()


SERVERS = {"mongodb": MongoDB, "postgres": PostgreSQL, "redis": Redis, "chroma": Chroma}
_running = {}


def running(name):
    """This process's server of that kind, started on first use, however many modules import its fixture."""
    if name not in _running:
        try:
            _running[name] = SERVERS[name]()
        except MissingServerError as error:
            (pytest.fail if os.environ.get("NANOCHAIN_TEST_SERVERS") else pytest.skip)(str(error))
        atexit.register(_running[name].close)
    return _running[name]


@pytest.fixture(scope="session")
def mongodb_url():
    return running("mongodb").url


@pytest.fixture(scope="session")
def postgres_url():
    return running("postgres").url


@pytest.fixture(scope="session")
def redis_url():
    return running("redis").url


@pytest.fixture(scope="session")
def chroma_url():
    return running("chroma").url
