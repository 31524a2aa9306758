"""When the volunteer's limits keep this device from working."""

from __future__ import annotations

import contextlib
import datetime
import re
from pathlib import Path
from typing import NamedTuple

import psutil

from edge_agent.machine.nvidia import ask_driver
from edge_agent.machine.other_work import QUIET_SECONDS
from edge_agent.settings import Settings
from potluck.errors import PotluckError

_COOLING = 10.0  # how far below the limit a hot device must fall, so that it does not flap


class Readings(NamedTuple):
    temperature: float | None = None
    on_battery: bool = False
    in_use: bool = False  # by other programs
    traffic_spent: bool = False


def read_sensors(sysfs: Path = Path("/sys")) -> Readings:
    temperatures = []
    for zone in sysfs.glob("class/thermal/thermal_zone*"):
        # A zone that is powered down fails to read, and a Jetson's PMIC always says 100.
        with contextlib.suppress(OSError, ValueError, TypeError):
            if "pmic" not in (zone / "type").read_text().lower():
                temperatures.append(int((zone / "temp").read_text()) / 1000)
    for chip in sysfs.glob("class/hwmon/hwmon*"):  # AMD's processors have no thermal zone
        with contextlib.suppress(OSError, ValueError):
            if (chip / "name").read_text().strip() in ("k10temp", "coretemp", "amdgpu"):
                temperatures.append(int((chip / "temp1_input").read_text()) / 1000)
    temperatures += [float(row[0]) for row in ask_driver("temperature.gpu") if row[0].isdigit()]
    battery = None
    with contextlib.suppress(OSError, AttributeError):
        battery = psutil.sensors_battery()
    hottest = max((degrees for degrees in temperatures if 0 < degrees < 150), default=None)
    return Readings(hottest, battery is not None and battery.power_plugged is False)


def parse_hours(text: str) -> tuple[datetime.time, datetime.time] | None:
    """None means at all hours."""
    if text == "always":
        return None
    match = re.fullmatch(r"\s*(\d\d?)(?::(\d\d))?\s*[-\u2013]\s*(\d\d?)(?::(\d\d))?\s*", text)
    hour, minute, last_hour, last_minute = (int(part or 0) for part in match.groups()) if match else (99,) * 4
    if max(minute, last_minute) > 59 or max(60 * hour + minute, 60 * last_hour + last_minute) > 24 * 60:
        raise PotluckError(f'--hours takes a span such as 22:00-07:00, or "always", not "{text}".')
    start, end = datetime.time(hour % 24, minute), datetime.time(last_hour % 24, last_minute)
    return None if start == end else (start, end)


class Rest(NamedTuple):
    reason: str = ""  # the owner sees this
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.reason}; {self.remedy}" if self.reason else ""


_TOO_HOT = "too hot"
CHANGING = Rest("taking up new options", "work goes on in a moment")


def rest_for(settings: Settings, paused: bool, readings: Readings, now: datetime.time, before: Rest) -> Rest:
    if paused:
        return Rest("paused by its volunteer", "`edge-agent resume` goes on")
    if readings.traffic_spent:
        return Rest(
            "its traffic for the month is used up", "`edge-agent set --monthly-traffic SIZE` allows more"
        )
    if readings.in_use:
        return Rest("in use", f"work goes on once the machine has been idle for {QUIET_SECONDS:.0f} s")
    if hours := parse_hours(settings.hours):
        start, end = hours
        if not (start <= now < end if start < end else now >= start or now < end):
            return Rest(
                "outside its hours", f"work starts at {start:%H:%M}, or with `edge-agent set --hours always`"
            )
    if readings.on_battery and not settings.on_battery:
        return Rest("on battery", "plug it in, or run `edge-agent set --on-battery`")
    cool = settings.max_temperature - _COOLING
    limit = cool if before.reason == _TOO_HOT else settings.max_temperature
    if readings.temperature is not None and readings.temperature >= limit:
        return Rest(_TOO_HOT, f"work goes on below {cool:.0f} C, or with a higher --max-temperature")
    return Rest()
