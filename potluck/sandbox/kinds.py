"""The sandboxes that this machine has, and how a process is started in each."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Iterable, Sequence

import potluck
import protos
from potluck.sandbox import landlock, syscalls
from potluck.sandbox.confinement import Confinement

_BOOT = "import sys; sys.path = sys.argv[2:]; from potluck.sandbox.process import main; main(sys.argv[1])"
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives", "/sys", "/opt/rocm")
_GPU_NODES = ("nvidia*", "nvhost*", "nvmap", "nvgpu", "nvsciipc", "dri", "kfd", "dxg")
_VARIABLES = ("CUDA_", "NVIDIA_", "PYTORCH_", "OMP_", "MKL_", "LD_LIBRARY_PATH", "LD_PRELOAD", "LANG")


@functools.lru_cache(maxsize=1)
def available() -> tuple[str, ...]:
    """The strongest first."""
    if sys.platform != "linux":
        return ()
    filters = syscalls.available()
    found = {
        "bubblewrap": _bubblewrap_works(),
        "landlock": filters and landlock.version() > 0,
        "seccomp": filters,
    }
    return tuple(kind for kind, works in found.items() if works)


def for_scripts() -> str:
    """Empty if there is none. Seccomp alone hides no file, and an early Landlock lets any be emptied."""
    fit = ("bubblewrap", *["landlock"] * ("landlock" in available() and landlock.guards_truncation()))
    return next((kind for kind in available() if kind in fit), "")


def readable() -> list[str]:
    """The system's programs and libraries, Python's, and Potluck's own code."""
    packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    own = [str(Path(package.__file__ or "").parent) for package in (potluck, protos)]
    libraries = [
        path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if "lib" in Path(path).name
    ]
    # Not all of a prefix: a virtual environment may sit among its owner's files.
    python = [
        os.path.join(prefix, part)
        for prefix in (sys.prefix, sys.base_prefix)
        for part in ("bin", "lib", "lib64", "pyvenv.cfg")
    ]
    paths = dict.fromkeys(os.path.abspath(path) for path in (*_SYSTEM, *python, *packages, *libraries, *own))
    return [path for path in paths if os.path.exists(path)]


def gpu_nodes(root: Path = Path("/")) -> list[str]:
    return [str(path) for pattern in _GPU_NODES for path in root.glob(f"dev/{pattern}")]


def _bubblewrap(*options: str, mounts: Sequence[tuple[str, Iterable[str]]] = ()) -> list[str]:
    """The caller starts it in a session of its own, with no terminal to type into."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", *options]
    for option, paths in mounts or (("--ro-bind", readable()), ("--dev-bind", gpu_nodes())):
        command += [word for path in paths for word in (option, path, path)]
    return [*command, "--remount-ro", "/"]


def wrapper(confinement: Confinement) -> list[str]:
    """What goes before a script's command. The folder "tmp" of its scratch is its /tmp."""
    if confinement.kind != "bubblewrap":
        return []
    options = [
        "--bind",
        os.path.join(confinement.scratch, "tmp"),
        "/tmp",
        *["--share-net"] * confinement.network,
    ]
    mounts = ("--ro-bind-try", confinement.visible), ("--dev-bind", confinement.devices)
    return _bubblewrap(*options, mounts=[*mounts, ("--bind", [confinement.scratch])])


def environment() -> dict[str, str]:
    """Of the user's variables, only those of the GPU and the thread pools."""
    return {
        **{name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
        "USER": "potluck",
    }


def python_path() -> list[str]:
    return [*(os.path.abspath(path) for path in sys.path if path), str(Path(potluck.__file__).parents[1])]


def _bubblewrap_works() -> bool:
    try:
        trial = [*_bubblewrap(), sys.executable, "-S", "-c", ""]
        return subprocess.run(trial, capture_output=True, timeout=30, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def start(kind: str) -> subprocess.Popen[bytes]:
    # torch wants a home and a folder for a compiler's cache, neither of which is ever used.
    unused = {"HOME": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": "/usr", "CUDA_CACHE_DISABLE": "1"}
    return subprocess.Popen(
        [
            *(_bubblewrap() if kind == "bubblewrap" else []),
            sys.executable,
            "-B",
            "-c",
            _BOOT,
            kind,
            *python_path(),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a terminal or a log file is a way out too
        env={**environment(), **unused},
        cwd="/",
        start_new_session=True,
    )
