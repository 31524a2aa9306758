"""A job as loaded from the registry and the store."""

import functools
import time
from dataclasses import dataclass, replace

from coordinator.aggregation import strategies
from coordinator.registry import Registry
from coordinator.registry.retention import whole_before
from coordinator.registry.tables import CheckpointRow, JobRow
from coordinator.rounds.state import REMEMBERED_ROUNDS, Assignment, Job, Message, Rules, Worker
from coordinator.states import JobState, Outcome
from coordinator.storage.blobs import Blob, LostBlobError, Store
from coordinator.storage.damage import explained
from potluck.job.parsing import parse_spec
from potluck.job.recipe import AnyRecipe, CodeRecipe, noise_level, parse_recipe
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout
from potluck.models.sources import ModelSource
from protos.v1.device_pb2 import Manifest


@dataclass(frozen=True)
class Model:
    recipe: AnyRecipe
    recipe_blob: Blob
    layout: Layout

    @classmethod
    def load(cls, row: JobRow, store: Store) -> "Model | None":
        """A script's has no tensors until a device has sent its first model."""
        if not row.recipe:
            return None
        layout = (
            Layout.model_validate_json(store.path(row.layout).read_bytes())
            if row.layout
            else Layout(entries={})
        )
        return cls(parse_recipe(store.path(row.recipe).read_text("utf-8")), store.blob(row.recipe), layout)


@dataclass(frozen=True)
class Run:
    """The part of a job that only its owner changes."""

    id: str
    spec: JobSpec
    manifest: Blob | None
    shards: list[Manifest.Shard]
    tested: bool  # the coordinator has data to score the model on
    model: Model | None  # None until the devices have described their data
    script: Blob | None = None
    # For each change of its settings, in order: the first round that it applies to, and the run until then.
    earlier: tuple[tuple[int, "Run"], ...] = ()

    @classmethod
    def load(cls, row: JobRow, registry: Registry, store: Store) -> "Run":
        try:
            run = cls(
                row.id,
                parse_spec(row.settings),
                store.blob(row.train_manifest) if row.train_manifest else None,
                read_manifest(store, row.train_manifest),
                bool(row.test_manifest),
                Model.load(row, store),
                script_of(row, store),
            )
            earlier = []
            for change in registry.jobs.changes(row.id):
                before = JobRow(recipe=change.recipe, layout=row.layout)
                then = replace(run, spec=parse_spec(change.settings), model=Model.load(before, store))
                earlier.append((change.round, then))
            return replace(run, earlier=tuple(earlier))
        except LostBlobError as error:
            raise explained(row.id, error, registry, store) from None

    def at(self, number: int) -> "Run":
        """With the settings of that round."""
        return next((run for first, run in self.earlier if max(1, number) < first), self)

    def followed_by(self, changed: "Run", first: int) -> "Run":
        """A change that waited for a round which has since been given up now applies from `first` too."""
        earlier = (*self.earlier, (first, replace(self, earlier=())))
        return replace(changed, earlier=tuple((min(number, first), run) for number, run in earlier))

    @property
    def prepared(self) -> Model:
        assert self.model
        return self.model

    @property
    def code(self) -> CodeRecipe | None:
        return self.model.recipe if self.model and isinstance(self.model.recipe, CodeRecipe) else None

    @property
    def hushed(self) -> bool:
        """Devices send no loss and no scores, since the noise does not cover them."""
        return bool(self.model and noise_level(self.model.recipe))

    @functools.cached_property
    def shard_digests(self) -> frozenset[str]:
        served = [self.code.data.sha256] if self.code and self.code.data else []
        return frozenset([*served, *(shard.blob.sha256.hex() for shard in self.shards)])

    def blobs_for(self, assignment: Assignment) -> set[str]:
        """What its device may fetch, beside the model."""
        own = (self.shards[index].blob.sha256.hex() for index in assignment.shards)
        recipes = (run.model.recipe_blob for run in (self, *(run for _, run in self.earlier)) if run.model)
        named = (blob.digest for blob in (self.manifest, *recipes, self.script) if blob)
        return {*named, *((shipped.sha256 for shipped in self.code.shipped) if self.code else own)}

    @functools.cached_property
    def rules(self) -> Rules:
        code, script = self.code, bool(self.code) and not self.spec.is_app
        features = code.code.features if code else ModelSource(self.spec.model).features
        return Rules(
            round=self.spec.round,
            seed=self.spec.seed,
            features=features | {"privacy"} if self.spec.noise_level == "sample" else features,
            local=self.spec.data.local,
            shard_samples=(1,) * code.shard_count if code else tuple(shard.samples for shard in self.shards),
            min_updates=strategies.min_updates(self.spec),
            max_updates=strategies.max_updates(
                self.spec, max(1, self.model.layout.parameter_count) if self.model else 1
            ),
            equal_work=strategies.feed_of(self.spec) != strategies.Feed.MEAN,
            secure=self.spec.secure,
            blind=self.spec.privacy is not None,
            noisy=self.spec.noise_level == "device",
            evaluate_every=self.spec.evaluate.every if self.tested else 0,
            holdout=bool(script or (self.spec.evaluate.holdout and self.spec.data.local)) and not self.hushed,
            own_code=script,
            app=self.spec.is_app,
        )


def check_state(job: str, registry: Registry, store: Store) -> None:
    """Its latest whole state and the log after it, so that no round is trained for nothing."""
    with store.unswept():
        rows, log = registry.rounds.history(job)
        if rows:
            whole = rows[whole_before(rows, max(rows))]
            needed = [whole.master, whole.published, whole.strategy_state]
            for version in range(whole.version + 1, max(rows) + 1):
                needed += [rows[version].delta, *(update.blob for update in log[version])]
            for digest in store.lost(filter(None, needed)):
                raise explained(job, LostBlobError(digest, store.name), registry, store)


def script_of(row: JobRow, store: Store) -> Blob | None:
    return store.blob(row.sources["model"][0]) if "model" in row.sources else None


def guide_of(checkpoint: CheckpointRow, store: Store) -> Blob | None:
    """One that is lost only costs a weaker round, from a first guide."""
    return store.blob(checkpoint.guide) if checkpoint.guide and not store.lost([checkpoint.guide]) else None


def read_manifest(store: Store, digest: str | None) -> list[Manifest.Shard]:
    return list(Manifest.FromString(store.path(digest).read_bytes()).shards) if digest else []


def restore_job(row: JobRow, run: Run, registry: Registry, now: float) -> Job:
    """The scheduler's state of a job, with every assignment that has no outcome yet."""
    job = Job(row.id, row.name, run.rules, row.rounds, row.target, JobState(row.state), row.reason)
    job.prepared, job.committed = row.layout is not None, row.committed
    job.unscored = {round_.number for round_ in registry.rounds.unscored() if round_.job_id == row.id}
    recent = registry.rounds.since(row.id, row.committed - REMEMBERED_ROUNDS + 1)
    job.durations.extend(round_.seconds for round_ in recent)
    for last in recent[-1:]:
        job.last_started = now - (max(0.0, time.time() - last.committed_at) + last.seconds)
        job.last_due = last.number if last.score_due or last.test_loss is not None else 0
        scores = any(round_.scored_devices for round_ in recent) or not run.code or len(recent) == 1
        if job.rules.holdout and scores and last.test_loss is None and not last.scored_devices:
            job.unscored = {last.number}
    for a in registry.assignments.open(row.id):
        assignment = Assignment(
            a.id, row.id, a.round, Worker(a.device_id, a.slot), now, tuple(a.shards), a.evaluate_only
        )
        assignment.received, assignment.restored = a.outcome == Outcome.RECEIVED, True
        if a.message:  # it is sent again, unless its device comes back with it
            assignment.message, assignment.queued = Message(**a.message), True
        job.assignments[a.id] = assignment
    if job.rules.app:
        work = [a for a in registry.apps.journal(row.id) if a.message and Message(**a.message).is_work]
        job.answered = any(a.outcome == Outcome.ACCEPTED for a in work)
        failed = (a for a in work if a.outcome in (Outcome.FAILED, Outcome.DECLINED))
        job.fault = next((f"On one, {a.reason}" for a in failed), "")
    return job
