import torch

from edge_agent.worker.residuals import Carried


def test_a_damaged_residual_is_dropped(tmp_path):
    Carried(tmp_path, "residual").keep(1, saved := {"bias": torch.ones(9)})
    torch.testing.assert_close(Carried(tmp_path, "residual").take(1), saved)
    (path := tmp_path / "residual-1").write_bytes(path.read_bytes()[:-1] + b"\x7f")
    assert Carried(tmp_path, "residual").take(1) == {}


def test_a_large_one_stays_in_memory_beside_the_one_before_it_until_it_is_saved(tmp_path):
    carried, first, second = (
        Carried(tmp_path, "residual"),
        *({"w": torch.empty(10**7).fill_(n)} for n in (1, 2)),
    )
    carried.keep(1, first)
    assert carried.take(1) is first
    carried.keep(2, second)
    assert carried.take(1) is first and not list(tmp_path.iterdir())  # the second update was lost
    carried.save()
    assert [path.name for path in tmp_path.iterdir()] == ["residual-1"]
