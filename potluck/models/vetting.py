"""Reads a TorchScript archive without loading it, and refuses whatever is more than arithmetic.

No such check can stop a memory bug in torch, which is why there is a sandbox too.
"""

from __future__ import annotations

import ast
import functools
import io
import lzma
import pickletools
import re
import zipfile
import zlib
from typing import Iterator, Sequence

import torch

from potluck.errors import PotluckError
from potluck.text import printable


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HOW = "Save the model with torch.jit.script(model).save(path)."
_TRACED = "the model was traced, which turns off dropout and freezes BatchNorm. torch.jit.script does not"
_LARGEST_CODE = 20_000_000
_LARGEST_TENSORS = 16_000_000_000
_GLOBALS = re.compile(
    r"__torch__[\w.]* \w+|torch (\w+Storage|device)|collections OrderedDict|builtins complex"
    r"|torch\._utils _rebuild_tensor_v2|torch\.jit\._pickle (build_\w+list|restore_type_tag)"
)
# An operator can only reach a file by a name. These are the texts that operators may take: all choose a
# mode, name an axis, or are plain string handling. So a later torch's new operator is refused if in doubt.
_TEXT_ARGUMENTS = _words("""
    s device type device_type dim dims dim0 dim1 dim2 start_dim end_dim out_dim outdim names order self
    a b item key string substr chars separator old new fillchar str elements l list el idx t dict
    default_value to_add inputs values input lhs rhs message assert_msg mode padding approximate
    rounding_mode reduce reduction equation norm p ord side indexing pad_mode interpolation driver UPLO
    padding_side
""")
_PRIVATE_OPERATORS = _words("""
    _convolution _convolution_mode _set_item _unwrap_optional _shape_as_tensor _weight_norm
    _pack_padded_sequence _pad_packed_sequence _native_multi_head_attention
    _transformer_encoder_layer_fwd _nested_tensor_from_mask _nested_tensor_from_mask_left_aligned
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d _list_to_tensor _assert_async
    _no_grad_embedding_renorm_
""")
_UNSAFE_OPERATORS = frozenset(("set_", "set_data", "record_stream", "backward", "wait"))
_PRIMITIVES = _words("""
    RaiseException NumToTensor TupleIndex unchecked_unwrap_optional abs min max dtype device layout
    shape data type requires_grad is_cuda is_cpu is_mps is_meta is_nested is_sparse is_quantized
    is_mkldnn rangelist
""")
_FUNCTIONS = _words("""
    annotate uninitialized unchecked_cast isinstance getattr hasattr int float bool str complex len
    range list dict tuple abs min max zip enumerate
""")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(ValueError, SyntaxError, RuntimeError, MemoryError),
)
_SPACES = ("torch", "ops")


def check_script(content: bytes, to_train: bool = False) -> list[str]:
    """Gives notices for the owner."""
    if content[:1] == b"\x80":
        raise PotluckError(f"it is a pickled checkpoint, which is never loaded. {_HOW}")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [(m.filename.lower().partition("/")[2], m) for m in archive.infolist()]
            _check_kind([name for name, _ in members])
            code = [m for name, m in members if name.startswith("code/") and not name.endswith(".debug_pkl")]
            pickles = [member for name, member in members if name.endswith(".pkl")]
            if sum(m.file_size for m in code + pickles) > _LARGEST_CODE or sum(
                m.file_size for _, m in members
            ) > min(_LARGEST_TENSORS, max(2_000_000_000, 100 * len(content))):
                raise PotluckError("it expands to an implausible size.")
            for member in pickles:
                _check_pickle(archive.read(member))
            trees = [ast.parse(archive.read(member)) for member in code]
            forbidden = next((name for tree in trees for name in _forbidden(tree)), None)
            modes = {mode for tree in trees for mode in _fixed_modes(tree)}
    except _DAMAGE:
        raise PotluckError(f"it is cut short, or is not TorchScript. {_HOW}") from None
    if forbidden:
        raise PotluckError(
            f"it uses {printable(forbidden, 80)}, which is not allowed: a model may only compute on tensors. "
            "Take that out."
        )
    if to_train and "training" in modes:
        raise PotluckError(
            "its dropout or BatchNorm is fixed in training mode, as tracing does, so its scores and "
            f"predictions would be random. {_HOW}"
        )
    return [_TRACED] if modes else []


def _check_kind(names: list[str]) -> None:
    if "archive_format" in names or any(name.startswith(("serialized_", "models/")) for name in names):
        raise PotluckError(f"it is a .pt2 file from torch.export, which is not safe to load. {_HOW}")
    if "constants.pkl" not in names and "data.pkl" in names:
        raise PotluckError(f"it is a pickled checkpoint from torch.save, which is never loaded. {_HOW}")
    if "constants.pkl" not in names or len(set(names)) != len(names):
        raise PotluckError(f"it is not TorchScript. {_HOW}")


def _check_pickle(content: bytes) -> None:
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name in ("STACK_GLOBAL", "INST", "OBJ", "EXT1", "EXT2", "EXT4") or (
            opcode.name == "GLOBAL" and not _GLOBALS.fullmatch(str(argument))
        ):
            name = printable(str(argument or opcode.name).replace(" ", "."), 80)
            raise PotluckError(f"its pickle refers to {name}, which is not allowed. {_HOW}")


@functools.lru_cache(maxsize=1)
def _operators() -> dict[str, bool]:
    """Each of this torch's own operators, and whether it is allowed."""
    allowed: dict[str, bool] = {}
    for schema in torch._C._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        if space == "aten":
            texts = {
                argument.name for argument in schema.arguments if re.search(r"\bstr\b", str(argument.type))
            }
            public = not name.startswith("_") or name.startswith("__") or name in _PRIVATE_OPERATORS
            fine = public and name not in _UNSAFE_OPERATORS and texts <= _TEXT_ARGUMENTS
            allowed[name] = allowed.get(name, True) and fine
    return allowed


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*_dotted(node.value), node.attr]
    return [node.id] if isinstance(node, ast.Name) else ["?"]


def _forbidden(tree: ast.AST) -> Iterator[str]:
    operators = _operators()
    bases = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == "__setstate__":
            yield "__setstate__"
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            called = node.func.id
            # Names such as _0 hold functions of the archive, whose code is checked in its turn.
            if called not in _FUNCTIONS and not re.fullmatch(r"_\d+", called):
                yield called
            if called == "getattr" and len(node.args) > 1:
                attribute = getattr(node.args[1], "value", None)
                if not (isinstance(attribute, str) and operators.get(attribute, True)):
                    yield f"getattr of {attribute}"
        if not isinstance(node, (ast.Name, ast.Attribute)):
            continue
        path = _dotted(node)
        if path[0] == "__torch__":
            if path[1:3] == ["torch", "classes"]:
                yield ".".join(path[1:])
        elif path[0] not in _SPACES:
            # A tensor's methods are operators too.
            if len(path) > 1 and not operators.get(path[-1], True):
                yield f"aten::{path[-1]}"
        elif id(node) not in bases:
            space, _, name = ".".join(["aten", *path[1:]] if path[0] == "torch" else path[1:]).partition(".")
            if not {"aten": operators.get(name), "prim": name in _PRIMITIVES}.get(space):
                yield f"{space}::{name}"


def _fixed_modes(tree: ast.AST) -> Iterator[str]:
    """Tracing leaves a constant where a scripted layer asks whether it is training."""
    reads = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Load))
    if any(_dotted(node)[-1] == "training" for node in reads):
        return
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ".".join(_dotted(call.func))
        given = [argument.value if isinstance(argument, ast.Constant) else ... for argument in call.args]
        fixed: Sequence[object] = []
        if re.fullmatch(r"torch\.((\w+_)?dropout_?|lstm|gru|rnn_tanh|rnn_relu)", name):
            # The mode follows the rate, and at a rate of 0 it makes no difference.
            fixed = [mode for rate, mode in zip(given, given[1:]) if isinstance(rate, float) and rate > 0]
        elif name in ("torch.batch_norm", "torch.instance_norm") and given[3:4] != [None]:
            fixed = given[5:6]  # with no running statistics, both modes are the same
        elif name in ("torch.rrelu", "torch.rrelu_"):
            fixed = given[3:4]
        elif name in ("torch.bernoulli", "torch.bernoulli_"):  # stochastic depth
            fixed = [True]
        elif name == "torch.scaled_dot_product_attention":
            fixed = [True for rate in given[4:5] if isinstance(rate, float) and rate > 0]
        yield from ("training" if mode else "eval" for mode in fixed if isinstance(mode, bool))
