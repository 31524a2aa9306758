import asyncio

from coordinator.devices.batching import Batches
from coordinator.devices.links import Link, Links


def test_idle_devices_of_a_large_fleet_beat_more_slowly():
    links, paces = Links(), []
    for size in (10, 1000, 10_000):
        links.by_device = dict.fromkeys(map(str, range(size)))
        paces.append(links.idle_pace)
    assert paces == [3, 10, 30]


def test_a_quicker_pace_shortens_the_wait_for_a_silent_device():
    async def ending():
        link = Link(None, 0, frozenset(), frozenset(), "")
        link.set_pace(3600)
        link.set_pace(0.01)
        return await link.ending

    assert "silent" in asyncio.run(ending()).reason


def test_what_comes_during_a_batch_makes_up_the_next():
    sizes = []

    async def run():
        async def work(items):
            sizes.append(len(items))
            later.extend(map(batches.add, [1, 0, 2] if len(sizes) == 1 else []))
            return [6 // item if item else ValueError() for item in items]

        batches, later = Batches(work), []
        return [await batches.add(3), *await asyncio.gather(*later, return_exceptions=True)]

    first, second, failed, last = asyncio.run(run())
    assert (sizes, first, second, type(failed), last) == ([1, 3], 2, 6, ValueError, 3)
