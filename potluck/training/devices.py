"""What CUDA and Apple's GPUs need that the CPU does not."""

from __future__ import annotations

import contextlib
import functools
import platform
from typing import Any, ContextManager, Iterator

import psutil
import torch
from torch import Tensor, nn

from potluck.models.torchscript import point_at

_HEADROOM = 300_000_000  # cuDNN's and cuBLAS's own, which torch does not count


def claim(device: torch.device, limit: int = 0) -> None:
    """Makes it this process's device, of whose memory torch may take `limit` bytes. 0 is no limit."""
    if device.type == "mps" and limit:
        torch.mps.set_per_process_memory_fraction(min(1.0, limit / psutil.virtual_memory().total))
    if device.type != "cuda":
        return
    torch.cuda.set_device(device)  # or the scaler and autocast would go by the first GPU
    total = torch.cuda.get_device_properties(device).total_memory
    limit = limit or total
    if platform.system() == "Windows" or "microsoft" in platform.release().lower():
        # This driver never says that it is full. It spills to main memory, and is many times slower.
        free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        limit = min(limit, max(free - _HEADROOM, free // 2))
    torch.cuda.set_per_process_memory_fraction(min(1.0, limit / total), device)


def empty_cache(device: torch.device) -> None:
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()


def place(model: nn.Module, device: torch.device) -> nn.Module:
    """Moves it, with all that `to` would leave behind."""
    point_at(model, device)
    for pool in model.modules():
        if type(pool) is nn.AdaptiveAvgPool2d:
            vars(pool).pop("forward", None)
            if device.type == "mps":  # it pools only to sizes that divide the input's
                pool.forward = functools.partial(pool_by_products, size=pool.output_size)  # type: ignore[method-assign]
    return model.to(device)


def pool_by_products(x: Tensor, size: Any) -> Tensor:
    """The same values as `adaptive_avg_pool2d`."""
    sizes = size if isinstance(size, (tuple, list)) else (size, size)
    rows, columns = (
        nn.functional.adaptive_avg_pool1d(torch.eye(side), wanted or side).to(x)
        for side, wanted in zip(x.shape[-2:], sizes)
    )
    return rows.T @ x @ columns


def checkpoint_options(device: torch.device) -> dict[str, Any]:
    """torch forgets the random numbers of Apple's GPU, so dropout would differ on the way back."""
    replay = {"context_fn": functools.partial(same_draws, torch.mps)} if device.type == "mps" else {}
    return {"use_reentrant": False, **replay}


def same_draws(generator: Any) -> tuple[ContextManager[None], ContextManager[None]]:
    """For a first pass and a second. `generator` is a module of torch's that keeps random state."""
    before = generator.get_rng_state()

    @contextlib.contextmanager
    def again() -> Iterator[None]:
        since = generator.get_rng_state()
        generator.set_rng_state(before)
        try:
            yield
        finally:
            generator.set_rng_state(since)

    return contextlib.nullcontext(), again()
