"""From a job's settings and a survey of its data to its recipe."""

from __future__ import annotations

from typing import NamedTuple

from potluck.data.names import listed
from potluck.data.options import LabelForm, Options
from potluck.data.survey import Survey
from potluck.errors import PotluckError
from potluck.inputs.targets import Targets
from potluck.job.earlier import inputs_as_before, targets_as_before
from potluck.job.recipe import Recipe
from potluck.job.spec import JobSpec
from potluck.models.sources import ModelSource
from potluck.tasks import Task, task_named
from potluck.training.defaults import training_for
from potluck.training.input_choice import InputChoice
from potluck.training.suitability import check_data_keys, check_task

_BY_FORM = {"classes": "classification", "sets": "multilabel", "numbers": "regression"}


class Fitted(NamedTuple):
    spec: JobSpec  # with what was chosen
    recipe: Recipe
    choices: str
    notices: list[str]


class Fitter:
    """It may fetch a pretrained model's description."""

    def __init__(self, spec: JobSpec, earlier: Recipe | None = None) -> None:
        """`earlier` is the recipe of the export that it starts from."""
        self._earlier = earlier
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
        self._inputs = InputChoice(spec, pretrained, self._reads_text, self._task is not None)
        check_data_keys(spec, pretrained, self._reads_text)
        if self._task:
            check_task(spec, self._task, self._writes_text)

    @property
    def _writes_text(self) -> bool:
        return self._reads_text and self._pretrained is not None and self._pretrained.writes_text

    def needs_sums(self, survey: Survey) -> bool:
        """Whether a test set with this survey is too little to fit a job on local data."""
        if self.spec.noise_level:  # the devices' sums would not be paid for
            return False
        return (
            survey.kind == "table" and not self._reads_text
        ) or self.spec.train.class_weights == "balanced"

    def fit(self, survey: Survey, devices: int | None) -> Fitted:
        """`devices` are those that the surveyed samples are spread over. None if they train on others."""
        spec, name = self.spec, self._task or self._implied_task(survey)
        notices: list[str] = []
        kind = task_named(name)
        check_task(spec, name, self._writes_text)
        inputs = self._inputs.fit(name, kind, survey, notices)
        adapts = kind.generates or (self._source.from_hub and spec.noise_level == "sample")
        model = spec.model.model_copy(update={"tune": spec.model.tune or ("lora" if adapts else "all")})
        spec = spec.model_copy(update={"task": name, "model": model})
        targets, each = self._targets(kind, survey), max(1, survey.samples // devices) if devices else None
        if self._earlier:
            inputs, targets = (
                inputs_as_before(inputs, self._earlier),
                targets_as_before(targets, self._earlier),
            )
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
        goal = spec.evaluate.goal_for(metric)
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
            return "chat" if self._inputs.conversation(survey) else "language_model"
        if survey.labels:
            return _BY_FORM[survey.labels.form]
        if survey.unlabelled or survey.kind != "arrays":
            raise PotluckError(
                'the data has no labels. Name their column in [data] label, or set task = "reconstruction".'
            )
        return "reconstruction"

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
