"""The data that this device offers, and the kinds of model that it takes."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
from pathlib import Path
from typing import Iterator, Mapping

from edge_agent.home import CONTENTS
from edge_agent.settings import Settings
from potluck.data.labels import listed
from potluck.data.loading import Facts, load
from potluck.data.reading import Reading
from potluck.data.remote import Shortcut, is_url
from potluck.data.sources import locate
from potluck.errors import Code, PassingError, PotluckError
from potluck.files import delete_named_like
from potluck.job.features import FEATURES
from potluck.sandbox import kinds
from potluck.text import printable
from potluck.transport.failures import failure_of
from protos.v1.device_pb2 import Describe, Description, Offer

log = logging.getLogger(__name__)

_MOST_NAME_BYTES = 60_000
_LIBRARIES = {"model:torchvision": ("torchvision",), "model:hf": ("transformers", "peft")}


def device_features(settings: Settings) -> list[str]:
    features = [*FEATURES, *(f"code:{package}" for package in settings.allow_code)]
    if settings.allow_unsandboxed_models or kinds.available():
        features.append("model:torchscript")
    return features + [
        name for name, needs in _LIBRARIES.items() if all(map(importlib.util.find_spec, needs))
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
                    self._fetched[name] = locate(source, Path(), downloads / str(number), shortcut)

    def paths(self, name: str) -> list[Path]:
        if name not in self.sources:
            raise PotluckError(f'this device does not offer the data "{printable(name, 64)}"', Code.NO_DATA)
        try:
            return self._fetched.get(name) or locate(self.sources[name], Path())
        except PotluckError as error:  # it was there at the start, and its disk may come back
            raise PassingError(str(error), Code.NO_DATA) from None

    def offers(self) -> list[Offer]:
        offers = []
        for name in self.sources:
            with _explained(name):
                offers.append(_offer(name, load(self.paths(name), Reading("any", survey=True))[1]))
        return offers

    def describe(self, question: Describe) -> Description:
        """The names that a job needs for its model, and no others. This blocks."""
        job = printable(question.job_name, 100)
        reading = Reading("any", question.label or None, list(question.columns) or None, survey=True)
        try:
            _, facts = load(self.paths(question.offer), reading)
            if facts.kind == "table" and not facts.label:
                raise PotluckError("the job does not name the label column", Code.NO_LABEL_COLUMN)
        except Exception as error:
            log.warning("%s: %s", job, error)
            failure = failure_of(error)
            failure.code = Code.UNREADABLE_DATA.value if failure.code == Code.OTHER else failure.code
            return Description(id=question.id, failure=failure)
        names = [name for name in facts.class_names or () if name]
        # A column in which nearly every row differs is no list of classes, and may be people's names.
        private = facts.kind == "table" and 2 * len(names) > facts.samples
        answer = Description(
            id=question.id,
            offer=_offer(question.offer, facts),
            regression=facts.regression,
            classes=facts.classes if question.wants_classes or facts.regression else 0,
            class_names=_if_short(names) if question.wants_classes and not private else [],
            label=facts.label,
            columns=_if_short(facts.columns or []),
        )
        for what, told in (("classes", answer.class_names), ("columns", answer.columns)):
            if told:
                log.info(
                    '%s trains on "%s", so its owner is told the %s: %s',
                    job,
                    question.offer,
                    what,
                    listed(told),
                )
        return answer


def _offer(name: str, facts: Facts) -> Offer:
    return Offer(name=name, samples=facts.samples, shape=facts.shape, kind=facts.kind)


def _if_short(names: list[str]) -> list[str]:
    return names if sum(len(name.encode(errors="replace")) + 2 for name in names) <= _MOST_NAME_BYTES else []


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except PotluckError as error:
        raise PotluckError(
            f"--data {name}: {error} This option is saved; `--data {name}=none` withdraws it."
        ) from None
