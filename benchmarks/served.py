"""Four agents train the MLP on served Fashion-MNIST, and plain PyTorch scores the export."""

import torch
from safetensors.torch import load_file
from torch import nn

from benchmarks.rig import fashion
from benchmarks.rig.results import federation, report


def main() -> None:
    test, runs = fashion.load(fashion.TEST), []
    plain = nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    )
    with federation() as running:
        for number in range(4):
            running.join(f"agent-{number}")
        running.await_online(4)
        for seed in fashion.SEEDS:
            job = running.submit(fashion.mlp_job(seed, rounds=10))
            rounds = running.finish(job, 600)["rounds"]
            plain.load_state_dict(load_file(running.export(job)))
            predicted = plain(torch.from_numpy(test.x) / 255).argmax(1).numpy()
            runs.append(
                {
                    "seed": seed,
                    "accuracy": rounds[-1]["test_accuracy"],
                    "accuracy_in_plain_pytorch": float((predicted == test.y).mean()),
                    "seconds": round(sum(round_["seconds"] for round_ in rounds), 1),
                    "fewest_devices": min(round_["devices"] for round_ in rounds),
                }
            )
    report("served", {"runs": runs})


if __name__ == "__main__":
    main()
