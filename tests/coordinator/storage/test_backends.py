"""A registry and a store must never be used with a stranger, and can move."""

import shutil
import sys

import pytest

from benchmarks.rig.proxy import Proxy
from coordinator.listening import Places
from coordinator.registry.tables import JobRow
from coordinator.storage.backends import opened, spare_if_out_of_step
from coordinator.storage.blobs import Store
from coordinator.storage.moving import move
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError


@pytest.fixture
def home(tmp_path):
    """It has a job with one blob."""
    (made := CoordinatorHome(tmp_path / "home")).path.mkdir()
    with opened(made, Places()) as (registry, store), store.holding() as hold:
        job = JobRow(id="a", name="job", state="paused", settings={}, sources={}, rounds=1, target=1)
        registry.jobs.add(job, [("train", hold.put(b"shard").digest)], None)
    return made


@pytest.fixture
def away(tmp_path):
    return Places(f"sqlite:///{tmp_path}/away.db", str(tmp_path / "away"))


def content(home, places):
    with opened(home, places) as (registry, store):
        return [store.path(digest).read_bytes() for digest in registry.jobs.blobs_in_use()]


def test_new_places_are_refused_until_the_home_is_moved(home, away):
    for places, words in {
        Places(database=away.database): "belongs to another registry",
        Places(store=away.store): "are not in",
        away: "has a registry of its own",
    }.items():
        with pytest.raises(PotluckError, match=f"{words}.*coordinator move"):
            content(home, places)
    assert content(home, Places()) == [b"shard"]
    move(home, Places(), away)
    assert content(home, away) == [b"shard"]
    for places, words in {
        Places(): "has been moved",
        Places(database=away.database): "Give its --store",
    }.items():
        with pytest.raises(PotluckError, match=words):
            content(home, places)


@pytest.mark.parametrize("url", ["s3:/bucket/x", "s3:bucket", "https://bucket/x"])
def test_a_mistyped_url_is_not_taken_for_a_folder(home, url):
    with pytest.raises(PotluckError, match="--store takes"):
        move(home, Places(), Places(store=url))


def test_a_store_in_use_is_refused_to_a_new_registry_and_to_a_move(home, away, tmp_path):
    (other := CoordinatorHome(tmp_path / "other")).path.mkdir()
    assert content(other, away) == []
    with pytest.raises(PotluckError, match="belongs to another registry"):
        content(other, Places(store=away.store))
    with pytest.raises(PotluckError, match="holds other blobs"):
        move(home, Places(), Places(store=away.store))
    assert content(home, Places()) == [b"shard"]


def test_a_move_can_go_in_two_steps(home, postgres, s3):
    first, second = Places(store=(url := s3.new_store())), Places(postgres.new_database(), url)
    move(home, Places(), first)
    assert content(home, first) == [b"shard"]
    move(home, first, second)
    assert content(home, second) == [b"shard"]


def test_a_move_sends_again_what_the_store_dropped(home, s3, monkeypatch):
    with opened(home, Places()) as (registry, store), store.holding() as hold:
        job = JobRow(id="b", name="large", state="paused", settings={}, sources={}, rounds=1, target=1)
        registry.jobs.add(job, [("train", hold.put(large := bytes(300_000)).digest)], None)
    with Proxy(f"127.0.0.1:{s3.port}") as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{link.address}")
        link.cut_at["up"] = 100_000
        move(home, Places(), target := Places(store=s3.new_store()))
        assert link.cuts == 1
        shutil.rmtree(home.blobs)
        assert sorted(content(home, target)) == [large, b"shard"]


@pytest.mark.parametrize("step", ["copy_in", "set_label"])
def test_a_move_that_was_cut_off_is_finished_by_the_next(home, away, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Store, step, lambda *_: sys.exit())
        move(home, Places(), away)
    move(home, Places(), away)
    assert content(home, away) == [b"shard"]


def test_a_cut_move_is_not_finished_to_another_store_or_after_more_work(home, away, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Store, "set_label", lambda *_: sys.exit())
        move(home, Places(), away)
    with pytest.raises(PotluckError, match="is not empty"):
        move(home, Places(), Places(away.database, str(tmp_path / "mistyped")))
    assert content(home, Places()) == [b"shard"]
    with pytest.raises(PotluckError, match="is not empty"):
        move(home, Places(), away)


def test_an_older_copy_of_the_registry_deletes_no_newer_blob(home):
    with opened(home, Places()) as (registry, store):
        with store.holding() as hold:
            newer = hold.put(b"newer").digest
        store.sweep(lambda: {newer})  # as its newer self would have
        spare_if_out_of_step(registry, store)
        store.sweep(registry.jobs.blobs_in_use)
        assert store.digests() == {newer}


@pytest.mark.parametrize(
    ("module", "places", "extra"),
    [("psycopg", Places("postgresql://127.0.0.1/x"), "postgres"), ("s3fs", Places(store="s3://x"), "s3")],
)
def test_a_missing_extra_is_named(home, monkeypatch, module, places, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PotluckError, match=rf"pip install 'potluck-train\[{extra}\]'"):
        content(home, places)
