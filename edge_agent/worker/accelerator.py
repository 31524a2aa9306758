"""Picks what to train on, by trying it. A torch built for other GPUs accepts tensors and fails later."""

from __future__ import annotations

import contextlib
import platform
import re
from pathlib import Path

import psutil
import torch
from torch import nn

from edge_agent.machine.nvidia import nvidia_is_present, remedy
from potluck.errors import PotluckError, first_line
from potluck.job.spec import Training
from potluck.training.devices import claim
from potluck.training.optimizers import Optimizer
from protos.v1.device_pb2 import Accelerator
from protos.v1.worker_pb2 import Probe, Probed


def choose_accelerator(probe: Probe) -> Probed:
    wanted, notice, others = probe.accelerator, "", []
    if wanted in ("auto", "all"):
        candidates = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        candidates += ["mps"] if torch.backends.mps.is_available() else []
        working: list[str] = []
        problems = []
        for candidate in candidates:
            if wanted == "all" or not working:  # a probe takes memory on the GPU, so no more than needed
                if problem := _trial(candidate):
                    problems.append(f"{candidate} fails ({problem})")
                else:
                    working.append(candidate)
        if not candidates and nvidia_is_present():
            problems.append(_why_no_cuda())
        if problems:
            fallback = "" if working else " Training falls back to the CPU, which is far slower."
            notice = f"A GPU IS PRESENT BUT UNUSABLE: {'; '.join(problems)}.{fallback}"
            notice += "" if "mps" in candidates else f" {remedy(torch.version.cuda)}"
        wanted, *others = working or ["cpu"]
    wanted = "cuda:0" if wanted == "cuda" else wanted
    if problem := _trial(wanted):
        advice = f"{remedy(torch.version.cuda)} Or use" if wanted.startswith("cuda") else "Use"
        raise PotluckError(f"cannot train on {wanted}: {problem}. {advice} --accelerator cpu.")
    claim(torch.device(wanted), probe.gpu_memory)
    return Probed(chosen=_describe(wanted), others=others, torch=str(torch.__version__), notice=notice)


def _trial(name: str) -> str | None:
    """Why a real step fails there, or None. It also loads the parts of torch that a first round needs."""
    if name.startswith("cuda") and not torch.cuda.is_available():
        return _why_no_cuda()
    try:
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2)).to(name)
        optimizer = Optimizer(
            list(model.parameters()),
            Training(loss="", optimizer="sgd", lr=0.1, momentum=0.9, batch_size=4),
            {},
        )
        x, y = torch.randn(4, 1, 4, 4, device=name), torch.zeros(4, dtype=torch.int64, device=name)
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step(lr=0.1)
        finite = all(bool(parameter.isfinite().all()) for parameter in model.parameters())
    except Exception as error:
        return first_line(error).rstrip(".")
    return None if finite else "it computes numbers that are not finite"


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return f"torch {torch.__version__} finds no GPU, or no driver for CUDA {torch.version.cuda}"


def _describe(name: str) -> Accelerator:
    if name.startswith("cuda"):
        properties = torch.cuda.get_device_properties(torch.device(name))
        return Accelerator(id=name, name=properties.name, memory=properties.total_memory)
    label = "Apple GPU" if name == "mps" else platform.processor() or platform.machine()
    if name == "cpu":
        with contextlib.suppress(OSError):
            model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
            label = model[1] if model else label
        label = label if "CPU" in label else f"{label} CPU"
    return Accelerator(id=name, name=label, memory=psutil.virtual_memory().total)
