"""Three torchvision models on a small folder in Tiny ImageNet's layout, beside a job that diverges."""

import time
from pathlib import Path

from PIL import Image

from benchmarks.rig import fashion
from benchmarks.rig.federation import COORDINATOR
from benchmarks.rig.results import federation, report


def write_images(root: Path) -> None:
    """Fashion-MNIST's first images, as 64x64 JPEGs."""
    data, listing = fashion.load(fashion.TEST), []
    for number in range(800):
        name, label = f"{number}.JPEG", f"n{data.y[number]:08}"
        folder = root / "train" / label / "images" if number < 600 else root / "val" / "images"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.x[number]).resize((64, 64)).convert("RGB").save(folder / name)
        listing += [f"{name}\t{label}\t0\t0\t63\t63\n"] * (number >= 600)
    (root / "val" / "val_annotations.txt").write_text("".join(listing))


def main() -> None:
    with federation() as running:
        write_images(running.folder / "tiny")
        running.join("a", "--threads", 2)
        settings = {
            "rounds": 3,
            "model": {"name": "torchvision:resnet18"},
            "data": {
                "train": "tiny/train",
                "test": "tiny/val",
                "transform": {"resize": 36, "crop": 32, "flip": True},
            },
            "train": {"lr": 0.01, "batch_size": 32},
        }
        names = [f"torchvision:{name}" for name in ("resnet18", "resnet34", "vgg11_bn")]
        file = running.job_file({**settings, "name": "grid", "sweep": {"model.name": names}})
        started, output = time.monotonic(), running.folder / "results.csv"
        sweep = running.start(*COORDINATOR, "sweep", file, "-o", output, "--home", running.home)
        wild = running.submit({**settings, "name": "wild", "train": {"lr": 1e30}})
        assert sweep.popen.wait(3000) == 0, sweep.output
        figures = {
            "seconds": round(time.monotonic() - started),
            "ranking": output.read_text("utf-8-sig").splitlines(),
            "diverging": running.finish(wild)["reason"],
        }
        report("sweep", figures)


if __name__ == "__main__":
    main()
