"""Who has done the work, as the owner and the public both see it."""

from coordinator.registry.devices import History
from dashboard import markup
from dashboard.live import Live
from potluck.units import format_share

HEADER = ("Rank", "Device", "Samples", "", "Share", "Compute hours", "Updates", "Scoring passes")


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds > 36_000 else 2 if seconds > 360 else 4}f}"


class Credit:
    def __init__(self, live: Live, job: str | None) -> None:
        histories = live.registry.devices.histories(live.now, job)
        found = ((device, histories.get(device.id)) for device in live.registry.devices.all())
        self.ranked = sorted(
            ((device, history) for device, history in found if history and history.completed),
            key=lambda pair: -pair[1].samples,
        )
        self._samples = sum(history.samples for _, history in self.ranked)

    def figures(self) -> list[tuple[str, str, str]]:
        each = [history for _, history in self.ranked]
        scored = sum(history.scored for history in each)
        return [
            ("Contributors", f"{len(each):,}", "devices"),
            ("Accepted samples", f"{self._samples:,}", "repeats included"),
            ("Compute hours", _hours(sum(history.train_seconds for history in each)), "of training"),
            (
                "Updates",
                f"{sum(h.accepted for h in each):,}",
                f"besides {scored:,} for scoring" * bool(scored),
            ),
        ]

    def row(self, rank: int, name: str, history: History) -> tuple[str, ...]:
        return (
            f"{rank:,}",
            name,
            f"{history.samples:,}",
            markup.bar(history.samples / max(1, self.ranked[0][1].samples)),
            format_share(history.samples / max(1, self._samples), 1),
            _hours(history.train_seconds),
            f"{history.accepted:,}",
            f"{history.scored:,}",
        )
