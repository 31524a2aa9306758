"""The first model of a script's job, from the one that a device has sent."""

from pathlib import Path

from potluck.job.recipe import CodeRecipe
from potluck.models.starting import overlay
from potluck.models.weights import cache_weights
from potluck.own_code.outlines import layout_of, read_first_model, require_finite, staying
from protos.v1.worker_pb2 import Initialise, Initialised, WorkerReply


def adopt(task: Initialise) -> WorkerReply:
    outline, weights = read_first_model(Path(task.sent))
    notices = overlay(weights, Path(task.starting_weights)) if task.starting_weights else []
    require_finite(layout_of(outline), weights)
    cache_weights(Path(task.output), weights)
    recipe = CodeRecipe.model_validate_json(task.model.recipe).model_copy(update={"outline": outline})
    done = Initialised(recipe=recipe.dump(), layout=layout_of(outline).model_dump_json())
    return WorkerReply(initialised=done, notices=[*notices, *staying(outline)])
