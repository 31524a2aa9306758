"""From a job's settings and a survey of its data to its recipe."""

from __future__ import annotations

from typing import Any, NamedTuple

from potluck.data.names import listed, name_key
from potluck.data.options import LabelForm, Options
from potluck.data.source import in_words
from potluck.data.survey import Column, Survey
from potluck.errors import PotluckError
from potluck.hub import Pretrained
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.conversation import ConversationInputs, conversation_columns
from potluck.inputs.series import SeriesInputs
from potluck.inputs.table import TableInputs, fit_features
from potluck.inputs.targets import Targets
from potluck.inputs.text import DocumentInputs, TextInputs
from potluck.inputs.transform import Transform
from potluck.job.recipe import AnyInputs, Recipe
from potluck.job.spec import JobSpec
from potluck.models.sources import ModelSource
from potluck.tasks import Task, task_named
from potluck.text import suggest
from potluck.training.defaults import training_for

_BY_FORM = {"classes": "classification", "sets": "multilabel", "numbers": "regression"}
_LOWER_IS_BETTER = ("loss", "err", "mse", "mae", "mape", "perplexity")


class Fitted(NamedTuple):
    spec: JobSpec  # with what was chosen
    recipe: Recipe
    choices: str
    notices: list[str]


class Fitter:
    """It may fetch a pretrained model's description."""

    def __init__(self, spec: JobSpec) -> None:
        self._pretrained = pretrained = ModelSource(spec.model).pretrained()
        self.spec = spec = spec.model_copy(update={"model": ModelSource(spec.model).pinned(pretrained)})
        self._source = ModelSource(spec.model)
        self._reads_text = self._source.from_hub and not (pretrained and pretrained.images)
        self._task = self._stated_task()
        data, writes = spec.data, self._writes_text and not spec.data.label
        form: LabelForm | None = task_named(self._task).form if self._task else "none" if writes else None
        self.options = Options(
            form=form,
            label=data.labels,
            classes=data.classes,
            columns=data.columns,
            ignore=data.ignore or [],
            categorical=data.categorical or [],
            header=data.header,
            time=data.time,
            series=data.series or [],
            text=self._reads_text,
        )
        self._check_settings()

    @property
    def _writes_text(self) -> bool:
        return self._reads_text and self._pretrained is not None and self._pretrained.writes_text

    def needs_sums(self, survey: Survey) -> bool:
        """Whether a test set with this survey is too little to fit a job on local data."""
        return (
            survey.kind == "table" and not self._reads_text
        ) or self.spec.train.class_weights == "balanced"

    def fit(self, survey: Survey, devices: int | None) -> Fitted:
        """`devices` are those that the surveyed samples are spread over. None if they train on others."""
        spec, name = self.spec, self._task or self._implied_task(survey)
        notices: list[str] = []
        kind = task_named(name)
        self._check_task(name, kind)
        inputs = self._inputs(name, kind, survey, notices)
        model = spec.model.model_copy(
            update={"tune": spec.model.tune or ("lora" if kind.generates else "all")}
        )
        spec = spec.model_copy(update={"task": name, "model": model})
        targets, each = self._targets(kind, survey), max(1, survey.samples // devices) if devices else None
        train = training_for(spec, kind, inputs, self._pretrained, each, targets.size)
        if train.logit_adjustment and kind.form == "classes" and spec.data.local:
            targets = targets.model_copy(update={"shares": targets.class_shares(survey)})
        model = model.model_copy(
            update={
                "args": {
                    **kind(inputs, targets, train.loss).default_arguments(model.name or ""),
                    **model.args,
                }
            }
        )
        pinned = {
            "form": kind.form,
            "label": survey.label or None,
            "columns": None,
            "ignore": [],
            "categorical": [],
            "expected": inputs.column_names or [],
        }
        recipe = Recipe(
            format=2,
            task_name=name,
            # The owner's paths are of no use to a device, and none of its business.
            model=model.model_copy(update={"file": model.file and "model.pt", "weights": model.hub_weights}),
            inputs=inputs,
            targets=targets,
            options=self.options.model_copy(update=pinned),
            seed=spec.seed,
            train=train,
            compression=spec.compression,
            local=spec.data.local,
            holdout=spec.evaluate.holdout if spec.data.local else None,
            own_methods=self._source.is_own,
            guessing_loss=kind(inputs, targets, train.loss).guessing_loss(survey),
        )
        metric = spec.evaluate.metric or kind.metric
        goal = spec.evaluate.goal or (
            "min" if any(word in metric.lower() for word in _LOWER_IS_BETTER) else "max"
        )
        scored = {"metric": metric, "goal": goal} if spec.evaluate.holdout or spec.data.test else {}
        resolved = {
            "model": model,
            "train": spec.train.model_copy(update=train.model_dump(exclude={"class_weights"})),
            "evaluate": spec.evaluate.model_copy(update=scored),
        }
        if devices and survey.labels and kind.form == "classes" and len(survey.labels.counts) == 1:
            notices.append(
                "all training samples are of one class. `edge-agent inspect` shows how the data is read"
            )
        elif (
            devices
            and kind.form == "classes"
            and len(survey.labels.counts if survey.labels else ()) > max(20, survey.samples / 3)
        ):
            notices.append(
                f"{survey.samples:,} samples have {targets.size:,} classes. For numbers, set task = "
                '"regression"'
            )
        return Fitted(spec.model_copy(update=resolved), recipe, _choices(recipe, scored), notices)

    def _stated_task(self) -> str | None:
        """What the settings alone imply."""
        spec, data, loss = self.spec, self.spec.data, self.spec.train.loss
        if spec.task or data.window or data.horizon or data.time:
            return spec.task or "forecast"
        if data.label and not loss and spec.evaluate.metric in task_named("regression").metrics:
            return "regression"
        if loss == "bce" or (data.classes and not loss):
            return "multilabel" if len(data.labels or ()) > 1 else None
        return {
            "cross_entropy": "classification",
            **dict.fromkeys(("mse", "mae", "huber"), "regression"),
        }.get(loss or "")

    def _implied_task(self, survey: Survey) -> str:
        if self.options.form == "none":
            return "chat" if self._conversation(survey) else "language_model"
        if survey.labels:
            return _BY_FORM[survey.labels.form]
        if survey.unlabelled or survey.kind != "arrays":
            raise PotluckError(
                'the data has no labels. Name their column in [data] label, or set task = "reconstruction".'
            )
        return "reconstruction"

    def _check_settings(self) -> None:
        data, pretrained = self.spec.data, self._pretrained
        if data.sequence_length and not self._reads_text:
            raise PotluckError("[data] sequence_length is for models that read text. Remove it.")
        if data.transform and self._reads_text:
            raise PotluckError(
                f"{self.spec.model} reads text, and [data] transform does not apply to that. Remove it."
            )
        if pretrained and (data.sequence_length or 0) > (pretrained.longest or 1 << 20):
            raise PotluckError(
                f"{self.spec.model} takes at most {pretrained.longest} tokens. Lower [data] sequence_length."
            )
        if self._task:
            self._check_task(self._task, task_named(self._task))

    def _check_task(self, name: str, task: type[Task]) -> None:
        spec, data = self.spec, self.spec.data
        if task.generates and not self._writes_text:
            raise PotluckError(
                f'{name} needs a model that writes text, such as "hf:HuggingFaceTB/SmolLM2-135M-Instruct".'
            )
        if spec.train.loss and spec.train.loss not in task.losses:
            raise PotluckError(
                f'[train] loss = "{spec.train.loss}" does not suit {name}. Remove it, or set `task`.'
            )
        for key, value in {
            "[data] classes": data.classes,
            "[train] class_weights": spec.train.class_weights,
        }.items():
            if value and task.form not in ("classes", "sets"):
                raise PotluckError(f"{key} does not apply to {name}. Remove it.")
        if "series" in task.takes and not (data.window and data.horizon):
            raise PotluckError(
                "a forecast needs [data] window, the rows that go in, and horizon, those that come out."
            )
        if "series" not in task.takes and (data.window or data.horizon or data.time or data.series):
            raise PotluckError(
                f"[data] window, horizon, time and series are for a forecast, not for {name}. Remove them."
            )
        known = ("loss", *task.metrics)
        if (metric := spec.evaluate.metric) and metric not in known and not self._source.is_own:
            raise PotluckError(f'[evaluate] metric cannot be "{metric}" for {name}. {suggest(metric, known)}')

    def _inputs(self, name: str, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        data = self.spec.data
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
        raise PotluckError(f"the data holds {held}, which {self.spec.model} cannot take for {name}. {advice}")

    @property
    def _scales(self) -> bool:
        """A transform's mean and std are an owner's own way to scale."""
        data = self.spec.data
        return (
            data.scale
            if data.scale is not None
            else not (data.transform and (data.transform.mean or data.transform.std))
        )

    def _table(self, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        data, columns = self.spec.data, survey.columns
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

    def _conversation(self, survey: Survey) -> list[str] | None:
        names = [column.name for column in survey.columns]
        whole = [column.name for column in survey.columns if column.kind == "messages"]
        if self._task is None and self.spec.data.columns and not whole:  # these are to be joined
            return None
        return conversation_columns(names) or (whole if 0 < len(whole) <= 2 else None)

    def _tokens(self, task: type[Task], survey: Survey, notices: list[str]) -> AnyInputs:
        assert self._pretrained
        data, names, chat = (
            self.spec.data,
            [column.name for column in survey.columns],
            "conversation" in task.takes,
        )
        length = data.sequence_length or min(1024 if chat else 128, self._pretrained.longest or 1024)
        common: dict[str, Any] = {"tokenizer": str(self._pretrained.repository), "length": length}
        if chat:
            if not (
                columns := self._conversation(survey) or (names if data.columns and len(names) == 2 else None)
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

    def _targets(self, task: type[Task], survey: Survey) -> Targets:
        if task.form == "none":
            return Targets(form="none")
        if not survey.labels or survey.labels.form != task.form:
            raise PotluckError("the data has no labels for this task. Name their column in [data] label.")
        # Arrays reach a model as they are, and so do their labels.
        scale = self.spec.data.scale if survey.kind == "arrays" else self.spec.data.scale is not False
        targets, weights = (
            Targets.fit(survey, self.spec.data.classes, bool(scale)),
            self.spec.train.class_weights,
        )
        if isinstance(weights, list) and len(weights) != targets.size:
            raise PotluckError(
                f"[train] class_weights needs {targets.size} numbers, for {listed(targets.class_names)}."
            )
        return targets.model_copy(
            update={"weights": targets.balanced(survey) if weights == "balanced" else weights}
        )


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


def _choices(recipe: Recipe, scored: dict[str, str]) -> str:
    train, targets = recipe.train, recipe.targets
    label = f" of {listed(targets.columns)}" if targets.columns else ""
    rates = f"lr {train.lr:g}" + (f" and head_lr {train.head_lr:g}" if train.head_lr else "")
    work = f", {train.local_epochs:g} passes a round" if (train.local_epochs or 1) != 1 else ""
    tune = f'; tune = "{recipe.model.tune}"' if ModelSource(recipe.model).repository else ""
    best = (
        f"; the best round has the {'lowest' if scored['goal'] == 'min' else 'highest'} {scored['metric']}"
        if scored
        else ""
    )
    steps = f"{train.optimizer} with {rates}, batches of {train.batch_size}{work}"
    return f"{recipe.task_name}{label}, from {recipe.inputs.describe()}; {steps}{tune}{best}"
