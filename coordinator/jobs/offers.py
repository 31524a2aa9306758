"""What the devices' own data holds, for a job with no test set to tell it."""

import math
import secrets
from collections import Counter
from collections.abc import Iterable
from typing import Any, get_args

from potluck.data.labels import MAX_CLASSES
from potluck.data.loading import Facts
from potluck.data.reading import Kind, name_key
from potluck.errors import PotluckError
from potluck.job.recipe import arranged
from potluck.job.spec import JobSpec
from potluck.text import printable
from protos.v1.device_pb2 import Describe, Description, Offer

_SAMPLE_VALUES = 1 << 22  # a model may be built to the size of an offer


def is_usable(offer: Offer) -> bool:
    sized = offer.samples and 0 < len(offer.shape) <= 8 and 0 < math.prod(offer.shape) <= _SAMPLE_VALUES
    return bool(sized) and offer.kind in ("", *get_args(Kind))


def question_for(spec: JobSpec) -> Describe:
    """Devices are asked only for what the job does not say itself."""
    return Describe(
        id=secrets.randbits(64),
        job_name=spec.name,
        offer=spec.data.local,
        label=spec.data.label,
        columns=spec.data.columns,
        wants_classes=spec.train.targets == "classes" and not spec.data.classes,
    )


def facts_in(answer: Description) -> Facts | None:
    """None if no model could be built to it."""
    if not is_usable(answer.offer) or answer.classes > MAX_CLASSES:
        return None
    kind: Any = answer.offer.kind or "arrays"
    return Facts(
        kind=kind,
        samples=answer.offer.samples,
        shape=tuple(answer.offer.shape),
        classes=answer.classes,
        regression=answer.regression,
        class_names=[printable(name, 255) for name in answer.class_names] or None,
        label=printable(answer.label, 255) or None,
        columns=[printable(name, 255) for name in answer.columns] or None,
    )


def common_facts(spec: JobSpec, described: Iterable[Facts]) -> Facts:
    """The commonest form, and every class seen with it."""

    def form(offer: Facts) -> object:
        if offer.kind == "table":
            return name_key(offer.label or ""), frozenset(map(name_key, offer.columns or ()))
        return offer.kind if offer.kind == "images" else arranged(offer.shape)

    offers = list(described)
    usual = Counter(map(form, offers)).most_common(1)[0][0]
    alike = [offer for offer in offers if form(offer) == usual]
    shape = Counter(offer.shape for offer in alike).most_common(1)[0][0]
    facts = next(offer for offer in alike if offer.shape == shape).model_copy()
    if facts.kind == "text":
        raise PotluckError('the devices offer text, which only a language model takes. Name one with "hf:".')
    facts.label, facts.columns = spec.data.label or facts.label, spec.data.columns or facts.columns
    if facts.kind == "table" and not facts.columns:
        raise PotluckError("the devices' tables have too many columns to name. Give a sample in [data] test.")
    if spec.train.targets == "numbers":
        return facts.model_copy(update={"classes": facts.classes if facts.regression else 1})
    labelled = [offer for offer in alike if not offer.regression]
    if not (labelled or spec.data.classes):
        raise PotluckError(
            "the devices' labels do not show the classes. List them in [data] classes, or set "
            '[train] loss = "mse" for regression.'
        )
    lists = [offer.class_names for offer in labelled if offer.class_names]
    names = {name_key(name): name for listing in reversed(lists) for name in listing}
    same = all(listing == lists[0] for listing in lists)
    facts.class_names = lists[0] if lists and same else [names[key] for key in sorted(names)] or None
    facts.classes = max((offer.classes for offer in labelled), default=0)
    return facts
