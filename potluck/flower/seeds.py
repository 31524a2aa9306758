"""The global generators. An app's privacy noise comes from them, so no other machine may know their seeds."""

from __future__ import annotations

import contextlib
import functools
import random
from typing import Any, Callable, Iterator
from unittest import mock

import numpy as np
import torch


def seed_server(seed: int) -> None:
    """With all of its bits, since 32 can be searched."""
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    torch.manual_seed(seed)


@contextlib.contextmanager
def noting_seeds() -> Iterator[list[Callable[[], Any]]]:
    """Flower imports an app anew for each message, so a seed that it sets on import holds for each.

    Afterwards the list has what puts those generators back.
    """
    resets: list[Callable[[], Any]] = []
    before = torch.initial_seed()
    with contextlib.ExitStack() as stack:
        plain, numpy = (
            stack.enter_context(mock.patch.object(one, "seed", wraps=one.seed)) for one in (random, np.random)
        )
        yield resets
    if plain.called:
        resets.append(functools.partial(random.setstate, random.getstate()))
    if numpy.called:
        resets.append(functools.partial(np.random.set_state, np.random.get_state()))
    if (seed := torch.initial_seed()) != before:
        resets.append(functools.partial(torch.manual_seed, seed))  # for the GPU's
        resets.append(functools.partial(torch.set_rng_state, torch.get_rng_state()))
