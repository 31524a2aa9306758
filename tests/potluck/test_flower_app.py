import pytest

from coordinator.cli.apps import read_job, serving
from coordinator.cli.submitting import JobFile
from coordinator.jobs.own_code import code_recipe
from edge_agent.settings import parse_data, parse_node_config
from potluck.data.archives import packed
from potluck.errors import PotluckError
from potluck.flower.partitions import Partitions
from potluck.job.features import lack
from potluck.job.flower_app import FLOWER, parse_config, read_app
from potluck.job.parsing import parse_spec
from potluck.own_code.workplace import prepare
from tests.flower_apps import write


def test_an_apps_pins_of_flower_and_torch_cost_a_device_nothing(tmp_path):
    wanted = ["flwr[simulation]==1.20.0", "Torch==2.8.0", "torchvision", "flwr-datasets[vision]>=0.5"]
    app = read_app((write(tmp_path, "", wanted) / "pyproject.toml").read_bytes(), {})
    assert app.requirements == [FLOWER, "torch", "torchvision", "flwr-datasets[vision]>=0.5"]
    assert app.loosened == tuple(wanted[:2])


def test_the_run_config_is_flat_and_takes_only_the_apps_keys(tmp_path):
    folder = write(tmp_path, "", lr=0.1, model={"depth": 2, "name": "a"})
    (tmp_path / "more.toml").write_text("[model]\ndepth = 3\nname = 'b c=d'")
    for given in (["model.depth=3", ' model.name = "b c=d" '], [str(tmp_path / "more.toml")]):
        config = read_job(folder, given, None)[1].code.config
        app = read_app((folder / "pyproject.toml").read_bytes(), config)
        assert app.config == {"lr": 0.1, "model.depth": 3, "model.name": "b c=d"}
    with pytest.raises(PotluckError, match=r'no key "model.dept". Did you mean "model.depth"'):
        JobFile.of(*read_job(folder, ["model.dept=3"], None), {})


@pytest.mark.parametrize("text", ["lr", "lr=0,1", "name=text", "a=1,b=2", "a=1 b", 'a="x', "a=True", "a=[1]"])
def test_a_config_that_cannot_be_read_whole_is_refused(text):
    with pytest.raises(PotluckError):
        parse_config([text], "--run-config")


def test_only_a_path_in_a_nodes_config_is_opened_to_apps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    config = parse_node_config(['mode="data" path="./data" url="http://a/b" part=3'])
    assert config == {"mode": "data", "path": str(tmp_path / "data"), "url": "http://a/b", "part": 3}


def test_data_in_an_apps_folder_stays_behind(tmp_path):
    (folder := write(tmp_path, "")).joinpath("patients.csv").write_text("a,b")
    bundle = JobFile.of(*read_job(folder, None, None), {}).bundle
    assert sorted(path.name for path in bundle.sizes) == ["app.py", "pyproject.toml"]


def test_a_folder_that_is_no_app_is_told_so(tmp_path):
    with pytest.raises(PotluckError, match=r"has no pyproject\.toml"):
        read_job(tmp_path, None, None)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "library"')
    with pytest.raises(PotluckError, match="needs serverapp"):
        read_job(tmp_path, None, None)


@pytest.mark.parametrize("more", [{"rounds": 3}, {"strategy": {"name": "FedAdam"}}, {"round": {"quorum": 1}}])
def test_a_setting_that_an_app_would_ignore_is_refused(more):
    with pytest.raises(PotluckError, match="no effect on a Flower app"):
        parse_spec({"code": {"run": "app/pyproject.toml"}, **more})


def test_a_device_with_an_old_python_is_left_out_with_that_reason():
    needed = parse_spec({"code": {"run": "app/pyproject.toml"}}).code.features
    assert "too old for Flower" in lack(needed, ["owner-code", "owner-code-sandbox"])


def test_an_offer_lies_under_its_name_and_served_data_is_never_linked_into_it(tmp_path):
    for file in ("own/mine.csv", "served/org/set/theirs.csv", "served/app.py", "served/extra.txt"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("data")
    assert parse_data([f"org/set={tmp_path / 'own'}"]) == {"org--set": str(tmp_path / "own")}
    path, spec = read_job(write(tmp_path, ""), None, None)
    file = JobFile.of(path, serving(spec, str(tmp_path / "served")), {})
    (blob := tmp_path / "served.tar").write_bytes(b"".join(packed(tmp_path / "served")))
    recipe = code_recipe(file.spec, {**file.data, "train": [blob]})
    data, linked = [tmp_path / "own", blob], {"org/set": str(tmp_path / "own")}
    place = prepare(recipe, file.data["code"][0], data, tmp_path / "run", tmp_path / "environments", linked)
    assert [path.name for path in (place.code / "org" / "set").iterdir()] == ["mine.csv"]
    assert (place.code / "extra.txt").read_text() == "data" != (place.code / "app.py").read_text()


@pytest.mark.parametrize(("reference", "cause"), [("ap:client", r"no .*ap\.py"), ("app:node", 'no "node"')])
def test_a_component_that_is_not_there_is_refused_at_once(tmp_path, reference, cause):
    project = write(tmp_path, "") / "pyproject.toml"
    project.write_text(project.read_text().replace("app:client", reference))
    with pytest.raises(PotluckError, match=cause):
        JobFile.of(*read_job(project, None, None), {})


def test_no_node_is_given_the_partition_that_a_volunteer_has_chosen(capsys):
    (partitions := Partitions()).add([(10, None), (11, 0), (12, None)])
    partitions.fix_count()
    assert [partitions.of(node)["partition"] for node in (10, 11, 12)] == [1, 0, 2]
    assert not capsys.readouterr().err
    partitions.add([(10, None), (13, None)])
    assert partitions.of(13) == {"partition": 0, "partitions": 3} and "same" in capsys.readouterr().err
