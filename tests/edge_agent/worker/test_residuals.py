import torch

from edge_agent.worker import residuals


def test_a_damaged_residual_is_dropped(tmp_path):
    residuals.save(tmp_path, "residual", 1, saved := {"bias": torch.ones(9)})
    torch.testing.assert_close(residuals.carry_over(tmp_path, "residual", 1), saved)
    (path := tmp_path / "residual-1").write_bytes(path.read_bytes()[:-1] + b"\x7f")
    assert residuals.carry_over(tmp_path, "residual", 1) == {}
