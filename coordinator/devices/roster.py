"""Who is let in: sign-in, approval and revocation."""

import asyncio
import logging
import time
from typing import NamedTuple

from grpc import StatusCode

from coordinator.devices.batching import Batches
from coordinator.devices.hello import verified_device
from coordinator.devices.links import Link, Links, Refusal
from coordinator.devices.throttle import MAX_ATTEMPTS, Throttle
from coordinator.driver.loop import Driver
from coordinator.registry import Registry
from coordinator.registry.devices import STOPPED, TooManyPendingError
from coordinator.registry.tables import DeviceRow
from coordinator.rounds import events
from coordinator.rounds.state import Device
from coordinator.states import Admission
from coordinator.storage.outages import Storage
from potluck.errors import NotFoundError, PotluckError
from potluck.text import printable
from potluck.transport.protocol import pairing_code
from protos.v1.device_pb2 import ConnectReply, Hello, Pending, Welcome

log = logging.getLogger(__name__)

_STOPPING = "the coordinator is stopping."


def _revoked(device: DeviceRow) -> Refusal:
    advice = f"the owner has revoked this device. `coordinator devices approve {device.id[:8]}` undoes that."
    return Refusal(StatusCode.PERMISSION_DENIED, advice)


def _unknown() -> Refusal:
    return Refusal(
        StatusCode.PERMISSION_DENIED,
        "this device is not in the federation. Run `edge-agent leave`, and join again.",
    )


def _standing(device: DeviceRow | None) -> ConnectReply:
    if device is None or device.admission == Admission.LEFT:
        raise _unknown()
    if device.admission == Admission.QUARANTINED:
        advice = f"this device is quarantined: {device.reason}. Check it, then ask the owner to release it."
        raise Refusal(StatusCode.PERMISSION_DENIED, advice)
    return (
        ConnectReply(pending=Pending())
        if device.admission == Admission.PENDING
        else ConnectReply(welcome=Welcome())
    )


def _is_member(device: DeviceRow | None) -> bool:
    return device is not None and device.admission in (Admission.APPROVED, Admission.QUARANTINED)


class _Arrival(NamedTuple):
    hello: Hello
    seen: DeviceRow
    host: str


class Roster:
    def __init__(
        self,
        registry: Registry,
        storage: Storage,
        driver: Driver,
        links: Links,
        pin: bytes,
        auto_approve: bool,
    ) -> None:
        self._registry, self._storage, self._driver, self.links = registry, storage, driver, links
        self.pin, self._auto_approve = pin, auto_approve
        self._changing = asyncio.Lock()  # a revocation must not slip between a check and its welcome
        self._arrivals, self._departures = Batches(self._admit_all), Batches(self._record_departures)
        self._throttle = Throttle()
        self._stopping = False

    async def sign_in(self, hello: Hello, nonce: bytes, host: str) -> Link | ConnectReply:
        """A device that did not come to work gets one reply."""
        try:
            seen = verified_device(hello, nonce, self.pin)
        except Refusal:
            self._throttle.count(host)
            raise
        return await self._arrivals.add(_Arrival(hello, seen, host))

    async def _admit_all(self, arrivals: list[_Arrival]) -> list[Link | ConnectReply | Exception]:
        results: dict[int, Link | ConnectReply | Exception] = {}
        async with self._changing:
            rows = await asyncio.to_thread(self._registry.devices.among, {a.seen.id for a in arrivals})
            known, working = {row.id: row for row in rows}, dict[str, int]()
            for place, arrival in enumerate(arrivals):
                try:
                    if arrival.seen.id in working:
                        raise Refusal(StatusCode.UNAVAILABLE, "this device is signing in twice at once.")
                    if (reply := await self._answer(arrival, known.get(arrival.seen.id))) is not None:
                        results[place] = reply
                    else:
                        working[arrival.seen.id] = place
                except Refusal as refusal:
                    results[place] = refusal
            wishes = [
                (arrivals[place].seen, arrivals[place].hello.invite_secret) for place in working.values()
            ]
            made = (
                await asyncio.to_thread(self._registry.devices.connect, wishes, self._auto_approve)
                if wishes
                else []
            )
            for place, one in zip(working.values(), made, strict=True):
                if isinstance(one, PotluckError):
                    full = isinstance(one, TooManyPendingError)
                    results[place] = Refusal(
                        StatusCode.RESOURCE_EXHAUSTED if full else StatusCode.PERMISSION_DENIED, str(one)
                    )
                else:
                    results[place] = self._link(arrivals[place].hello, *one)
        for place, arrival in enumerate(arrivals):
            welcomed = isinstance(result := results[place], Link) and result.welcomed
            if not (welcomed or _is_member(known.get(arrival.seen.id))):
                self._throttle.count(arrival.host)
        return [results[place] for place in range(len(arrivals))]

    async def _answer(self, arrival: _Arrival, known: DeviceRow | None) -> ConnectReply | None:
        """None for a device that may connect."""
        hello, seen, host = arrival
        # Members are never held up by the strangers that share their address.
        if not _is_member(known) and self._throttle.exhausted(host):
            advice = f"{MAX_ATTEMPTS} failed or unapproved sign-ins came from this address. Wait a minute."
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, advice)
        if hello.purpose == Hello.PURPOSE_LEAVE:
            if known and known.admission != Admission.REVOKED:
                await self._remove(known, Admission.LEFT, "it left the federation")
            return ConnectReply()
        if known and (known.admission == Admission.REVOKED or known.public_key != seen.public_key):
            raise _revoked(known)
        # A copy of a key that has left gets back in only if the owner says so.
        if hello.purpose != Hello.PURPOSE_WORK or (known and known.admission == Admission.LEFT):
            return _standing(known)
        if self._stopping:
            raise Refusal(StatusCode.UNAVAILABLE, _STOPPING)
        return None

    def _link(self, hello: Hello, device: DeviceRow, connection: int) -> Link:
        if older := self.links.by_device.get(device.id):
            advice = "another agent has signed in with this device's key. Give each agent its own --home."
            older.end("replaced by a newer connection", Refusal(StatusCode.ALREADY_EXISTS, advice))
        held = frozenset(number for number in hello.held_assignments if number < 2**63)
        link = Link(device, connection, frozenset(hello.features), held, printable(hello.resting, 100))
        link.cached_jobs = frozenset(job[:16] for job in hello.cached_jobs[:1000])
        self.links.add(link)
        if device.admission == Admission.PENDING:
            log.info(
                "%s asks to join. If its screen shows %s, run: coordinator devices approve %s",
                *(device.name, pairing_code(self.pin, device.public_key), device.id[:8]),
            )
            link.outbox.put_nowait(ConnectReply(pending=Pending()))
            self._count_pending()
        else:
            self._welcome(link)
        return link

    def sign_out(self, link: Link) -> None:
        link.end("the connection closed")
        reason, at = link.ending.result().reason, time.time()
        if self.links.remove(link):
            self._driver.post(events.DeviceOffline(link.device.id))
            if not link.welcomed:
                self._count_pending()
        log.info("%s is offline: %s", link.device.name, reason)
        self._departures.add((link.connection, reason, at))

    async def _record_departures(self, endings: list[tuple[int, str, float]]) -> list[None]:
        await self._storage.insist(lambda: self._registry.devices.disconnect(endings))
        return [None] * len(endings)

    async def approve(self, reference: str) -> DeviceRow:
        """Also releases a device from quarantine, and takes back a revocation."""
        async with self._changing:
            device = await self.find(reference)
            await asyncio.to_thread(self._registry.devices.admit, device.id, Admission.APPROVED)
            device.admission, device.reason = Admission.APPROVED, ""
            if (link := self.links.by_device.get(device.id)) and not link.welcomed:
                link.device = device
                self._welcome(link)
                self._count_pending()
            await self._driver.deliver(events.DeviceReleased(device.id))
            return device

    async def revoke(self, reference: str) -> DeviceRow:
        async with self._changing:
            device = await self.find(reference)
            await self._remove(device, Admission.REVOKED, "revoked by the owner")
            return device

    async def find(self, reference: str) -> DeviceRow:
        # Ids and codes go first: a device picks its own name, and could pick another's id.
        by_id = self._registry.devices.starting_with
        found = await asyncio.to_thread(by_id, reference.lower(), 5) if len(reference) >= 4 else []
        if not found:
            devices, code = await asyncio.to_thread(self._registry.devices.all), reference.upper()
            found = [d for d in devices if pairing_code(self.pin, d.public_key) == code]
            found = found or [d for d in devices if d.name == reference]
            found = found or [d for d in devices if d.id.startswith(reference)]
        if not found:
            raise NotFoundError(f'there is no device "{reference}". `coordinator devices` lists them.')
        if len(found) > 1:
            ids = " or ".join(device.id[:8] for device in found[:5])
            raise PotluckError(f'"{reference}" could be {ids}. Give the id from `coordinator devices`.')
        return found[0]

    def stop(self) -> None:
        self._stopping = True
        for link in self.links.by_device.values():
            link.end(STOPPED, Refusal(StatusCode.UNAVAILABLE, _STOPPING))

    async def flush(self) -> None:
        if self._departures.task:
            await asyncio.wait([self._departures.task], timeout=5)

    async def _remove(self, device: DeviceRow, admission: Admission, reason: str) -> None:
        await asyncio.to_thread(self._registry.devices.admit, device.id, admission, reason)
        device.admission, device.reason = admission, reason
        if link := self.links.by_device.get(device.id):
            link.end(reason, _revoked(device) if admission == Admission.REVOKED else _unknown())
        await self._driver.deliver(events.DeviceRemoved(device.id, reason))

    def _welcome(self, link: Link) -> None:
        row, link.welcomed = link.device, True
        link.outbox.put_nowait(ConnectReply(welcome=Welcome(credential=link.credential)))
        self.links.tell_deletions(link)
        accelerators = row.hardware["accelerators"]
        device = Device(
            row.id, row.name, link.features, len(accelerators), frozenset(row.offers), link.resting
        )
        device.quarantined = row.admission == Admission.QUARANTINED
        self._driver.post(events.DeviceOnline(device, link.held))
        log.info(
            "%s is online (%s)", row.name, ", ".join(accelerator["name"] for accelerator in accelerators)
        )

    def _count_pending(self) -> None:
        self._driver.post(
            events.PendingDevices(sum(not link.welcomed for link in self.links.by_device.values()))
        )
