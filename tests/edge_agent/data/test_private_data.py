"""Every private value here holds one word. Nothing that reaches the coordinator may."""

import io
import shutil
import sys
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until

WORD, NUMBER = "zzyzx", "7654321"
HEADER = f"height,girth,kind,{WORD}_note\n"
TABLE = HEADER + "".join(f"{n},{n % 3},{('oak', 'elm')[n % 2]},{WORD} {n}\n" for n in range(8))
JOB = {"local": "own", "label": "kind", "columns": ["height", "girth"], "classes": ["oak", "elm"]}


def row(height="1", kind="oak"):
    return f"{TABLE}{height},2,{kind},{WORD}\n".encode()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def parquet(height=(1.0, 2.0), kind=("oak", "elm")):
    pq.write_table(
        pa.table({"height": height, "girth": [1, 2], "kind": kind, WORD: [1, 2]}), file := io.BytesIO()
    )
    return file.getvalue()


def zipped(name, content=b"x"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


def linked():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo(WORD)
        link.type, link.linkname = tarfile.SYMTYPE, WORD
        archive.addfile(link)
    return file.getvalue()


def png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


X, Y = np.zeros((2, 2)), np.array(["oak", "elm"])
SPOILT = {
    "text in a cell": {".csv": row(WORD)},
    "a huge number": {".csv": row(f"{NUMBER}e99")},
    "grouped digits": {".csv": row('"765,432"')},
    "a cell too many": {".csv": row(f"1,{WORD}")},
    "a cell too few": {".csv": f"{TABLE}{WORD},1".encode()},
    "an open quote": {".csv": row('"' + WORD * 30_000)},
    "no label": {".csv": row(kind="")},
    "another class": {".csv": row(kind=WORD)},
    "another class number": {".npz": npz(x=X, y=[0, 76543])},
    "no header": {".csv": TABLE.removeprefix(HEADER).encode()},
    "no label column": {".csv": TABLE.replace("kind", WORD).encode()},
    "a column missing": {".csv": TABLE.replace("girth", WORD).encode()},
    "a column twice": {".csv": TABLE.replace(f"{WORD}_note", "Height").encode()},
    "no rows": {".csv": HEADER.encode()},
    "not text": {".csv": b"\0" + WORD.encode()},
    "two encodings": {".csv": "é".encode() + row() + b"\xe9" + WORD.encode()},
    "other arrays": {".npz": npz(**{WORD: X})},
    "pickled arrays": {".npz": npz(x=np.array([WORD, None]), y=Y)},
    "text for samples": {".npz": npz(x=np.array([WORD] * 2), y=Y)},
    "NaN": {".npz": npz(x=X + np.nan, y=Y)},
    "too few labels": {".npz": npz(x=X, y=Y[:1])},
    "fractions for labels": {".npz": npz(x=X, y=[0, float(NUMBER) + 0.5])},
    "several labels each": {".npz": npz(x=X, y=X)},
    "another shape": {".npz": npz(x=np.zeros((2, 5)), y=Y)},
    "unlike files": {".npz": npz(x=X, y=Y), "-2.npz": npz(x=np.zeros((2, 5)), y=Y)},
    "arrays cut short": {".npz": npz(x=X, y=Y)[:-30]},
    "no file of labels": {"-x.npy": b"x"},
    "not IDX": {"-images-idx3-ubyte": WORD.encode(), "-labels-idx1-ubyte": b"x"},
    "Parquet cut short": {".parquet": parquet()[:-9]},
    "text in Parquet": {".parquet": parquet([WORD] * 2)},
    "uneven lists": {".parquet": parquet([[1], [1, 2]])},
    "two kinds": {".csv": row(), ".npz": npz(x=X, y=Y)},
    "prose": {".txt": WORD.encode()},
    "broken JSON": {".jsonl": b"{" + WORD.encode()},
    "people's photos": {f"/{WORD}/{WORD}.png": png(), f"/{WORD}2/{WORD}.png": png()},
    "broken photos": {f"/{WORD}/{WORD}.png": b"x", f"/oak/{WORD}.png": b"x"},
    "photos with no class": {".png": png()},
    "a member outside": {".zip": zipped(f"../{WORD}.csv")},
    "a link": {".tar": linked()},
    "an archive in an archive": {".zip": zipped(f"{WORD}.zip", zipped("a.csv"))},
    "nothing that we read": {".xyz": b"x"},
    "no folder": None,
}
QUICK = ("text in a cell", "another class", "other arrays", "people's photos", "a member outside")
WAYS = [pytest.param(way, marks=() if way in QUICK else pytest.mark.slow) for way in SPOILT]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(folder := tmp_path_factory.mktemp("fleet")) as made:
        made.heard, made.own = folder / "heard", folder / f"{WORD}-folder"
        made.serve(program=(sys.executable, "-m", "tests.eavesdropping", made.heard))
        fill(made.own, {".csv": TABLE.encode()})
        fill(photos := folder / f"{WORD}-photos", SPOILT["people's photos"])
        made.agent = made.join("device", "--data", f"own={made.own}", "--data", f"photos={photos}")
        made.await_online(1)
        yield made


def fill(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for ending, content in (files or {}).items():
        (path := folder / f"{WORD}{ending}").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def submit(fleet, data=JOB, rounds=None):
    return fleet.submit(
        {"rounds": 2, "model": {"name": "mlp", "args": {"hidden": [2]}}, "data": data}, rounds
    )


def end(fleet, job):
    if fleet.status(job)["state"] not in ("finished", "failed"):
        fleet.client.post(f"jobs/{job}/cancel")


def nothing_private_arrived(fleet):
    heard = fleet.heard.read_bytes().lower()
    assert b"device" in heard and b"photos" in heard
    assert not any(value.encode() in heard for value in (WORD, NUMBER[:5]))


@pytest.mark.parametrize("way", WAYS)
def test_spoilt_data_is_explained_to_its_volunteer_alone(fleet, way):
    fill(fleet.own, {".csv": TABLE.encode()})
    job = submit(fleet, rounds=1)
    assert fleet.finish(job)["rounds_done"] == 1
    fill(fleet.own, SPOILT[way])
    logged = len(fleet.agent.output)
    fleet.client.post(f"jobs/{job}/resume")
    until(lambda: any(row["outcome"] in ("declined", "failed") for row in fleet.assignments(job, 2)))
    end(fleet, job)
    fleet.agent.expect(r"warning: .*round 2: \S", logged)

    job = submit(fleet)  # now it is spoilt before the job has asked what it holds
    until(lambda: (status := fleet.status(job))["left_out"] or status["state"] in ("failed", "finished"))
    end(fleet, job)
    nothing_private_arrived(fleet)


def test_names_travel_only_for_a_job_that_trains_on_them(fleet):
    nothing_private_arrived(fleet)
    assert fleet.devices()["device"]["data"]["photos"].keys() == {"samples", "shape", "kind"}
    assert fleet.finish(submit(fleet, {"local": "photos"}))["state"] == "finished"
    assert WORD.encode() in fleet.heard.read_bytes()
    fleet.agent.expect("its owner is told the classes")
