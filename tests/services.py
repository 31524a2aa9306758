"""Real servers on loopback, which tests can stop and start again."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
import s3fs

from benchmarks.rig.federation import free_port
from benchmarks.rig.process import Process, until

# PostgreSQL and NGINX's workers do not run as root.
UNPRIVILEGED = (
    []
    if os.name != "posix" or os.geteuid()
    else ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
)


def program(name, source, folders=()):
    found = shutil.which(
        name,
        path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", os.path.dirname(sys.executable), *folders]),
    )
    return found or pytest.skip(f"needs {name}, from {source}")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    ENDING = signal.SIGKILL

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp())
        if UNPRIVILEGED:
            os.chown(self.folder, 65534, 65534)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = Process(self.command, self.variables)
        until(lambda: self.process.popen.poll() is not None or self.ready(), pause=0.1)
        assert self.process.popen.poll() is None, self.process.output

    def stop(self):
        self.process.stop(self.ENDING)

    def ready(self):
        return listening(self.port)


class Postgres(Service):
    ENDING = signal.SIGQUIT  # as in a crash

    def __init__(self):
        initdb = program("initdb", "Debian's postgresql", glob.glob("/usr/lib/postgresql/*/bin"))
        super().__init__()
        self.password, data = secrets.token_hex(8), self.folder / "data"
        (self.folder / "password").write_text(self.password)
        options = (
            "-U",
            "potluck",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        subprocess.run(
            [*UNPRIVILEGED, initdb, data, *options], cwd=self.folder, check=True, capture_output=True
        )
        server = Path(initdb).resolve().with_name("postgres")
        self.command = [*UNPRIVILEGED, server, "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self.variables = {}

    def url(self, name):
        return f"postgresql://potluck:{self.password}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            return connection.execute(statement).rowcount

    def ready(self):
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'd{secrets.token_hex(4)}')}")
        return self.url(name)


class S3(Service):
    def __init__(self):
        weed = program("weed", "conda-forge's seaweedfs")
        super().__init__()
        self.variables = {
            "AWS_ACCESS_KEY_ID": "potluck",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
        parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        self.command = [
            *(weed, "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.peers=none", "-master.electionTimeout=200ms"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1000", "-volume.max=50"),
            # At first it has one volume. By default it stops writing on a disk that is 99% full.
            "-volume.minFreeSpace=1MiB",
            *("-s3", "-s3.port.iceberg=0", f"-s3.port={self.port}"),
            *(f"-{name}={free_port()}" for name in (*parts, "s3.port.grpc")),
        ]

    def client(self):
        key, secret, url, *_ = self.variables.values()
        return s3fs.S3FileSystem(
            key=key, secret=secret, endpoint_url=url, skip_instance_cache=True, use_listings_cache=False
        )

    def ready(self):
        """It listens well before it can store anything."""
        if not super().ready():
            return False
        try:
            if not (client := self.client()).exists("potluck"):
                client.mkdir("potluck")
            client.pipe_file("potluck/ready", secrets.token_bytes(100_000))
        except OSError:
            return False
        return True

    def new_store(self):
        return f"s3://potluck/{secrets.token_hex(4)}"


class Nginx(Service):
    ENDING = signal.SIGTERM

    def __init__(self, template, **values):
        nginx = program("nginx", "Debian's nginx")
        super().__init__()
        values.update(CACHE_FOLDER=self.folder, CACHE_LISTEN=f"127.0.0.1:{self.port}", CACHE_SIZE="1g")
        for name, value in {**values, "NGINX_LOCAL_RESOLVERS": "127.0.0.1"}.items():
            template = template.replace(f"${{{name}}}", str(value))
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = "".join(f"{kind}_temp_path {self.folder}/{kind}; " for kind in kinds)
        (config := self.folder / "nginx.conf").write_text(
            f"daemon off; pid {self.folder}/pid; error_log {self.folder}/log; events {{}}\n"
            f"http {{ access_log off; {paths}\n{template}}}"
        )
        self.command, self.variables = [*UNPRIVILEGED, nginx, "-e", "/dev/null", "-c", config], {}
        self.url = f"http://127.0.0.1:{self.port}"
