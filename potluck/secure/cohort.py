"""Who masks with whom, and how many must remain."""

from __future__ import annotations

import math
from typing import NamedTuple

from potluck.job.quantities import FEWEST_MACHINES

LARGEST_COHORT = 100_000
# For each doubling of the cohort. With 30% gone at random, some circle falls short in about 1 sum of 100.
_NEIGHBOURS_EACH_SIDE = 4.8


class Cohort(NamedTuple):
    """Its members sit in a ring, in a random order."""

    size: int

    def circle(self, place: int) -> list[int]:
        """A member and its neighbours. They mask with it, and hold the shares of its secrets."""
        if self._reach is None:
            return list(range(self.size))
        return sorted((place + step) % self.size for step in range(-self._reach, self._reach + 1))

    @property
    def circle_size(self) -> int:
        return self.size if self._reach is None else 2 * self._reach + 1

    @property
    def threshold(self) -> int:
        """A majority of a circle, so that no two parts of it can each give away one kind of secret."""
        return self.circle_size // 2 + 1

    @property
    def fewest(self) -> int:
        """Of each circle, in the sum."""
        return max(FEWEST_MACHINES, self.threshold)

    @property
    def _reach(self) -> int | None:
        reach = math.ceil(_NEIGHBOURS_EACH_SIDE * math.log2(max(self.size, 2)))
        return reach if 2 * reach + 1 < self.size else None
