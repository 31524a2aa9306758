"""Puts `edge-agent` where the volunteer's shell finds it, and takes it away again."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from edge_agent.install.installation import Edition, Installation
from potluck.files import temporary_beside

_LINE = b'\nexport PATH="$HOME/.local/bin:$PATH" # added by the installer of Potluck\n'
_PROFILES = (".zshrc", ".bashrc", ".bash_profile", ".profile")


def launcher_of(installation: Installation) -> Path:
    return installation.path / "bin" / ("edge-agent.cmd" if os.name == "nt" else "edge-agent")


def point_at(installation: Installation, edition: Edition) -> None:
    launcher, program = launcher_of(installation), installation.program(edition, "edge-agent")
    launcher.parent.mkdir(exist_ok=True)
    if os.name == "nt":
        # A program that runs cannot be replaced, but a batch file can be overwritten. Its length stays.
        launcher.write_bytes(f'@"%~dp0..\\{program.relative_to(installation.path)}" %*\r\n'.encode())
    else:
        shutil.copy(program, new := temporary_beside(launcher))  # it names its Python in full
        new.replace(launcher)


def put_on_path(installation: Installation) -> str:
    """Says how to call it."""
    launcher = launcher_of(installation)
    if sys.platform == "win32":
        _edit_windows_path(str(launcher.parent), wanted=True)
        return "`edge-agent` works in a new terminal."
    link, in_full = _link(), shlex.quote(str(launcher))
    if os.path.lexists(link) and not _is_ours(link, launcher):
        return f"{link} is another program, and stays. Call this one as {in_full}"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(launcher)
    if str(link.parent) in os.environ.get("PATH", "").split(os.pathsep):
        return f"`edge-agent` is in {link.parent}."
    profile = _profile()
    try:
        with profile.open("a+b") as file:
            file.seek(0)
            file.write(b"" if _LINE in file.read() else _LINE)
    except OSError:
        return f"Call it as {in_full}"
    return f"`edge-agent` works from your next login, by a line in {profile}. Now: ~/.local/bin/edge-agent"


def take_off_path(installation: Installation) -> None:
    launcher = launcher_of(installation)
    if sys.platform == "win32":
        _edit_windows_path(str(launcher.parent), wanted=False)
    elif _is_ours(_link(), launcher):
        _link().unlink()
        for profile in (Path.home() / name for name in _PROFILES):
            if profile.is_file() and _LINE in (text := profile.read_bytes()):
                before, _, after = text.partition(_LINE)
                # In place, since it may be a link into the user's own repository.
                profile.write_bytes(before + b"\n" * bool(after and not before.endswith(b"\n")) + after)
                if text == _LINE and not profile.is_symlink():
                    profile.unlink()


def _profile() -> Path:
    shell, home = Path(os.environ.get("SHELL", "")).name, Path.home()
    if shell == "zsh" or (shell == "bash" and sys.platform != "darwin"):
        return home / f".{shell}rc"
    # A new .bash_profile would keep bash from reading the user's .profile.
    return home / (".bash_profile" if shell == "bash" and (home / ".bash_profile").exists() else ".profile")


def _link() -> Path:
    return Path.home() / ".local" / "bin" / "edge-agent"


def _is_ours(link: Path, launcher: Path) -> bool:
    return link.is_symlink() and link.resolve() == launcher.resolve()


if sys.platform == "win32":
    import ctypes
    import winreg

    def _edit_windows_path(folder: str, *, wanted: bool) -> None:
        """In the registry, since setx cuts a long PATH short, and .NET expands the variables in it."""
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
            try:
                text, kind = winreg.QueryValueEx(key, "Path")
            except FileNotFoundError:
                text, kind = "", winreg.REG_EXPAND_SZ
            others = [entry for entry in text.split(";") if entry and entry != folder]
            winreg.SetValueEx(key, "Path", 0, kind, ";".join(others + [folder] * wanted))
        # HWND_BROADCAST, WM_SETTINGCHANGE and SMTO_ABORTIFHUNG: Explorer then gives new terminals the change.
        ctypes.windll.user32.SendMessageTimeoutW(0xFFFF, 0x1A, 0, "Environment", 2, 5000, None)
