"""The data that this device offers, and the kinds of model that it takes."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from edge_agent.budget import Marks
from edge_agent.disclosure import not_private, not_secure
from edge_agent.home import CONTENTS
from edge_agent.settings import Settings
from potluck.data.archives import files_in
from potluck.data.formats import reading
from potluck.data.locating import named_by, of_known_format
from potluck.data.names import listed
from potluck.data.opening import open_source
from potluck.data.options import Options
from potluck.data.remote import Shortcut, is_url
from potluck.data.survey import Survey
from potluck.data.surveying import survey
from potluck.errors import Code, PassingError, PotluckError
from potluck.files import delete_named_like, read_chunks
from potluck.inputs.conversation import require_use
from potluck.job.features import PARTITION, installed_features
from potluck.own_code.consent import code_features
from potluck.sandbox import kinds
from potluck.secure.surveys import outline
from potluck.text import printable
from potluck.training.reading import survey_files
from potluck.transport.failures import failure_of
from potluck.transport.protocol import MESSAGE_BYTES
from potluck.units import count
from protos.v1.device_pb2 import Describe, Description, Offer
from protos.v1.worker_pb2 import Trust

log = logging.getLogger(__name__)


class OfferError(PotluckError):
    def __init__(self, name: str, error: PotluckError) -> None:
        super().__init__(f"--data {name}: {error} This option is saved; `--data {name}=none` withdraws it.")
        self.name, self.cause = name, f'the data "{name}": {error}'


def device_features(settings: Settings) -> list[str]:
    scripts = ["torchscript"] if settings.allow_unsandboxed_models or kinds.available() else []
    claim = settings.node_config.get("partition-id")
    return [
        *installed_features(),
        *scripts,
        *code_features(settings.trust),
        *[f"{PARTITION}{claim}"] * (type(claim) is int),
        *(f"code:{package}" for package in settings.allow_code),
    ]


class LocalData:
    """What is named by URL is fetched once, at the start."""

    def __init__(self, sources: Mapping[str, str], downloads: Path, shortcut: Shortcut | None = None) -> None:
        self.sources = sources
        self._fetched: dict[str, list[Path]] = {}
        delete_named_like(downloads, CONTENTS["cache/fetched"])
        for number, (name, source) in enumerate(sources.items()):
            if is_url(source):
                (downloads / str(number)).mkdir(parents=True)
                with _explained(name):
                    self._fetched[name] = named_by(source, Path(), downloads / str(number), shortcut)

    def named(self, name: str) -> list[Path]:
        """Exactly what the volunteer has named, whatever it holds."""
        if name not in self.sources:
            raise PotluckError(f'this device does not offer the data "{printable(name, 64)}"', Code.NO_DATA)
        try:
            return self._fetched.get(name) or named_by(self.sources[name], Path())
        except PotluckError as error:  # it was there at the start, and its disk may come back
            raise PassingError(str(error), Code.NO_DATA) from None

    def paths(self, name: str) -> list[Path]:
        return of_known_format(self.named(name))

    def marks(self, name: str) -> Marks:
        paths = self.named(name)
        return Marks.of(self.sources[name], paths)

    def offers(self, for_scripts: bool = False) -> list[Offer]:
        """A script reads its data by itself, so for one any files will do."""
        offers = []
        for name in self.sources:
            with _explained(name):
                named = self.named(name)
                try:
                    offers.append(_offer(name, of_known_format(named), quiet=for_scripts))
                except PotluckError:
                    if not for_scripts:
                        raise
                    offers.append(_offer_of_files(name, named))
        return offers

    def describe(self, question: Describe, trust: Trust) -> tuple[Description, Survey | None]:
        """The names and sums that a job needs for its model, and no others; and what is for a secure sum.

        This blocks.
        """
        job = printable(question.job_name, 100)
        try:
            if trust.secure_only and not question.masked:
                raise not_secure()
            if trust.max_epsilon:
                raise not_private("asks what the data holds, with no noise")
            options = Options.model_validate_json(question.options)
            found = survey_files(self.paths(question.offer), options)
            told = found.for_others(question.wants_classes, question.wants_counts, options.classes or ())
            shown = outline(told) if question.masked else told
            answer = Description(id=question.id, survey=shown.model_dump_json(exclude_defaults=True))
            if answer.ByteSize() > MESSAGE_BYTES - 100:
                raise PotluckError("the data has too many columns or classes to describe", Code.TOO_WIDE)
        except Exception as error:
            log.warning("%s: %s", job, error)
            failure = failure_of(error)
            failure.code = Code.UNREADABLE_DATA.value if failure.code == Code.OTHER else failure.code
            return Description(id=question.id, failure=failure), None
        for what, names in (
            ("classes", list(told.labels.counts) if told.labels else []),
            ("columns", [column.name for column in told.columns]),
            (
                "mean and spread of",
                [column.name for column in shown.columns if any(m.count for m in column.moments)],
            ),
            ("common categories of", [column.name for column in told.columns if column.categories]),
        ):
            if names:
                log.info(
                    '%s trains on "%s", so its owner is told the %s: %s',
                    job,
                    question.offer,
                    what,
                    listed(names),
                )
        return answer, told if question.masked else None


def _offer_of_files(name: str, paths: Sequence[Path]) -> Offer:
    if not (files := sum(1 for path in paths for _ in (files_in(path) if path.is_dir() else [path]))):
        raise PotluckError("it holds no file.")
    log.info('offering "%s" to scripts: %s', name, count(files, "file"))
    return Offer(name=name, samples=files, kind="files")


def _offer(name: str, paths: Sequence[Path], quiet: bool) -> Offer:
    """What a job's settings can put right is a warning, and the rest an error."""
    try:
        with open_source(paths, Options()) as source, reading(source.name):
            require_use(source, found := survey(source, Options()))
    except PotluckError as doubt:
        found = _outline(paths)
        log.log(
            logging.INFO if quiet else logging.WARNING,
            '"%s" cannot be read as it stands, so only a job whose settings settle this can use it: %s',
            name,
            doubt,
        )
    else:
        shape = f"shape {list(found.shape)}" if found.shape else "text"
        log.info('offering "%s": %s of %s', name, count(found.samples, "sample"), shape)
        for notice in source.skipped.notices:
            log.warning('"%s": %s', name, notice)
    return Offer(name=name, samples=found.samples, shape=found.shape, kind=found.kind)


def _outline(paths: Sequence[Path]) -> Survey:
    options = Options(form="none")
    try:
        with open_source(paths, options) as source, reading(source.name):
            return survey(source, options.model_copy(update={"text": True}))
    except PotluckError as error:
        if error.code != Code.NO_HEADER:
            raise
    files = (file for path in paths for file in (files_in(path) if path.is_dir() else [path]))
    return Survey(
        kind="table", samples=max(1, sum(chunk.count(b"\n") for file in files for chunk in read_chunks(file)))
    )


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except PotluckError as error:
        raise OfferError(name, error) from None
