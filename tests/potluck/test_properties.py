"""Whatever we parse ourselves gives a value or a worded refusal, for any input."""

import contextlib
import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from potluck.codecs.delta import decode_delta, encode_delta, frame_delta
from potluck.codecs.policy import Encoded
from potluck.counts import Tally, pack_counts, unpack_counts
from potluck.errors import MalformedError, PotluckError
from potluck.gossip.replica import blank_replica, next_delta
from potluck.job.file import read_job_file
from potluck.job.parsing import parse_new_job
from potluck.models.layout import Layout
from potluck.models.torchscript import dump_script
from potluck.models.vetting import check_script
from potluck.split import packing
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from protos.v1.split_pb2 import PackedTensor
from tests.job_keys import KEYS, with_key
from tests.scripts import Plain

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
MODEL = nn.Sequential(nn.Linear(40, 30), nn.BatchNorm1d(30))
LAYOUT = Layout.of(MODEL)
CODECS = ["none", "int8", "lowrank", "topk", "coarse"]


def weights(seed):
    torch.manual_seed(seed)
    return {name: (5 * torch.randn(entry.shape)).to(entry.dtype) for name, entry in LAYOUT.entries.items()}


@st.composite
def spoilt(draw, content):
    """With a few stretches replaced, dropped or added."""
    for _ in range(draw(st.integers(1, 3))):
        start, new = draw(st.integers(0, len(content))), draw(st.binary(max_size=8))
        content = content[:start] + new + content[start + draw(st.sampled_from([len(new), 0, 1, 10**9])) :]
    return content


DELTAS = st.sampled_from(CODECS).flatmap(lambda codec: spoilt(encode_delta(LAYOUT, weights(0), 0, codec, 8)))


@seeded
@given(DELTAS)
def test_a_spoilt_update_or_delta(delta):
    with contextlib.suppress(MalformedError):
        for name, values in decode_delta(LAYOUT, delta, 0):
            assert (values.shape, values.dtype) == (LAYOUT.entries[name].shape, LAYOUT.entries[name].dtype)


@seeded
@given(st.sampled_from(list(LAYOUT.entries)), st.sampled_from([*CODECS, "rows"]), st.binary(max_size=130))
def test_any_payload_in_a_good_frame(name, codec, payload):
    shape = LAYOUT.entries[name].shape
    with contextlib.suppress(MalformedError):
        delta = frame_delta(0, [(Encoded(name, codec, payload), shape)])
        assert dict(decode_delta(LAYOUT, delta, 0))[name].shape == shape


@seeded
@given(spoilt(pack_counts({"a": Tally.sums([1, 2]), "b": Tally.histogram(np.ones((3, 2)), np.eye(3, 2))})))
def test_spoilt_counts(content):
    with contextlib.suppress(MalformedError):
        assert all(len(tally.keys) == len(tally.values) for tally in unpack_counts(content).values())


@settings(seeded, max_examples=25)
@given(st.lists(st.sampled_from(["auto", "none", "int8", "lowrank", "topk"]), min_size=1, max_size=4))
def test_both_ends_of_gossip_keep_the_same_bits(codecs):
    sender, receiver = blank_replica(LAYOUT), blank_replica(LAYOUT)
    for seed, codec in enumerate(codecs):
        receiver.apply(next_delta(sender, weights(seed), codec), sender.version)
        torch.testing.assert_close(receiver.weights, sender.weights, rtol=0, atol=0)


@seeded
@given(DELTAS)
def test_a_spoilt_gossip_frame(delta):
    replica = blank_replica(LAYOUT)
    with contextlib.suppress(MalformedError):
        replica.apply(delta, 1)
    assert LAYOUT.fits(replica.weights)


TYPES = sorted(name for name, value in vars(torch).items() if isinstance(value, torch.dtype))


@settings(seeded, max_examples=600)
@given(
    st.lists(st.sampled_from([0, 1, 2, 2**31, 2**62, 2**64 - 1]), max_size=3) | st.just([1] * 70),
    st.sampled_from([*TYPES, "nn", "", "_dynamo"]),
    st.sampled_from(["none", "int8", "lowrank"]),
    st.sampled_from([0, 1, 2, 4, 8, 16]).map(bytes)
    | st.just(packing.pack(torch.ones(2), "int8", "").payload),
)
def test_any_split_frame(shape, dtype, codec, payload):
    with contextlib.suppress(PotluckError):
        tensor = packing.unpack(PackedTensor(shape=shape, dtype=dtype, codec=codec, payload=payload), "they")
        assert list(tensor.shape) == shape


@seeded
@given(st.binary(min_size=48, max_size=48), st.data())
def test_an_invite_survives_chat_programs_and_a_mistyped_one_is_refused(body, data):
    text = (token := Token("invite", body[:32], body[32:])).reveal()
    assert Token.parse("invite", f" {text[:40].upper()}\r\n{text[40:]}\u00a0") == token
    with contextlib.suppress(PotluckError):
        assert Token.parse("invite", data.draw(spoilt(text.encode())).decode("latin-1")) == token


@seeded
@given(st.text("ab.:[]%-1 9\u0663", max_size=12))
def test_any_address(text):
    with contextlib.suppress(PotluckError):
        assert Address.parse(str(address := Address.parse(text))) == address


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@settings(seeded, max_examples=500)
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_of_any_job_key(key, value):
    with contextlib.suppress(PotluckError):
        spec = parse_new_job(with_key(key, value))
        assert parse_new_job(spec.model_dump(mode="json", exclude_none=True)).rounds == spec.rounds


@seeded
@given(spoilt(tomli_w.dumps(with_key(("data", "transform", "crop"), [8, 8])).encode()))
def test_a_spoilt_job_file(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job.toml")).write_bytes(content)
        try:
            assert read_job_file(path).model
        except PotluckError as error:
            assert "job.toml" in str(error)


SCRIPT = dump_script(Plain())


@st.composite
def spoilt_inside(draw):
    """A sound archive, one of whose members is not."""
    with (
        zipfile.ZipFile(io.BytesIO(SCRIPT)) as source,
        zipfile.ZipFile(result := io.BytesIO(), "w") as target,
    ):
        chosen = draw(st.sampled_from([name for name in source.namelist() if name.endswith((".py", ".pkl"))]))
        for name in source.namelist():
            target.writestr(name, draw(spoilt(source.read(name))) if name == chosen else source.read(name))
    return result.getvalue()


@pytest.mark.filterwarnings("ignore")
@settings(seeded, max_examples=400)
@given(spoilt(SCRIPT) | spoilt_inside())
def test_a_spoilt_torchscript_archive(content):
    with contextlib.suppress(PotluckError):
        assert check_script(content) == []
