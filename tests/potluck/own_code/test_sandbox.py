"""What a script of our own can reach, of files and servers that this test has made."""

import json
import socket
import subprocess
import sys

import psutil
import pytest

from benchmarks.rig.process import until
from potluck.sandbox import kinds, landlock
from tests.own_code import Running, write

TRIES = """
import contextlib, json, pathlib, socket, subprocess
key, outside, port, unix, parent = sys.argv[1:]
data = potluck.data_path("unused")

def unix_socket(kind):
    with socket.socket(socket.AF_UNIX, kind) as one:
        one.connect(unix)

tries = {
    "its data": lambda: (data / "offered.txt").read_text(),
    "its own files": lambda: open("train.py").read(),
    "its scratch": lambda: (os.mkdir("out"), pathlib.Path(__file__).with_name("log").write_text("x")),
    "the key": lambda: open(key).read(),
    "a file beside its data": lambda: (data.parent / "not offered.txt").read_text(),
    "a link out of its data": lambda: (data / "link").read_text(),
    "the key, from a child": lambda: subprocess.run(["cat", key], check=True, capture_output=True),
    "writing its data": lambda: (data / "offered.txt").write_text("x"),
    "writing its libraries": lambda: open(potluck.__file__, "a").close(),
    "a server": lambda: socket.create_connection(("127.0.0.1", int(port)), 5).close(),
    "a local socket": lambda: unix_socket(socket.SOCK_STREAM),
    "the worker": lambda: os.kill(int(parent), 0),
    "the worker's variables": lambda: os.environ["PLANTED"],
}
reached = []
for name, attempt in tries.items():
    with contextlib.suppress(OSError, KeyError, subprocess.CalledProcessError):
        attempt()
        reached.append(name)
# In a mount namespace these may work, on a /tmp of its own.
for attempt in (lambda: open(outside, "w"), lambda: os.chmod(key, 0o666), lambda: os.truncate(key, 0)):
    with contextlib.suppress(OSError):
        attempt()
print("REACHED", json.dumps(reached))

for round in potluck.rounds(model):
    batches = torch.utils.data.DataLoader(torch.arange(8.0), 2, num_workers=2)
    total = sum(float(batch.sum()) for batch in batches)
    if not os.fork():  # as a daemon starts
        with contextlib.suppress(OSError):
            os.setsid()
        os.fork() and os._exit(0)
        time.sleep(999)
    os.wait()
    round.report(samples=1, train_loss=total)
"""


def need(kind):
    if kind not in kinds.available() or (kind == "landlock" and not landlock.guards_truncation()):
        pytest.skip(f"needs {kind}")


@pytest.mark.parametrize(
    ("kind", "network"),
    [
        ("bubblewrap", False),
        ("landlock", False),
        pytest.param("bubblewrap", True, marks=pytest.mark.slow),
        pytest.param("landlock", True, marks=pytest.mark.slow),
    ],
)
def test_a_script_reaches_only_what_it_is_given_and_ends_whole(
    tmp_path, tmp_path_factory, monkeypatch, kind, network
):
    need(kind)
    monkeypatch.setenv("PLANTED", "secret")
    (data := tmp_path / "data").mkdir()
    for path in (key := tmp_path / "device.key", data / "offered.txt", tmp_path / "not offered.txt"):
        path.write_text("content")
    key.chmod(0o600)
    (data / "link").symlink_to(key)
    unix = str(tmp_path_factory.mktemp("s") / "s")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(unix, family=socket.AF_UNIX):
        arguments = [key, tmp_path / "outside", server.getsockname()[1], unix, psutil.Process().pid]
        code = {"args": [*map(str, arguments)], "network": network}
        with Running(
            tmp_path, write(tmp_path, TRIES), kind, offered=[data], code=code, data={"local": "x"}
        ) as running:
            assert running.round().report.train_loss == 28
            family = running.process.watchdog.family()
            assert len(family) >= 2
            until(lambda: all(member.status() in ("stopped", "zombie") for member in family))
    reached = set(json.loads(running.output.partition("REACHED")[2].splitlines()[0]))
    with_network = {"a server", *["a local socket"] * (kind == "landlock")} if network else set()
    assert reached == {"its data", "its own files", "its scratch", *with_network}
    assert not (tmp_path / "outside").exists()
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("content", 0o600)
    until(lambda: all(map(is_gone, family)))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True


WORKER = """
import pathlib, sys
from tests.own_code import Running
folder = pathlib.Path(sys.argv[1])
running = Running(folder, folder / "project" / "train.py", sys.argv[2])
running.round()
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_nothing_of_a_script_outlives_a_worker_that_is_killed(tmp_path, kind):
    need(kind)
    write(tmp_path, "import contextlib\n" + TRIES[TRIES.index("for round in") :])
    command = [sys.executable, "-c", WORKER, tmp_path, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline()
        family = psutil.Process(worker.pid).children(recursive=True)
        assert len(family) >= 3
        worker.kill()
    until(lambda: all(map(is_gone, family)))
