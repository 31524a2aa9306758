"""Turns a secure round's sum into one ordinary update, and into the next round's guide."""

from coordinator.aggregation import messages
from potluck.codecs.delta import frame_delta
from potluck.codecs.guide import Plan
from potluck.codecs.projection import projection_for
from potluck.errors import MalformedError
from potluck.job.recipe import AnyRecipe
from potluck.models.layout import Layout, Weights
from potluck.privacy.noise import add_noise
from potluck.secure.vectors import load_vector


def decode_sum(
    asked: messages.Unmask, layout: Layout, recipe: AnyRecipe, published: Weights, version: int
) -> dict[str, bytes]:
    """Any noise is added here, before the sum is stored."""
    total, devices = load_vector(asked.total.read_bytes())
    if not asked.weight:
        raise MalformedError("it holds no training")
    projection = projection_for(layout, recipe, asked.guide)
    mean = dict(projection.mean(total, asked.weight))
    if privacy := recipe.privacy if projection.clip else None:
        assert privacy.noise_multiplier is not None
        add_noise((sides[0] for sides in mean.values()), privacy.noise_multiplier * privacy.clip / devices)
    files = {"update": frame_delta(version, projection.as_update(mean, published))}
    # Once the owner has changed the compression, the next round starts from a first guide.
    if not projection.clip and projection.guide.plan == Plan.of(layout, recipe.compression):
        files["guide"] = projection.next_guide(total, devices, mean).dump()
    return files
