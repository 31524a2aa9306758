"""The files in deploy/, against the real commands and against their linters."""

import shlex
import tomllib

import pytest
import typer
from packaging.requirements import Requirement

from benchmarks.rig.federation import run
from coordinator.cli import app as coordinator
from edge_agent.cli.commands import app as agent
from tests import samples
from tests.boards import write_board
from tests.deploy.manifests import DEPLOY, ROOT, command_lines, workloads
from tests.services import program


def parse(words, variables=()):
    command = typer.main.get_command({"coordinator": coordinator, "edge-agent": agent}[words[0]]).commands[
        words[1]
    ]
    assert {name for name in variables if name.startswith("POTLUCK_")} <= {p.envvar for p in command.params}
    return command.make_context(words[1], words[2:]).params


def passes(*command, variables=None):
    done = run(*command, variables=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_command_line_and_variable_is_one_that_the_program_takes():
    lines = list(command_lines())
    assert len(lines) == 20 and all(parse(*line) for line in lines)


def test_every_container_has_a_probe_and_a_limit():
    for container in (container for pod in workloads() for container in pod["containers"]):
        assert container["livenessProbe"] and container["resources"]["limits"]["memory"]


def test_agent_images_list_the_agents_dependencies_but_for_torch_and_numpy():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, extras = project["dependencies"], project["optional-dependencies"]
    own = [
        line for line in wanted if "python_version" not in line and not line.startswith(("torch", "numpy"))
    ]
    assert (DEPLOY / "images/agent-requirements.txt").read_text().splitlines()[1:] == own
    assert (DEPLOY / "images/agent-extras.txt").read_text().splitlines()[1:] == extras["hf"] + extras[
        "privacy"
    ]


def jetson(root, *options):
    return run(DEPLOY / "jetson.sh", "--dry-run", *options, variables={"JETSON_ROOT": str(root)})


@pytest.mark.parametrize(("board", "jetpack"), [("xavier", 5), ("orin", 6), ("thor", 7)])
def test_the_jetson_script_picks_a_base_and_passes_options_on(tmp_path, board, jetpack):
    printed = jetson(write_board(tmp_path, board), "--coordinator", "lab", "--name", "a b; $(c)").stdout
    build, start = map(shlex.split, printed.replace("\\$", "$").splitlines())
    assert f"JETPACK={jetpack}" in build and "nvidia" in start
    assert f"AS jetpack{jetpack}\n" in (DEPLOY / "images/jetson.Dockerfile").read_text()
    assert parse(["edge-agent", *start[start.index("join") :]])["name"] == "a b; $(c)"


def test_the_jetson_script_refuses_what_it_has_no_base_for(tmp_path):
    samples.one_error(jetson(tmp_path), "not a Jetson")
    for board, words in {"nano": "too old", "early xavier": "too old", "future": "no base image"}.items():
        samples.one_error(jetson(write_board(tmp_path, board)), words)


def test_the_gke_script_has_a_dry_run(tmp_path):
    samples.one_error(run(DEPLOY / "gke/create.sh", "--dry-run"), "set PROJECT")
    text = (DEPLOY / "gke/settings.env").read_text().replace("PROJECT=", "PROJECT=mine")
    (settings := tmp_path / "my.env").write_text(text, "utf-8-sig", newline="\r\n")
    _, pool, *_ = map(shlex.split, passes(DEPLOY / "gke/create.sh", "--dry-run", settings).splitlines())
    assert pool[-2:] == ["--max-nodes", "4"] and {"mine", "--spot"} <= set(pool)


@pytest.mark.parametrize(
    ("linter", "pattern"),
    [
        ("hadolint", "deploy/**/*.Dockerfile"),
        ("shellcheck", "[dt]*/**/*.sh"),
        ("actionlint", ".github/*/*.yml"),
    ],
)
def test_the_linters_find_nothing(linter, pattern):
    assert passes(program(linter, "conda-forge"), *ROOT.glob(pattern)) == ""


def test_compose_is_valid_and_has_no_password_of_its_own():
    command = program("docker-compose", "conda-forge"), "--file", DEPLOY / "compose/compose.yaml"
    command += "--env-file", "/dev/null", "config", "--quiet"
    names = {"POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "FLEET_INVITE", "OWNER_TOKEN"}
    passes(*command, variables=dict.fromkeys(names, "x"))
    for missing in names:
        assert "setup.sh" in run(*command, variables=dict.fromkeys(names - {missing}, "x")).stderr


def test_the_prometheus_of_compose_can_read_its_configuration():
    promtool = program("promtool", "Debian's prometheus")
    assert "SUCCESS" in passes(
        promtool, "check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yml"
    )


def test_what_a_jetson_comes_with_is_admitted():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    wanted = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert wanted["torch"].contains("2.1.0a0+41361538.nv23.06", prereleases=True)
    assert "1.24.4" in wanted["numpy"] and "26.0.0" not in wanted["pyarrow"]


def test_the_agents_service_can_reach_a_gpu():
    unit = (DEPLOY / "systemd/potluck-agent.service").read_text()
    assert "SupplementaryGroups=video render\n" in unit and "ExecStartPre=-+nvidia-modprobe" in unit
