"""Homes that released versions wrote. Add an archive with each new format, and never change an old one.

Each holds a coordinator that was killed in round 3 of a FedAdam job, with one of two updates stored, and
its two agents, one of which had finished its update but not sent it. The keys in them guard nothing.
Their data is a few images from coordinator/sample, under the licence there.
"""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import potluck
from benchmarks.rig.federation import AGENT
from benchmarks.rig.puppet import Puppet
from coordinator.registry import Registry
from coordinator.storage.backup import restore
from potluck.coordinator_home import CoordinatorHome
from tests.homes.released import unpack

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.gz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_home_opens_whole_and_its_job_goes_on(federation, archive):
    expected = unpack(federation.folder, archive)
    goes_on(federation.serve(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["a home, moved", "a backup", "a backup, moved"])
def test_what_a_release_stored_goes_on_in_postgresql_and_s3_too(federation, request, case):
    expected, places = unpack(federation.folder), ()
    if "backup" in case:
        federation.home = federation.folder / "restored"
        federation.cli("restore", federation.folder / "backup.tar").check_returncode()
    if "moved" in case:
        postgres, s3 = map(request.getfixturevalue, ("postgres", "s3"))
        places = "--database", postgres.new_database(), "--store", s3.new_store()
        federation.cli("move", *places).check_returncode()
        shutil.rmtree(federation.home / "blobs")
    goes_on(federation.serve(*places), expected, in_mid_round="backup" not in case)


def goes_on(federation, expected, in_mid_round=True):
    job = expected["job"]
    assert federation.client.post(f"jobs/{job}/resume")["rounds_done"] == len(expected["rounds"])
    # At once, since the coordinator waits only so long for those that were at work.
    agents = [
        federation.start(
            *AGENT, "join", "--home", federation.folder / name, "--coordinator", federation.address
        )
        for name in expected.get("agents", expected["devices"])
    ]
    status = federation.finish(job)
    assert status["state"] == "finished"
    rounds = status["rounds"][:2]
    assert [
        {key: new[key] for key in old} for new, old in zip(rounds, expected["rounds"], strict=True)
    ] == expected["rounds"]
    assert {name: device["id"] for name, device in federation.devices().items()} == expected["devices"]
    assert same(federation.export(job, round=2), federation.folder / "round-2.safetensors", tolerance=0)

    third, released = federation.export(job, round=3), federation.folder / "round-3.safetensors"
    if in_mid_round:
        # Round 3 is made of stored things alone: the strategy's state, the stored update and the unsent one.
        assert same(third, released, tolerance=1e-6)
        assert all("round 3: trained" not in agent.output for agent in agents)
        with Puppet(federation.address, "newcomer", expected["invite"]) as puppet:
            assert puppet.next("welcome").credential
    else:  # the backup is older than the invite, and than round 3, which is trained again with today's codec
        assert distance(third, released) < distance(federation.folder / "round-2.safetensors", released) / 2
    assert all("differs" not in agent.output for agent in agents)
    snapshot = federation.status(job)["rounds"][0]["bytes_down"] / 2
    assert all(
        row["bytes_down"] < snapshot / 2 for row in federation.assignments(job, 4)
    )  # replicas were reused


def test_what_the_release_told_by_wording_alone_is_migrated(tmp_path):
    unpack(tmp_path)
    with (restored := CoordinatorHome(tmp_path / "restored")).occupied():
        restore(tmp_path / "backup.tar", restored)
    for home in (CoordinatorHome(tmp_path / "coordinator"), restored):
        with contextlib.closing(Registry(home.registry)) as registry:
            jobs = {job.name: job for job in registry.jobs.all()}
            codes = [jobs[name].code for name in ("diverged", "stopped early", "half done")]
            assert codes == ["diverged", "stopped_early", ""]
            assert (
                jobs["half done"].settings["train"].items() >= {"optimizer": "sgd", "momentum": 0.9}.items()
            )
            states = {device.name: device.admission for device in registry.devices.all()}
            assert (states["cellar"], states["den"]) == ("left", "revoked")
            offers = [offer for device in registry.devices.all() for offer in device.offers.values()]
            assert offers and all(offer.keys() <= {"samples", "shape", "kind"} for offer in offers)
            covers = [row.scored_devices for row in registry.rounds.since(jobs["held out"].id, 1)]
            assert covers == [2, 2, 1] and registry.rounds.best(jobs["held out"].id).number < 3


EXPORTS = Path(__file__).with_name("exports-1")


@pytest.mark.parametrize(("name", "then"), json.loads((EXPORTS / "expected.json").read_text()).items())
def test_a_released_export_gives_the_outputs_that_it_gave(name, then):
    model, x = potluck.load(EXPORTS / name), np.array(then["x"], then["dtype"])
    torch.testing.assert_close(model(x), torch.tensor(then["output"]))
    assert (model.classes, model.columns) == (then["classes"], then["columns"])
    (prediction,) = model.predict(x)
    if "value" in prediction:
        assert prediction["value"] == pytest.approx(then["output"][0][0])
    else:
        assert np.argmax([*prediction["probabilities"].values()]) == np.argmax(then["output"])


def same(left, right, tolerance):
    left, right = load_file(left), load_file(right)
    return left.keys() == right.keys() and all(
        torch.allclose(left[k], right[k], rtol=0, atol=tolerance) for k in left
    )


def distance(left, right):
    left, right = load_file(left), load_file(right)
    return float(torch.cat([(left[k] - right[k]).flatten().float() for k in left]).norm())
