import torch

from benchmarks.rig.fashion import recipe_for
from edge_agent.worker.model_trainer import ModelTrainer
from potluck.codecs.delta import decode_delta, frame_delta
from potluck.codecs.projection import projection_for
from potluck.job.spec import PrivacySpec
from potluck.models.building import build
from potluck.models.weights import hash_weights, load_weights, weight_pieces
from potluck.secure.vectors import load_vector
from potluck.training.engine import LocalEngine
from protos.v1.device_pb2 import Assignment
from protos.v1.worker_pb2 import Sync, Train
from tests import samples

LAYOUT = samples.LAYOUT


def trainer_in(folder, codec="auto", privacy=None, **tables):
    folder.mkdir(exist_ok=True)
    recipe = recipe_for(samples.job(local="x", compression={"codec": codec}, **tables))
    recipe = recipe.model_copy(update={"privacy": privacy})
    trainer, weights = (
        ModelTrainer(recipe, LocalEngine(recipe, torch.device("cpu")), folder),
        LAYOUT.read(build(recipe).module),
    )
    if not list(folder.glob("replica-*")):
        (folder / "snapshot").write_bytes(b"".join(weight_pieces(weights)))
        trainer.replica.sync(Sync(snapshot=str(folder / "snapshot"), version=0, hash=hash_weights(weights)))
    return trainer


def sent(trainer, folder, number, residual_from=0, **more):
    task = Train(
        assignment=Assignment(id=number, residual_from=residual_from),
        local=[samples.TEST],
        output=str(folder / "out"),
        **more,
    )
    trainer.run(task, lambda *_: True)
    trainer.keep_residual()
    return dict(decode_delta(LAYOUT, (folder / "out").read_bytes(), 0))["1.weight"]


def test_what_is_left_out_is_sent_later_but_only_after_an_accepted_update(tmp_path):
    exact = sent(trainer_in(tmp_path / "plain", "none"), tmp_path, 1)
    trainer = trainer_in(tmp_path, "topk")
    first = sent(trainer, tmp_path, 1)
    sent(trainer, tmp_path, 2, residual_from=1)  # lost on its way
    still = trainer_in(tmp_path, "topk", train={"lr": 1e-20})  # after a restart, and it learns nothing new
    third = sent(still, tmp_path, 3, residual_from=1)
    assert torch.allclose(third + load_weights(tmp_path / "residual-3")["1.weight"], exact - first, atol=1e-6)
    assert torch.equal(sent(trainer, tmp_path, 4), first)  # after a rejection
    assert [path.name for path in tmp_path.glob("residual-*")] == ["residual-4"]


def test_under_masks_a_residual_is_sent_once_though_a_round_in_between_was_given_up(tmp_path):
    def projected(trainer, number, residual_from=0):
        assignment = Assignment(id=number, residual_from=residual_from)
        task = Train(assignment=assignment, local=[samples.TEST], output=str(tmp_path / "out"))
        report = trainer.run(task, lambda *_: True)
        trainer.keep_residual()
        mean = dict(codec.mean(load_vector((tmp_path / "out").read_bytes())[0], report.samples))
        update = frame_delta(0, codec.as_update(mean, trainer.replica.weights))
        return dict(decode_delta(LAYOUT, update, 0))["1.weight"]

    secure = PrivacySpec(secure_aggregation=True)
    codec = projection_for(LAYOUT, recipe_for(samples.job(local="x")), None)
    projected(trainer := trainer_in(tmp_path, privacy=secure), 1)
    owed = load_weights(tmp_path / "residual-1")["1.weight"].clone()
    projected(trainer, 2, residual_from=1)
    still = trainer_in(tmp_path, privacy=secure, train={"lr": 1e-20})
    third = projected(still, 3, residual_from=1)
    assert owed.abs().max() > 1e-3
    assert torch.allclose(third + load_weights(tmp_path / "residual-3")["1.weight"], owed, atol=1e-6)


def test_an_assignments_steps_replace_the_recipes_epochs(tmp_path):
    task = Train(assignment=Assignment(id=1, steps=3), local=[samples.TEST], output=str(tmp_path / "out"))
    assert trainer_in(tmp_path, train={"local_epochs": 2.0}).run(task, lambda *_: True).steps == 3


def test_a_replica_that_misses_its_hash_is_dropped(tmp_path):
    replica = trainer_in(tmp_path).replica
    (tmp_path / "delta").write_bytes(samples.update(Assignment()))
    replica.sync(Sync(deltas=[str(tmp_path / "delta")], version=1, hash=bytes(32)))
    assert not replica.described.HasField("version") and not replica.weights


def test_a_snapshot_is_saved_at_once_and_deltas_only_now_and_then(tmp_path):
    replica, delta = trainer_in(tmp_path).replica, samples.update(Assignment())
    expected = {name: replica.weights[name] + change for name, change in decode_delta(LAYOUT, delta, 0)}
    (tmp_path / "delta").write_bytes(delta)
    replica.sync(Sync(deltas=[str(tmp_path / "delta")], version=1, hash=hash_weights(expected)))
    replica.save(unless_within=3600)
    assert [path.name for path in tmp_path.glob("replica-*")] == ["replica-0"]
    replica.save()
    assert [path.name for path in tmp_path.glob("replica-*")] == ["replica-1"]
    assert trainer_in(tmp_path).replica.described == replica.described


def test_the_optimiser_carries_over_only_if_asked_and_outlives_a_restart(tmp_path):
    def second_round(folder, keep):
        train = {"optimizer": "adamw", "local_steps": 3, "keep_optimizer": keep}
        first = sent(trainer_in(folder, "none", train=train), folder, 1)
        return first, sent(trainer_in(folder, "none", train=train), folder, 2, residual_from=1)

    assert torch.equal(*second_round(tmp_path / "fresh", False))
    assert not torch.allclose(*second_round(tmp_path / "kept", True))
    assert load_weights(tmp_path / "kept" / "optimizer-2")["0.step"] == 6


def test_a_worker_that_was_killed_takes_smaller_bites_from_then_on(tmp_path):
    whole = sent(trainer_in(tmp_path, "none"), tmp_path, 1)
    for notice in ("32 samples at a time", "16 samples at a time"):
        trainer = trainer_in(tmp_path, "none")
        assert torch.allclose(sent(trainer, tmp_path, 2, after_kill=True), whole, atol=1e-5)
        assert notice in trainer.notices[0]


def test_a_first_replica_is_built_from_the_seed(tmp_path):
    recipe = recipe_for(samples.job(local="x"))
    replica = ModelTrainer(recipe, LocalEngine(recipe, torch.device("cpu")), tmp_path).replica.described
    assert replica.HasField("version") and replica.hash == hash_weights(LAYOUT.read(build(recipe).module))
