import socket

import numpy as np
import pytest

from benchmarks.rig.federation import COORDINATOR, run
from tests import samples
from tests.samples import one_error


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train": {"learning_rate": 1}}, ['Did you mean "lr"']),
        ({"data": {"train": "missing.npz"}}, ["[data] train", "missing.npz does not exist"]),
        ({"data": {"train": "flat.npz"}, "model": {"name": "lenet"}}, ["does not fit the model", "[784]"]),
        ({"data": {"train": samples.TRAIN, "test": "flat.npz"}}, ["[data] test", "shape [784]"]),
        ({"data": {"train": samples.TRAIN, "classes": ["a", "b"]}}, ["the classes are a, b"]),
        ({"model": {"name": "cnn"}, "train": {"batch_size": 1}}, ["cannot train", "batch_size"]),
        ({"strategy": {"name": "FedAdom"}}, ['Did you mean "FedAdam"']),
    ],
)
def test_a_wrong_job_gets_one_message_and_leaves_no_job(served, change, words):
    np.savez(served.folder / "flat.npz", x=np.zeros((4, 784)), y=[0, 1, 0, 1])
    one_error(served.cli("start-round", served.job_file(samples.job(**change))), ".toml", *words)
    assert served.client.get("jobs") == []


def test_check_makes_no_job(served):
    assert "25,450 parameters" in served.cli("submit", served.job_file(samples.job()), "--check").stdout
    one_error(served.cli("status"), "no jobs yet")


def test_a_second_server_on_the_same_home_is_refused(served):
    one_error(
        served.cli("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"), "already running", "--home"
    )
    assert served.cli("jobs").returncode == 0


@pytest.mark.parametrize("option", ["--listen", "--http"])
def test_a_busy_port_is_named(federation, option):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        options = {"--listen": "127.0.0.1:0", "--http": "127.0.0.1:0", option: address}
        one_error(
            federation.cli("serve", *(f"{k}={v}" for k, v in options.items())), address, "in use", option
        )


def test_commands_say_when_no_server_runs(federation):
    one_error(federation.cli("status"), "no coordinator is running", "coordinator serve")


def test_options_come_from_the_environment_and_open_http_stays_on_loopback(tmp_path):
    variables = {"POTLUCK_HTTP": "0.0.0.0:0", "POTLUCK_NO_HTTP_AUTH": "1", "POTLUCK_HOME": str(tmp_path)}
    one_error(run(*COORDINATOR, "serve", variables=variables), "--no-http-auth")


def test_an_invite_is_one_line_and_warns_of_a_private_address(served):
    result = served.cli("invite")
    assert result.stdout.startswith(f"edge-agent join --coordinator {served.address} --invite invite1-")
    assert result.stdout.count("\n") == 1 and "private address" in result.stderr


def test_help_keeps_the_names_of_tables():
    assert "[sweep]" in run(*COORDINATOR, "sweep", "--help").stdout
