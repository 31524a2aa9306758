import pytest

from edge_agent.install import launcher
from edge_agent.install.installation import Installation


@pytest.fixture
def installation(tmp_path, monkeypatch):
    for name, value in {"HOME": str(tmp_path), "SHELL": "/bin/zsh", "PATH": "/usr/bin"}.items():
        monkeypatch.setenv(name, value)
    return Installation(tmp_path / "program")


@pytest.mark.parametrize("text", ["alias a=b\n", "no line end"])
def test_a_profile_gets_one_line_and_loses_only_that(installation, tmp_path, text):
    (profile := tmp_path / ".zshrc").write_text(text)
    for _ in range(2):
        assert str(profile) in launcher.put_on_path(installation)
    assert profile.read_text().count(".local/bin") == 1
    profile.write_text(profile.read_text() + "later\n")
    launcher.take_off_path(installation)
    assert profile.read_text().splitlines() == [text.strip(), "later"]
    assert not any((tmp_path / ".local/bin").iterdir())


def test_another_edge_agent_stays(installation, tmp_path):
    (other := tmp_path / ".local/bin/edge-agent").parent.mkdir(parents=True)
    other.write_text("mine")
    assert str(launcher.launcher_of(installation)) in launcher.put_on_path(installation)
    launcher.take_off_path(installation)
    assert other.read_text() == "mine"
