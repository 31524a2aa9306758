import torch

from coordinator.aggregation import bridge
from coordinator.aggregation.building import build_strategy
from coordinator.aggregation.diloco import DiLoCo
from coordinator.aggregation.state import load_state, save_state
from potluck.job.parsing import parse_spec
from tests import samples


def test_the_outer_step_is_torchs_nesterov_and_survives_being_rebuilt():
    spec = parse_spec(samples.job(strategy={"name": "DiLoCo", "args": {"outer_lr": 0.5}}))
    torch.manual_seed(0)
    master, state = {"w": torch.randn(5)}, {}
    expected = master["w"].clone().requires_grad_()
    optimizer = torch.optim.SGD([expected], lr=0.5, momentum=0.9, nesterov=True)
    for number in range(1, 5):
        strategy, change = build_strategy(spec), torch.randn(5)
        load_state(strategy, ["w"], state)
        master = bridge.aggregate(
            strategy, number, master, [({"w": master["w"] + change}, {"num-examples": 1})], 1
        )
        state, expected.grad = save_state(strategy, ["w"]), -change
        optimizer.step()
        torch.testing.assert_close(master["w"], expected.detach())
    assert isinstance(strategy, DiLoCo)
