"""The Open Inference Protocol over HTTP, which KServe and Triton speak."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Send

from edge_agent.serving import tensors
from edge_agent.serving.exchange import Exchange, json_response
from edge_agent.serving.limits import MOST_SAMPLES, RefusalError
from edge_agent.serving.model import NAME, TENSOR, ServedModel, as_outputs
from edge_agent.serving.samples import raw_samples
from edge_agent.serving.service import Service
from potluck import __version__
from potluck.errors import PotluckError
from potluck.models.writing import Writing

HEALTH = ("/v2/health/live", "/v2/health/ready")
_VERSION = "1"  # not the round, or a client that names one would fail at each swap
# So little takes less time to read than to hand to a thread.
_QUICK_JSON_BYTES, _QUICK_BINARY_BYTES = 10_000, 1_000_000


def routes(service: Service) -> list[Route]:
    async def health(request: Request) -> Response:
        return json_response({request.url.path.rpartition("/")[2]: True})

    async def server(_request: Request) -> Response:
        return json_response(
            {"name": "potluck", "version": __version__, "extensions": ["binary_tensor_data"]}
        )

    async def ready(_request: Request) -> Response:
        return json_response({"name": NAME, "ready": True})

    async def metadata(_request: Request) -> Response:
        model = service.newest.model
        fields = {"name": NAME, "versions": [_VERSION], "platform": "pytorch", **model.interface}
        return json_response({**fields, "parameters": {**fields["parameters"], "round": model.round}})

    found = [Route("/v2", server), *(Route(path, health) for path in HEALTH)]
    for path in (f"/v2/models/{NAME}", f"/v2/models/{NAME}/versions/{_VERSION}"):
        found += [Route(path, metadata), Route(f"{path}/ready", ready)]
        found.append(Route(f"{path}/infer", Exchange(service, "infer", _infer), methods=["POST"]))
    return found


async def _infer(service: Service, request: Request, body: bytes, send: Send) -> None:
    model, length = service.newest.model, request.headers.get(tensors.JSON_LENGTH)
    if len(body) < _QUICK_JSON_BYTES or (length and len(length) < 5):
        asked, binary = tensors.split_request(body, length)
    else:
        asked, binary = await service.prepare(tensors.split_request, body, length)
    wanted = asked.wanted([output["name"] for output in model.interface["outputs"]])
    given, names = asked.inputs[0], [one["name"] for one in model.interface["inputs"]]
    if len(asked.inputs) > 1 or given.name not in names:
        raise PotluckError(f"give exactly one input, named {' or '.join(names)}.")
    if given.shape[0] > (most := min(MOST_SAMPLES, service.room.most)):
        raise RefusalError(
            413, f"a shape starts with the number of samples, and that is over {most}. Send fewer at once."
        )
    notices: list[str] = []
    with service.room.holding(given.shape[0]):
        if given.name == TENSOR and given.data is None and len(body) < _QUICK_BINARY_BYTES:
            batches = _batches(model, given, binary, notices)
        else:
            batches = await service.prepare(_batches, model, given, binary, notices)
        if model.generates:
            answers = [{"text": (await service.write(model, x, Writing())).text} for x in batches]
        else:
            answers = await service.batcher.answer(model, batches)
    fields = {
        "model_name": NAME,
        "model_version": _VERSION,
        "parameters": {"round": model.round, **({"warning": "; ".join(notices)} if notices else {})},
        **({} if asked.id is None else {"id": asked.id}),
    }
    content, json_length = tensors.write_response(fields, as_outputs(answers), wanted)
    headers = {tensors.JSON_LENGTH: str(json_length)} if json_length else {}
    kind = "application/octet-stream" if json_length else "application/json"
    await Response(content, headers=headers, media_type=kind)(request.scope, request.receive, send)


def _batches(
    model: ServedModel, given: tensors.Input, binary: memoryview, notices: list[str]
) -> list[NDArray[Any]]:
    if given.name == TENSOR:
        x = tensors.read_numbers(given, binary)
        try:
            return model.predictor.prepare_tensor(x, notices)
        except PotluckError as error:
            raise error.at(TENSOR) from None
    (form,) = (form for form in model.recipe.inputs.raw_forms if form == given.name)
    batches = model.prepare(form, raw_samples(form, tensors.read_strings(given, binary)), notices)
    if sum(map(len, batches)) != given.shape[0]:
        raise PotluckError(f'each string of "{form}" must hold exactly one sample.')
    return batches
