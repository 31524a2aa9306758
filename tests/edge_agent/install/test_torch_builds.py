import pytest

from edge_agent.install.torch_builds import build_for, source_of
from edge_agent.machine import nvidia
from edge_agent.machine.nvidia import Card


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        ([], "cpu"),
        ([Card("GTX 780", 470, 3.5)], "cpu"),
        ([Card("GTX 1080", 580, 6.1)], "cu126"),  # by the driver alone, it would get CUDA 13
        ([Card("Titan V", 580, 7.0)], "cu126"),
        ([Card("GTX 1060", 470, None)], "cu126"),
        ([Card("RTX 4090", 550, 8.9)], "cu126"),
        ([Card("RTX 2060", 580, 7.5)], "cu130"),
        ([Card("RTX 5090", 570, 12.0)], "cu130"),
        ([Card("RTX 3090", 590, 8.6), Card("GTX 1070", 590, 6.1)], "cu126"),
    ],
)
def test_the_build_suits_the_card_and_is_the_one_that_the_agent_would_advise(cards, build, monkeypatch):
    assert build_for(cards, "linux") == build_for(cards, "win32") == build
    if build != "cpu":
        monkeypatch.setattr(nvidia, "cards", lambda: cards)
        assert "pytorch.org" not in nvidia.remedy({"cu126": "12.6", "cu130": "13.0"}[build])


def test_torch_comes_from_its_own_index_or_a_mirror_except_on_a_mac(monkeypatch):
    monkeypatch.delenv("POTLUCK_TORCH_MIRROR", raising=False)
    assert source_of("cu126") == ["--torch-backend", "cu126"]
    monkeypatch.setenv("POTLUCK_TORCH_MIRROR", "https://mirror.example.org/whl/")
    assert source_of("cu126") == ["--index", "https://mirror.example.org/whl/cu126"]
    assert source_of(build_for([], "darwin")) == []
