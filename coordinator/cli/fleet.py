"""Commands about invites and devices."""

import shlex
import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from coordinator.cli.options import HomeOption, JsonOption, TokenOption, UrlOption
from coordinator.cli.tables import print_table
from coordinator.release.installers import shell_for
from potluck.client.http import Client
from potluck.errors import PotluckError
from potluck.files import replacing
from potluck.terminal import err, out, print_json, warn
from potluck.units import count, format_duration, format_share, parse_duration

invites = typer.Typer()
devices = typer.Typer()

DeviceArgument = Annotated[
    str, typer.Argument(help="An id, the start of one, a name, or the code that it shows.")
]


def invite(
    uses: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many devices may join with it.")] = 1,
    expires: Annotated[str, typer.Option(help="How long it is valid, such as 12h or 7d.")] = "7d",
    installer: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a .sh or .ps1 file that installs the agent and joins."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Print the line that a volunteer runs to join, or write a file that installs the agent too."""
    seconds = parse_duration(expires)
    if not 0 < seconds <= 1e9:
        raise PotluckError("--expires must be more than 0, and under 30 years.")
    client = Client.find(home, url, token)
    if installer is None:
        made = client.post("invites", uses=uses, expires=seconds)
    else:
        shell = shell_for(installer)
        with replacing(installer, private=True) as file:  # first, so that no invite is made in vain
            made = client.post("invites", uses=uses, expires=seconds, installer=shell)
            file.write(made["installer"].encode())
        made["installer"] = str(installer)
    admits = f"It admits {count(uses, 'device')} within {format_duration(seconds)}."
    if as_json:
        print_json(made)
    elif installer is None:
        err.print(f"Send this line privately. {admits}")
        out.print(made["command"])
    else:
        err.print(f"Send {installer} privately. {admits} The volunteer runs:")
        windows = f'powershell -ExecutionPolicy Bypass -File "{installer.name}"'
        out.print(f"sh {shlex.quote(installer.name)}" if shell == "sh" else windows)
    if made["warning"]:
        warn(made["warning"])


@invites.callback(invoke_without_command=True)
def list_invites(
    context: typer.Context,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """List the invites, or revoke one."""
    if context.invoked_subcommand:
        return
    found = Client.find(home, url, token).get("invites")
    if as_json:
        print_json(found)
    elif not found:
        out.print("There are no invites. Make one with `coordinator invite`.")
    else:
        rows = [
            (
                i["id"],
                i["state"],
                f"{i['used']} of {i['uses']}",
                time.strftime("%Y-%m-%d %H:%M", time.localtime(i["expires_at"])),
            )
            for i in found
        ]
        print_table(("id", "state", "used", "expires"), rows)


@invites.command("revoke")
def revoke_invite(
    context: typer.Context,
    invite: Annotated[str, typer.Argument(help="An id, or the start of one.")],
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Let nobody else join with an invite. Devices that have joined stay."""
    revoked = _client(context, home, url, token).post(f"invites/{quote(invite, safe='')}/revoke")
    out.print(f"The invite {revoked['id']} is revoked.")


@devices.callback(invoke_without_command=True)
def list_devices(
    context: typer.Context,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """List the devices, or approve or revoke one."""
    if context.invoked_subcommand:
        return
    found = Client.find(home, url, token).get("devices")
    if as_json:
        print_json(found)
    elif not found:
        out.print("No device has joined yet. `coordinator invite` prints the line to send to a volunteer.")
    else:
        header = ("id", "name", "state", "trains on", "online", "updates", "done", "samples/s")
        print_table(header, map(_device_row, found))
        for device in found:
            notes = [device["reason"], *(f"offers {name}" for name in device["data"])]
            if device["state"] == "pending":
                notes = [f"if it shows {device['code']}, run: coordinator devices approve {device['id'][:8]}"]
            elif device["state"] in ("revoked", "left"):
                notes = [device["reason"]]
            if any(notes):
                out.print(f"{device['name']}: {'; '.join(filter(None, notes))}")


def _device_row(device: dict[str, Any]) -> tuple[object, ...]:
    return (
        *(device["id"][:8], device["name"], device["state"]),
        ", ".join(accelerator["name"] for accelerator in device["hardware"]["accelerators"]),
        format_duration(device["online_seconds"]),
        device["updates_accepted"],
        "-" if device["completion_rate"] is None else format_share(device["completion_rate"]),
        "-" if device["samples_per_second"] is None else f"{device['samples_per_second']:,.0f}",
    )


def _admission_command(name: str, summary: str) -> None:
    @devices.command(name, help=summary)
    def command(
        context: typer.Context,
        device: DeviceArgument,
        home: HomeOption = None,
        url: UrlOption = None,
        token: TokenOption = None,
    ) -> None:
        changed = _client(context, home, url, token).post(f"devices/{quote(device, safe='')}/{name}")
        out.print(f"{changed['name']} ({changed['id'][:8]}) is {name}d.")


_admission_command("approve", "Let a pending, quarantined or revoked device take part.")
_admission_command("revoke", "Cut a device off, now and from now on.")


def _client(context: typer.Context, home: HomeOption, url: UrlOption, token: TokenOption) -> Client:
    """The options may stand before the last word of the command, too."""
    outer = context.parent.params if context.parent else {}
    return Client.find(home or outer.get("home"), url or outer.get("url"), token or outer.get("token"))
