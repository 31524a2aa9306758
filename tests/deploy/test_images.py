"""The images that build_images.sh has made, run as their own settings say."""

import json
import os
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.rig.federation import free_port, run
from benchmarks.rig.process import until
from tests import samples

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]
IMAGES = Path(os.environ.get("IMAGES", "build/images")).absolute()


class Container:
    def __init__(self, image):
        driver = (IMAGES / "driver").read_text().strip()
        self.buildah = (
            "buildah",
            f"--root={IMAGES}/root",
            f"--runroot={IMAGES}/run",
            f"--storage-driver={driver}",
        )
        self.config = json.loads(run(*self.buildah, "inspect", "--type=image", image).stdout)["Docker"][
            "config"
        ]
        self.name = run(*self.buildah, "from", "--pull-never", image).stdout.strip()
        self.inside = *self.buildah, "run", "--isolation=chroot", self.name, "--"
        self.program = *self.inside, *self.config["Entrypoint"]

    def python(self, code):
        done = run(*self.inside, "python", "-c", code)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def healthy(self):
        return run(*self.inside, *self.config["Healthcheck"]["Test"][1:]).returncode == 0


@pytest.fixture(scope="module")
def containers():
    if not (IMAGES / "driver").exists():
        pytest.skip("the images have not been built, which needs root and buildah")
    made = {image: Container(image) for image in ("coordinator", "agent", "jetson")}
    yield made
    for container in made.values():
        run(*container.buildah, "rm", container.name)


def stop(process):
    """As `docker stop` does."""
    family = psutil.Process(process.popen.pid).children(recursive=True)
    main = next(member for member in family if "python" in member.cmdline()[0])
    assert main.uids().real == 10001
    main.terminate()
    return process.wait()


def test_the_images_train_a_round_together_and_stop_cleanly(containers, federation):
    coordinator, *agents = containers.values()
    assert not any(container.healthy() for container in containers.values())
    server = federation.start(*coordinator.program, "serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0")
    address = server.expect(r"listening on (\S+)")[1]
    invite = json.loads(run(*coordinator.program, "invite", "--uses=2", "--json").stdout)["invite"]
    options = f"--coordinator={address}", f"--invite={invite}", "--accelerator=cpu"
    running = [federation.start(*agent.program, "join", *options, f"--name={agent.name}") for agent in agents]
    assert [process.expect(r"with torch (\S+)")[1][:4] for process in running][1] == "2.1."
    coordinator.python(
        "import coordinator.cli.demo as d; open('/tmp/job.toml', 'w').write("
        'f\'rounds = 1\\nmodel.name = "mlp"\\ndata.train = "{d.SAMPLE}/train.npz"\\n\''
        "'round.min_devices = 2\\nround.quorum = 1.0')"  # or the slower one would be cut short
    )
    run(*coordinator.program, "submit", "/tmp/job.toml", "--wait").check_returncode()
    (round_,) = json.loads(run(*coordinator.program, "status", "--json").stdout)["rounds"]
    assert (round_["devices"], round_["samples"]) == (2, 6000)
    assert all(container.healthy() for container in containers.values())

    assert [stop(process) for process in running] == [0, 0]
    again = federation.start(*agents[0].program, *agents[0].config["Cmd"])  # from what is in its volume
    again.expect("online at")
    assert len(json.loads(run(*coordinator.program, "devices", "--json").stdout)) == 2
    pages = federation.start(*coordinator.program, "dashboard", "--port=0")
    url = pages.expect(r"http://\S+")[0]
    until(lambda: httpx.get(f"{url}/_stcore/health", trust_env=False).text == "ok")
    assert [stop(process) for process in (pages, again, server)] == [0, 0, 0]


def test_agent_images_keep_the_bases_torch_and_hold_no_server(containers):
    paths = containers["jetson"].python(
        "import numpy, torch; print(numpy.__version__, numpy.__file__, torch.__file__)"
    )
    assert paths[0].startswith("1.24.") and all(path.startswith("/opt/conda/") for path in paths[1:])
    code = "from importlib.util import find_spec as f; print(*filter(f, ['flwr', 'streamlit', 'grpc']))"
    assert [containers[image].python(code) for image in ("agent", "jetson")] == [["grpc"]] * 2


def test_the_images_can_take_jobs_from_the_hub_and_with_noise(containers):
    code = "import peft, opacus, potluck.privacy.accounting as a; print(a.rounds_within(3.9, 1e-5, 10))"
    assert [container.python(code) for container in containers.values()] == [["20"]] * 3
    containers["coordinator"].python("import onnx, onnxruntime")


def test_a_gpu_image_without_the_nvidia_runtime_says_so(containers):
    options = f"--coordinator=127.0.0.1:{free_port()}", "--home=/tmp/other"
    samples.one_error(run(*containers["jetson"].program, "join", *options), "without the NVIDIA runtime")
