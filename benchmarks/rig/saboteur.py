"""The real agent, except that it spoils each update in the way that the job's name says."""

import math
from pathlib import Path

from edge_agent.__main__ import main
from edge_agent.link.transfers import Transfers
from edge_agent.work.progress import Work
from edge_agent.work.slot import Slot
from potluck.codecs import raw
from potluck.codecs.delta import decode_delta, frame_delta
from potluck.codecs.policy import Encoded
from potluck.models.builtin import build_model
from potluck.models.layout import Layout
from protos.v1.device_pb2 import Assignment, Report

_FACTORS = {"nan": math.nan, "scaled": 1000.0, "flipped": -1.0}
_LAYOUT = Layout.of(build_model("mlp", {"hidden": [512, 512]}, (1, 28, 28), 10))
_honest = Slot.train


async def _spoil(
    self: Slot, assignment: Assignment, work: Work, transfers: Transfers, output: Path
) -> Report:
    report = await _honest(self, assignment, work, transfers, output)
    fault, version = assignment.job_name.split()[0], assignment.model_version
    if fault == "count":
        report.samples = 10**9
    else:
        tensors = decode_delta(_LAYOUT, output.read_bytes(), version)
        spoilt = [
            (Encoded(name, "none", raw.encode(t * _FACTORS[fault])), tuple(t.shape)) for name, t in tensors
        ]
        output.write_bytes(frame_delta(version, spoilt))
    return report


if __name__ == "__main__":
    Slot.train = _spoil  # type: ignore[method-assign]
    main()
