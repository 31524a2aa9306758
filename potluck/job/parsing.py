"""From a job's raw settings to its spec, or to a message that says what to mend."""

from __future__ import annotations

from typing import Any

from pydantic import ValidationError
from typing_extensions import get_args

from potluck.errors import PotluckError
from potluck.frozen import Frozen
from potluck.inputs.transform import Transform
from potluck.job.limits import check_shape, check_values
from potluck.job.spec import JobSpec, shown
from potluck.text import printable, suggest


def parse_new_job(settings: object) -> JobSpec:
    check_shape(settings)
    check_values(spec := parse_spec(settings))
    return spec


def parse_spec(settings: object) -> JobSpec:
    if isinstance(settings, dict) and settings.get("code") is not None:
        settings = {"model": {}, "data": {}, **settings}
    try:
        return JobSpec.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the spelling is the cause.
        raise PotluckError(
            _explain(min(error.errors(), key=lambda e: e["type"] != "extra_forbidden"))
        ) from None


# Names from other tools that are spelt too differently from ours to be found by likeness.
_SYNONYMS = {
    "learning_rate": "lr",
    "epochs": "local_epochs",
    "num_rounds": "rounds",
    "dataset": "data",
    "target": "label",
    "color": "colour",
    "script": "run",
    "dependencies": "requirements",
    "max_grad_norm": "clip_grad_norm",
}
_LISTS = {
    "freeze": '["layer1.*"]',
    "args": '["--size", "small"]',
    "requirements": '["lightning>=2"]',
    "hub": '["distilbert/distilgpt2"]',
}


def _table(name: object) -> type[Frozen] | None:
    field = JobSpec.model_fields.get(str(name))
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Frozen)), None)


def _explain(problem: Any) -> str:
    path, kind, value = [printable(str(part)) for part in problem["loc"]], problem["type"], problem["input"]
    table = _table(path[0]) if path else None
    where = " ".join([f"[{path[0]}]", *path[1:2]] if table else path[:1])
    if path[:2] == ["data", "transform"] and len(path) > 2:
        if kind == "extra_forbidden":
            advice = suggest(_SYNONYMS.get(path[2], path[2]), Transform.model_fields)
            return f'{where} has no key "{path[2]}". {advice}'
        where += f": {path[2]}"
        if kind == "list_type":
            return f"{where} must be a number or a list of numbers, not {shown(value)}."
    if kind == "extra_forbidden":
        owner, key = f"[{path[0]}]" if table else "a job", path[-1]
        keys = list((table or JobSpec).model_fields)
        homes = [
            f"in [{name}]"
            for name in JobSpec.model_fields
            if key in getattr(_table(name), "model_fields", ())
        ]
        homes += ["at the top, before the first table"] if key in JobSpec.model_fields else []
        advice = f"It belongs {homes[0]}." if homes else suggest(_SYNONYMS.get(key, key), keys)
        return f'{owner} has no key "{key}". {advice}'
    if kind == "missing":
        return f"{where} is missing. Add it."
    if kind == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{where} cannot be {shown(value)}. {suggest(str(value), choices)}"
    if kind == "value_error" and path == ["model", "name"]:
        return f"{where} {problem['ctx']['error']}"
    if kind == "value_error":
        return f"{where}: {problem['ctx']['error']}" if where else str(problem["ctx"]["error"])
    if kind == "model_type":
        return f"{where or 'a job'} must be a table of keys, not {shown(value)}."
    if kind == "list_type":
        example = _LISTS.get(path[-1], '["cat", "dog"]')
        return f"{where} must be a list of names, such as {example}, not {shown(value)}."
    if kind == "string_pattern_mismatch":
        return f"{where} must be a name of letters, digits, dots and dashes, not {shown(value)}."
    return f"{where} {problem['msg'].split(' ', 1)[1]}, and it is {shown(value)}."
