"""The two ways in which hivemind compresses, written from their descriptions, to compare sizes and scores.

Each gives a tensor as it would arrive, and the bytes that it would take.
"""

import torch
from torch import Tensor

_SIGMAS = 6


def eight_bits(tensor: Tensor) -> tuple[Tensor, int]:
    """256 even buckets over six standard deviations. Each stands for the mean of what fell into it."""
    values = tensor.flatten()
    step = _SIGMAS * float(values.std(correction=0)) / 256 or 1.0
    buckets = ((values - values.mean()) / step).round().add(128).clamp(0, 255).long()
    means = torch.bincount(buckets, values, 256) / torch.bincount(buckets, minlength=256).clamp(min=1)
    return means[buckets].reshape(tensor.shape), len(values) + 4 * 256


class PowerSgd:
    """Vogels et al., 2019. All devices share the factors, so it gives their mean, in two exchanges."""

    def __init__(self, rank: int) -> None:
        self._rank, self._right = rank, dict[str, Tensor]()

    def mean(self, name: str, tensors: list[Tensor], weights: list[float]) -> tuple[Tensor, int]:
        mean = sum(weight * tensor for weight, tensor in zip(weights, tensors, strict=True))
        assert isinstance(mean, Tensor)
        matrix = mean.reshape(len(mean), -1)
        if mean.dim() < 2 or self._rank * sum(matrix.shape) > matrix.numel() / 2:
            return mean, 4 * mean.numel()
        right = self._right.get(name, torch.randn(matrix.shape[1], self._rank))
        left = torch.linalg.qr(matrix @ right).Q
        self._right[name] = matrix.T @ left
        return (left @ self._right[name].T).reshape(mean.shape), 4 * self._rank * sum(matrix.shape)
