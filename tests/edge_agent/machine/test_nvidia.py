import pytest

from edge_agent.machine.limits import read_sensors
from edge_agent.machine.nvidia import remedy


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts a script in the place of nvidia-smi."""

    def install(script):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@pytest.mark.parametrize(
    ("card", "cuda", "advice"),
    [
        ("GTX 1080, 580.95.05, 6.1", "13.0", "install torch 2.14 or earlier, built for CUDA 12.6"),
        ("RTX 3060, 550.54, 8.6", "13.0", "install torch 2.14 or earlier, built for CUDA 12.6"),
        ("RTX 3060, 581.29, 8.6", None, "install a build of torch for CUDA 13"),
        ("RTX 5070, 572.16, 12.0", "13.2", "install driver 580 or later."),
        ("RTX 5070, 572.16, 12.0", "12.6", "install driver 580 or later and a build of torch for CUDA 13"),
        ("GTX 780, 470.256, 3.5", "12.6", "No torch"),
        ("RTX 4090, 580.95, 8.9", "13.0", "This torch suits RTX 4090 (driver 580"),
    ],
)
def test_the_advice_names_the_build_for_the_card_and_its_driver(driver, card, cuda, advice):
    driver(f"echo '{card}'")
    assert advice in remedy(cuda)


def test_a_driver_that_is_old_or_broken_is_named(driver):
    driver('case "$1" in *compute_cap*) echo "not a valid field"; exit 2;; esac; echo "GTX 1060, 470.256"')
    assert "install driver 528 or later and torch 2.14" in remedy("13.0")
    driver("echo 'NVIDIA-SMI has failed'; exit 9")
    assert "Install NVIDIA's driver" in remedy("13.0")


def test_the_hottest_card_counts(driver, tmp_path):
    driver("echo 61; echo '[N/A]'; echo 83")
    assert read_sensors(tmp_path).temperature == 83
