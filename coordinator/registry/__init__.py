"""The SQL registry. A schema change needs a migration in `migrations/versions`."""

from pathlib import Path

from coordinator.registry.apps import Apps
from coordinator.registry.assignments import Assignments
from coordinator.registry.churn import Churn
from coordinator.registry.database import Database
from coordinator.registry.devices import Devices
from coordinator.registry.ephemeral import Ephemeral
from coordinator.registry.heartbeat import Heartbeat
from coordinator.registry.invites import Invites
from coordinator.registry.jobs import Jobs
from coordinator.registry.metadata import Metadata
from coordinator.registry.progress import Progress
from coordinator.registry.rounds import Rounds
from coordinator.registry.sweeps import Sweeps


class Registry:
    """Every method blocks, is one transaction, and may be called from any thread."""

    def __init__(self, place: Path | str, *, read_only: bool = False) -> None:
        self.database = Database(place, read_only=read_only)
        self.metadata = Metadata(self.database)
        self.invites = Invites(self.database)
        self.devices = Devices(self.database)
        self.ephemeral = Ephemeral(self.database)
        self.jobs = Jobs(self.database)
        self.assignments = Assignments(self.database)
        self.apps = Apps(self.database)
        self.rounds = Rounds(self.database)
        self.sweeps = Sweeps(self.database)
        self.heartbeat = Heartbeat(self.database)
        self.progress = Progress(self.database)
        self.churn = Churn(self.database)

    def close(self) -> None:
        self.database.close()
