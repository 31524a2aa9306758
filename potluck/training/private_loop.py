"""One round of DP-SGD (Abadi et al., 2016) on one device, with each sample's gradient norm from Opacus.

The data reaches the model only through sums of clipped gradients with noise on them. So there is no mixed
precision, whose loss scale follows the data, and a sample that overflows counts as zero and stops nothing.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator, Sequence

import torch
from torch import nn

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import Code, DivergedError, PotluckError, first_line
from potluck.extras import how_to_get
from potluck.job.recipe import Recipe
from potluck.models.layout import Weights
from potluck.privacy.noise import add_noise, poisson_sample
from potluck.privacy.sampling import check_coverable, round_of, uncoverable
from potluck.training.loop import GoOn, Plan, Trained, set_training
from potluck.training.objective import Objective
from potluck.training.optimizers import Optimizer, learning_rate

_OTHER_MODEL = 'Use a model such as mlp or lenet, or [model] tune = "head"'


def train_privately(
    model: nn.Module,
    objective: Objective,
    recipe: Recipe,
    data: Blocks,
    plan: Plan,
    state: Weights,
    go_on: GoOn,
) -> tuple[Trained, Weights]:
    """As `loop.train`. It reports no loss, and the expected number of samples in place of the drawn one."""
    spec, (before, after), whole = plan.spec, plan.progress, data.whole
    assert recipe.privacy and plan.noise_multiplier is not None and whole is not None
    check_coverable(recipe.model, spec, recipe.task_name)
    planned, clip = round_of(spec, len(whole), plan.noise_multiplier), recipe.privacy.clip
    torch.manual_seed(plan.seed)
    set_training(model)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    anchors = [(p, p.detach().clone()) for p in parameters] if plan.proximal_mu else []
    optimizer, sizes = Optimizer(parameters, spec, state, objective.head), [p.numel() for p in parameters]
    # Only a built-in model is sure to be so small that a whole batch fits in memory.
    built_in = recipe.model.kind == "built-in"
    at_once = min(
        plan.fit.micro_batch or len(whole), len(whole) if built_in else 8 if recipe.task.generates else 32
    )
    with _with_sample_norms(model, ghost=built_in) as hooked:
        for steps in range(1, planned.count + 1):
            total = torch.zeros(sum(sizes), device=objective.device)
            parts, rows = total.split(sizes), poisson_sample(len(whole), planned.rate)
            for start in range(0, len(rows), at_once):
                _clipped_backward(
                    hooked, objective, parameters, whole.take(rows[start : start + at_once]), clip
                )
                for parameter, part in zip(parameters, parts):
                    if parameter.grad is not None:
                        part += parameter.grad.reshape(-1)
                optimizer.zero_grad()
            add_noise([total], planned.noise * clip)
            total /= planned.rate * len(whole)
            for parameter, part in zip(parameters, parts):
                parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
            for parameter, anchor in anchors:
                assert parameter.grad is not None
                parameter.grad.add_(parameter.detach() - anchor, alpha=plan.proximal_mu)
            if spec.clip_grad_norm:
                nn.utils.clip_grad_norm_(parameters, spec.clip_grad_norm)
            optimizer.step(learning_rate(spec, before + (after - before) * (steps - 0.5) / planned.count))
            optimizer.zero_grad()
            if steps < planned.count and not go_on(steps / planned.count, 0.0):
                break
    trained = Trained(
        steps=steps,
        samples=round(steps * planned.rate * len(whole)),
        completed=steps / planned.count,
        loss=0.0,
        fit=plan.fit,
    )
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise DivergedError("the model is no longer finite")
    return trained, optimizer.state if spec.keep_optimizer else {}


def _clipped_backward(
    hooked: Any, objective: Objective, parameters: Sequence[nn.Parameter], batch: Dataset, clip: float
) -> None:
    """Leaves the sum of the samples' clipped gradients in `grad`.

    One pass back finds each sample's norm, and a second scales it, so no sample's whole gradient is kept.
    """
    for parameter in parameters:
        vars(parameter).update(grad_sample=None, _norm_sample=None)
    wanted = objective.layer.chances
    output, target = objective.run(hooked, batch, torch.rand(len(batch), wanted) if wanted else None)
    # Of the summed loss, since a mean's divisor would tie each sample's gradient to the others.
    (slopes,) = torch.autograd.grad(objective.loss(output, target) * objective.terms(batch), output)
    output.backward(slopes, retain_graph=True)
    each = [vars(parameter)["_norm_sample"] for parameter in parameters if parameter.grad is not None]
    if any(norms is None or len(norms) != len(batch) for norms in each):
        raise uncoverable(f"needs each sample's gradient, which this model does not give. {_OTHER_MODEL}")
    for parameter in parameters:
        parameter.grad = None
    norms = torch.stack(each).norm(dim=0)
    if not (finite := norms.isfinite()).all():
        if finite.any():
            _clipped_backward(hooked, objective, parameters, batch.take(finite.cpu().numpy()), clip)
        return
    factors = (clip / (norms + 1e-6)).clamp(max=1.0)
    hooked.disable_hooks()
    output.backward(slopes * factors.view(-1, *[1] * (slopes.dim() - 1)))
    hooked.enable_hooks()


@contextlib.contextmanager
def _with_sample_norms(model: nn.Module, ghost: bool) -> Iterator[Any]:
    """`ghost` finds a dense layer's norms with no gradients. It suits flat inputs, not sequences."""
    try:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping
    except (ImportError, AttributeError) as error:  # the latter if it is too new for this torch
        raise PotluckError(
            f"Opacus cannot be loaded ({first_line(error)}). A torch before 2.4 needs opacus==1.5.3. "
            f"If it is missing: {how_to_get('privacy')}.",
            Code.NO_PRIVACY_LIBRARY,
        ) from None
    for module in model.modules():
        if module.training and hasattr(module, "running_mean"):
            raise uncoverable(f"cannot cover BatchNorm, which mixes the samples of a batch. {_OTHER_MODEL}")
    try:
        hooked = GradSampleModuleFastGradientClipping(model, loss_reduction="sum", use_ghost_clipping=ghost)
    except NotImplementedError:
        raise uncoverable(f"cannot train a layer that has buffers. {_OTHER_MODEL}") from None
    try:
        with warnings.catch_warnings(), contextlib.ExitStack() as hooks:
            # Opacus takes a convolution's input to be contiguous, and misreads one with its channels last.
            for layer in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: x[0].contiguous()))
            warnings.filterwarnings("ignore", "Full backward hook")
            yield hooked
    finally:
        hooked.to_standard_module()
        # What a pass that ran out of memory left behind would be added to the first sample of the next.
        for part in (*model.modules(), *model.parameters()):
            for name in ("activations", "max_batch_len", "_current_grad_sample", "_norm_sample"):
                vars(part).pop(name, None)
