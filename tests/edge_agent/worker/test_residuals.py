import pytest
import torch

from edge_agent.disclosure import admit
from edge_agent.worker.residuals import Carried, same_terms, start_afresh
from potluck.errors import MalformedError
from protos.v1.worker_pb2 import Trust
from tests import samples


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


def test_nothing_carries_over_into_a_round_on_other_terms(tmp_path):
    secure = samples.recipe((3,), local="own", privacy={"secure_aggregation": True})
    assert same_terms(tmp_path, secure)
    Carried(tmp_path, "residual").keep(7, {"weight": torch.ones(3)})
    assert same_terms(tmp_path, secure) and Carried(tmp_path, "residual").take(7)
    served = samples.recipe((3,))
    assert not same_terms(tmp_path, served)
    start_afresh(tmp_path, served)
    assert same_terms(tmp_path, served) and not Carried(tmp_path, "residual").take(7)


def test_only_a_script_is_asked_for_a_first_model():
    with pytest.raises(MalformedError, match="no script"):
        admit(samples.recipe((3,), local="own", privacy={"secure_aggregation": True}), 0, Trust())
