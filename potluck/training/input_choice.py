"""Which kind of inputs a job's data and model call for."""

from __future__ import annotations

from typing import Any

from potluck.data.names import listed, name_key
from potluck.data.source import in_words
from potluck.data.survey import Column, Survey
from potluck.errors import PotluckError
from potluck.hub import Pretrained
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.conversation import ConversationInputs, conversation_columns
from potluck.inputs.series import SeriesInputs
from potluck.inputs.table import TableInputs, fit_features
from potluck.inputs.text import DocumentInputs, TextInputs
from potluck.inputs.transform import Transform
from potluck.job.recipe import AnyInputs
from potluck.job.spec import JobSpec
from potluck.models.sources import ModelSource
from potluck.tasks import Task


class InputChoice:
    def __init__(
        self, spec: JobSpec, pretrained: Pretrained | None, reads_text: bool, task_stated: bool
    ) -> None:
        self._spec, self._source, self._pretrained = spec, ModelSource(spec.model), pretrained
        self._reads_text, self._task_stated = reads_text, task_stated

    def fit(self, name: str, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        data = self._spec.data
        if (
            self._reads_text
            and survey.kind in ("table", "text")
            and set(task.takes) & {"text", "documents", "conversation"}
        ):
            return self._tokens(task, survey, notices)
        if survey.kind == "table" and not self._source.from_hub and set(task.takes) & {"table", "series"}:
            if data.transform and data.transform.spatial:
                raise PotluckError("[data] transform needs images, and the data is a table.")
            return self._table(task, survey, notices)
        if survey.kind in ("arrays", "images") and "arrays" in task.takes and not self._reads_text:
            pretrained = self._pretrained
            return ArrayInputs.fit(
                survey,
                _transform(data.transform, pretrained),
                self._source.needs_colour or bool(pretrained),
                bool(pretrained and pretrained.bicubic),
            )
        held = in_words(survey.kind)
        advice = (
            'Name a model that reads text, with "hf:".'
            if survey.kind == "text"
            else "Check [model] name and `task`."
        )
        raise PotluckError(
            f"the data holds {held}, which {self._spec.model} cannot take for {name}. {advice}"
        )

    @property
    def _scales(self) -> bool:
        """A transform's mean and std are an owner's own way to scale."""
        data = self._spec.data
        return (
            data.scale
            if data.scale is not None
            else not (data.transform and (data.transform.mean or data.transform.std))
        )

    def _table(self, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        data, columns = self._spec.data, survey.columns
        if "series" not in task.takes:
            return TableInputs(
                features=fit_features(columns, survey.samples, self._scales, notices),
                transform=data.transform,
            )
        assert survey.labels and data.window and data.horizon
        if survey.labels.size != len(survey.label):
            raise PotluckError("a forecast takes one number in each cell of its label.")
        if not data.time and (dates := [column.name for column in columns if column.kind == "date"]):
            raise PotluckError(f'is "{dates[0]}" the time? Name it in [data] time, or in ignore.')
        own = [
            Column(name=name, kind="number", moments=[m])
            for name, m in zip(survey.label, survey.labels.moments)
        ]
        return SeriesInputs(
            features=fit_features([*own, *columns], survey.samples, self._scales, notices),
            transform=data.transform,
            predicted=len(own),
            window=data.window,
            horizon=data.horizon,
            time=data.time,
            series=data.series or [],
            step=survey.step,
        )

    def conversation(self, survey: Survey) -> list[str] | None:
        names = [column.name for column in survey.columns]
        whole = [column.name for column in survey.columns if column.kind == "messages"]
        if not self._task_stated and self._spec.data.columns and not whole:  # these are to be joined
            return None
        return conversation_columns(names) or (whole if 0 < len(whole) <= 2 else None)

    def _tokens(self, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        assert self._pretrained
        data, names, chat = (
            self._spec.data,
            [column.name for column in survey.columns],
            "conversation" in task.takes,
        )
        length = data.sequence_length or min(1024 if chat else 128, self._pretrained.longest or 1024)
        common: dict[str, Any] = {"tokenizer": str(self._pretrained.repository), "length": length}
        if chat:
            if not (
                columns := self.conversation(survey) or (names if data.columns and len(names) == 2 else None)
            ):
                raise PotluckError(
                    "a chat needs `messages`, or `prompt` and `completion`. If the last two have other "
                    "names, list "
                    f"them in [data] columns. There are {listed(names) or 'no columns'}."
                )
            templated = any(column.kind == "messages" for column in survey.columns if column.name in columns)
            return ConversationInputs(columns=columns, templated=templated, **common)
        worded = [c.name for c in survey.columns if c.kind == "text"] or [
            c.name for c in survey.columns if c.kind == "category"
        ]
        columns = names if data.columns else [name for name in names if name_key(name) == "text"] or worded
        if any(
            column.kind == "messages" for column in survey.columns if column.name in columns or not columns
        ):
            raise PotluckError('the data holds conversations. Set task = "chat", or leave `task` out.')
        if survey.kind == "table" and not (data.columns or 0 < len(columns) <= 2):
            raise PotluckError(
                f"which columns hold the text? List some of {listed(names)} in [data] columns."
            )
        if unused := [name for name in names if name not in columns]:
            labelled = ". To learn one of them, name it in [data] label" if task.generates else ""
            notices.append(
                f"the model reads {listed(columns)}, and these columns are left out: "
                f"{listed(unused)}{labelled}"
            )
        return (DocumentInputs if task.generates else TextInputs)(columns=columns or ["text"], **common)


def _transform(given: Transform | None, pretrained: Pretrained | None) -> Transform | None:
    if not (pretrained and pretrained.images):
        return given
    own = given.model_dump(exclude_defaults=True) if given else {}
    # A size of the owner's replaces both of the model's.
    brought = {
        k: v
        for k, v in pretrained.images.items()
        if not (k in ("resize", "crop") and own.keys() & {"resize", "crop"})
    }
    if "crop" in own and "resize" not in own:
        brought["resize"] = [*map(max, pretrained.images["resize"], own["crop"])]
    return Transform(**{**brought, **own})
