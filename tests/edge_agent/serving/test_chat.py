"""The real openai package, and the terminal."""

import io
import threading

import openai
import pytest

import potluck
from benchmarks.rig.process import until
from edge_agent.serving.model import Loader
from edge_agent.serving.swapping import NewestModel
from edge_agent.serving.talking import talk
from tests import exports
from tests.serving import Server

pytestmark = pytest.mark.slow
ASKED = {"model": "model", "messages": exports.TALK[:1]}


@pytest.fixture
def path(tmp_path, hub):
    return exports.chat(tmp_path)[0].export()


@pytest.fixture
def served(path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        Server(path) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0) as client,
    ):
        yield server, client


def test_whole_and_streamed_answers_equal_predicts(served, path):
    (_, client), (expected,) = served, potluck.load(path).predict([ASKED["messages"]])
    assert [model.id for model in client.models.list()] == ["model"] and expected == {"text": "c d e f"}
    whole = client.chat.completions.create(**ASKED)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("c d e f", "stop")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (5, 5)
    *chunks, last, usage = client.chat.completions.create(
        **ASKED, stream=True, stream_options={"include_usage": True}
    )
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "c", " d", " e", " f"]
    assert last.choices[0].finish_reason == "stop" and usage.usage == whole.usage


def test_options_shape_the_answer(served):
    def answer(**options):
        with served[1].chat.completions.stream(**ASKED, **options) as stream:
            chunks = [event.chunk.choices[0] for event in stream if event.type == "chunk"]
        return "".join(chunk.delta.content or "" for chunk in chunks), chunks[-1].finish_reason

    assert answer(max_completion_tokens=2) == ("c d", "length")
    assert answer(stop=["d e", "z"]) == ("c ", "stop")
    assert answer(temperature=2, top_p=0) == answer(temperature=1e-300) == ("c d e f", "stop")
    drawn = [answer(temperature=2, seed=seed) for seed in (0, *range(12))]
    assert drawn[0] == drawn[1] and len(set(drawn)) > 1


def test_what_cannot_be_honoured_is_refused(served):
    picture = [{"type": "image_url", "image_url": {"url": "photo.png"}}]
    for options, words in (
        ({"n": 2}, "`n` is not supported"),
        ({"response_format": {"type": "json_object"}}, "`response_format` is not"),
        ({"temperature": -1}, "temperature"),
        ({"messages": exports.TALK}, "the last message is the assistant's"),
        ({"messages": [{"role": "king", "content": "a"}]}, "has a role that is not"),
        ({"messages": [{"role": "user", "content": picture}]}, "no text"),
        ({"messages": [{"role": "user", "content": "a " * 30}], "stream": True}, "have 33 tokens"),
    ):
        with pytest.raises(openai.BadRequestError, match=words):
            served[1].chat.completions.create(**{**ASKED, **options})


def test_a_client_that_leaves_stops_its_generation(served):
    (server, client), left = served, threading.Event()
    inner = server.newest.model.predictor._built.module.inner
    inner.register_forward_hook(lambda *_: left.wait(60) and None)
    with client.chat.completions.create(**ASKED, stream=True) as stream:
        next(stream)
        until(lambda: server.metric("waiting") == 1)
    until(lambda: server.metric("requests_total", status="499") == 1)
    left.set()
    assert client.chat.completions.create(**ASKED).usage.completion_tokens == 5
    assert server.metric("tokens_total") <= 5 + 1


def test_the_terminal_remembers_forgets_and_starts_afresh(path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"a b\n\n/new\na b\n{'a ' * 30}\na b c d e f\n"))
    talk(NewestModel(Loader(path)), None, 256, 0)
    out, err = capsys.readouterr()
    assert out.splitlines()[:2] == ["c d e f"] * 2 and len(out.splitlines()) == 3
    assert "more than the 16 tokens" in err and err.count("forgotten the start") == 1
