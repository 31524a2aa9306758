"""What devices say of their own data."""

import math
import secrets
from typing import get_args

from pydantic import ValidationError

from potluck.data.options import Options
from potluck.data.source import Kind
from potluck.data.survey import Survey
from potluck.job.spec import JobSpec
from protos.v1.device_pb2 import Describe, Description, Offer

_SAMPLE_VALUES = 1 << 22  # a model may be built to the size of a sample


def is_usable(offer: Offer) -> bool:
    sized = len(offer.shape) <= 8 and 0 < math.prod(offer.shape) <= _SAMPLE_VALUES
    return sized and offer.kind in ("", "files", *get_args(Kind))


def question_for(spec: JobSpec, options: Options) -> Describe:
    """Devices are asked only for what the job does not say itself."""
    adjusts = spec.train.logit_adjustment is not False and not (spec.data.test or spec.noise_level)
    counts = adjusts or spec.train.class_weights == "balanced"
    return Describe(
        id=secrets.randbits(64),
        job_name=spec.name,
        offer=spec.data.local,
        options=options.model_dump_json(),
        wants_classes=not (spec.data.classes or spec.data.test),
        wants_counts=counts,
        masked=spec.secure,
    )


def survey_in(answer: Description) -> Survey | None:
    """None if no model could be built to it."""
    try:
        survey = Survey.model_validate_json(answer.survey)
    except ValidationError:
        return None
    least = survey.kind != "table"  # a log may have no column beside its label
    return survey if least <= math.prod(survey.shape) <= _SAMPLE_VALUES else None
