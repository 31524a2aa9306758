"""What can go wrong between a coordinator and a database server."""

import contextlib

import pytest

from benchmarks.rig.federation import free_port
from benchmarks.rig.proxy import Proxy
from coordinator.registry import Registry
from potluck.errors import OutageError, PotluckError


@pytest.fixture
def link(postgres):
    with Proxy(address := f"127.0.0.1:{postgres.port}") as proxy:
        url = postgres.new_database()
        with contextlib.closing(Registry(url.replace(address, proxy.address))) as registry:
            yield registry, proxy, url


def test_a_cut_link_refuses_for_now(link):
    registry, proxy, _ = link
    proxy.blocked = True
    proxy.cut()
    for attempt in (registry.jobs.all, lambda: registry.metadata.set_label("early")):
        with pytest.raises(OutageError, match="database cannot be used"):
            attempt()
    proxy.blocked = False
    registry.metadata.set_label("late")
    assert registry.metadata.label() == "late"


def test_a_server_that_turns_read_only_is_waited_out(link, postgres):
    registry, proxy, url = link
    postgres.execute(
        f"ALTER DATABASE {(name := url.rpartition('/')[2])} SET default_transaction_read_only = on"
    )
    proxy.cut()
    with pytest.raises(OutageError, match="read-only"):
        registry.metadata.set_label("early")
    postgres.execute(f"ALTER DATABASE {name} RESET ALL")
    registry.metadata.confirm_lead()


def test_a_leader_takes_its_lock_back_from_its_own_lost_connection(link):
    registry, proxy, _ = link
    proxy.silence()  # so the server never hears that the connection is closed
    registry.database.backend.writer.dispose()
    registry.metadata.confirm_lead()
    assert not registry.database.backend.deposed


@pytest.mark.parametrize("successor_stays", [True, False])
def test_a_leader_that_was_replaced_never_writes_again(link, successor_stays):
    registry, proxy, url = link
    proxy.cut()
    with contextlib.closing(Registry(url)) as successor:
        if not successor_stays:
            successor.close()
        with pytest.raises(OutageError, match="taken over"):
            registry.metadata.set_label("stale")
    assert registry.database.backend.deposed and registry.metadata.label() is None


def test_a_wrong_url_is_explained_and_its_password_is_not_shown(postgres):
    good = postgres.new_database()
    for url, words in {
        good.replace(postgres.password, "hunter2"): "password authentication failed",
        good + "x": "does not exist",
        good.replace(str(postgres.port), str(free_port())): "refused",
        good.replace(postgres.password, "a@hunter2"): "%40",
        good.replace(str(postgres.port), "hunter2"): "takes postgresql://",
        good + "?nonsense=1": "nonsense",
        good.replace("postgresql", "mysql"): "takes postgresql://",
        "registry.db": "takes postgresql://",
    }.items():
        with pytest.raises(PotluckError, match=words) as caught:
            Registry(url)
        assert "hunter2" not in str(caught.value) and postgres.password not in str(caught.value)
