"""The parts of a running coordinator, wired together."""

from coordinator.apps.runners import Runners
from coordinator.devices.downloads import Downloads
from coordinator.devices.links import Links
from coordinator.devices.roster import Roster
from coordinator.devices.stream import Streams
from coordinator.devices.updates import Updates
from coordinator.driver.counters import Counters
from coordinator.driver.loop import Driver
from coordinator.identity import Identity
from coordinator.jobs.models import Models
from coordinator.jobs.submission import Submissions
from coordinator.jobs.upgrading import upgrade_hashes, upgrade_recipes
from coordinator.jobs.uploads import Uploads
from coordinator.listening import Options
from coordinator.registry import Registry
from coordinator.release.wheel import build_wheel
from coordinator.steering.controls import Controls
from coordinator.steering.sweeps import Sweeps
from coordinator.storage.backends import spare_if_out_of_step
from coordinator.storage.blobs import Store
from coordinator.storage.outages import Storage
from potluck.coordinator_home import CoordinatorHome


class Components:
    def __init__(
        self, home: CoordinatorHome, identity: Identity, options: Options, registry: Registry, store: Store
    ) -> None:
        self.home, self.identity, self.options = home, identity, options
        self.registry, self.store = registry, store
        home.empty_scratch()
        spare_if_out_of_step(registry, store)
        upgrade_recipes(registry, store)
        upgrade_hashes(registry, store)
        self.wheel = build_wheel()  # now, since an upgrade changes the files under a running server
        self.uploads = Uploads(home.scratch)
        self.models = Models(self.registry, self.store, home.scratch, options.trust)
        self.links, self.storage, self.counters = Links(), Storage(), Counters()
        self.driver = Driver(registry, store, self.storage, self.models, self.links, self.counters)
        self.submissions = Submissions(registry, store, self.storage, self.uploads, self.models)
        self.controls = Controls(registry, store, self.storage, self.models, self.driver, self.links)
        self.sweeps = Sweeps(registry, store, self.uploads, self.submissions, self.driver, self.controls)
        self.apps = Runners(self.driver, registry, store, self.storage, self.models, home.apps)
        self.roster = Roster(
            registry, self.storage, self.driver, self.links, identity.certificate.pin, options.auto_approve
        )
        runs = self.models.states.runs
        self.streams = Streams(self.roster, self.driver, registry, self.storage, self.models)
        self.downloads = Downloads(self.driver, registry, store, runs)
        self.updates = Updates(self.driver, self.downloads, store, self.models.states)
