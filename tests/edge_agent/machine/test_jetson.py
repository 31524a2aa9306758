import pytest

from edge_agent.machine.hardware import check_machine
from edge_agent.machine.jetson import find_jetson, gpu_share
from potluck.errors import PotluckError
from tests.boards import BOARDS, write_board


@pytest.mark.parametrize(
    ("name", "jetpack", "too_old"),
    [
        ("nano", "JetPack 4 (L4T 32.7.4)", True),
        ("early xavier", "JetPack 5 (L4T 35.1.0)", True),
        ("xavier", "JetPack 5 (L4T 35.4.1)", False),
        ("orin", "JetPack 6 (L4T 36.4.3)", False),
        ("thor", "JetPack 7 (L4T 38.2.1)", False),
        ("future", "L4T 45.1.0", False),
    ],
)
@pytest.mark.parametrize("mount", [".", "host"])
def test_a_board_is_recognised(tmp_path, mount, name, jetpack, too_old):
    write_board(tmp_path / mount, name)
    found = find_jetson(tmp_path)
    assert (str(found), found.too_old) == (f"{BOARDS[name][0]}, {jetpack}, power mode MODE_30W", too_old)


def test_missing_files_leave_gaps_and_other_boards_are_no_jetsons(tmp_path):
    write_board(tmp_path, "orin")
    for name in ("nv_tegra_release", "nvpmodel.conf"):
        (tmp_path / "etc" / name).unlink()
    found = find_jetson(tmp_path)
    assert (found.jetpack, found.power_mode, found.too_old) == ("", "2", False)
    (tmp_path / "sys/firmware/devicetree/base/model").write_text("Raspberry Pi 5 Model B\0")
    assert find_jetson(tmp_path) is None


def test_the_gpu_leaves_memory_for_the_system():
    assert [gpu_share(size * 10**8) for size in (160, 40)] == [15 * 10**9, 35 * 10**8]


def test_an_old_jetpack_stops_only_an_agent_that_needs_the_gpu(tmp_path, caplog):
    check_machine(["cpu"], write_board(tmp_path, "nano"))
    assert "too old" in caplog.text
    with pytest.raises(PotluckError, match=r"JetPack 4 .* needs JetPack 5\.1"):
        check_machine(["cuda"], tmp_path)


def test_a_container_without_the_nvidia_runtime_says_so(tmp_path):
    (write_board(tmp_path, "orin") / ".dockerenv").touch()
    with pytest.raises(PotluckError, match="--runtime nvidia"):
        check_machine(["cuda"], tmp_path)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvmap").touch()
    check_machine(["cuda"], tmp_path)
