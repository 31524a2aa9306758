import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from potluck.data.archives import packed
from potluck.data.loading import load
from potluck.data.reading import Reading
from potluck.data.sources import locate
from potluck.errors import PotluckError

GREYS = np.random.default_rng(0).integers(256, size=(4, 8, 6), dtype=np.uint8)
LABELS = ["cat", "cat", "dog", "dog"]


def png(number, mode="RGB"):
    Image.fromarray(GREYS[number]).convert(mode).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def tar_of(path, files):
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


BY_CLASS = {f"{label}/{number}.png": png(number) for number, label in enumerate(LABELS)}


def untidy(root):
    files = {
        "cat/0.PNG": png(0, "L"),
        "cat/1.JPG": png(1, "RGBA"),
        "dog/2.png": png(2, "P"),
        "dog/3.png": png(3),
    }
    clutter = (".DS_Store", "cat/._0.png", "dog/Thumbs.db", "__MACOSX/cat/0.png", "README.txt")
    return folder_of(root, {**files, **dict.fromkeys(clutter, b"x")})


def tiny_train(root):
    files = {f"train/{label}/images/{number}.JPEG": png(number) for number, label in enumerate(LABELS)}
    return folder_of(
        root, {**files, "train/cat/cat_boxes.txt": b"x", "val/images/a.JPEG": png(0), "wnids.txt": b""}
    )


def tiny_val(root):
    listing = "".join(f"val_{n}.JPEG\t{label}\t0\t0\t5\t5\r\n" for n, label in enumerate(LABELS)).encode()
    return folder_of(
        root, {"val_annotations.txt": listing, **{f"images/val_{n}.JPEG": png(n) for n in range(4)}}
    )


def download(root):
    files = {
        f"pets/images/{split}/{name}": content
        for split in ("training_set", "Testing")
        for name, content in BY_CLASS.items()
    }
    return folder_of(root, {**files, "README.txt": b"x", "pets/images/extra/a.png": png(0)})


def zipped(root):
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        for name, content in BY_CLASS.items():
            archive.writestr(f"pets/{name}", content)
    return root / "a.zip"


def webdataset(root):
    tar_of(root / "s-00.tar", {"0.cls": b"cat", "0.png": png(0), "1.png": png(1), "1.cls": b"cat\n"})
    label = b'{"label": "dog"}'
    tar_of(root / "s-01.tar", {"2.json": label, "2.png": png(2), "3.json": label, "3.png": png(3)})
    return root / "s-{00..01}.tar"


def hugging_face(root):
    table = pa.table({"image": [{"bytes": png(n), "path": None} for n in range(4)], "label": [0, 0, 1, 1]})
    about = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), root / "train.parquet")
    return root / "train.parquet"


@pytest.mark.parametrize("save", [untidy, download, tiny_train, tiny_val, zipped, webdataset, hugging_face])
def test_images_read_the_same_in_every_layout_and_once_packed_for_sending(tmp_path, save):
    (root := tmp_path / "data").mkdir()
    sources = [locate(str(save(root)), root)]
    if save is not zipped:
        (tmp_path / "sent.tar").write_bytes(b"".join(packed(root)))
        sources.append([tmp_path / "sent.tar"])
    for paths in sources:
        data, facts = load(paths)
        assert np.array_equal(data.x, np.repeat(GREYS[:, None], 3, axis=1)) and data.y.tolist() == [
            0,
            0,
            1,
            1,
        ]
        assert (facts.class_names, facts.skipped) == (["cat", "dog"], 0)


def test_images_that_cannot_be_read_are_counted_and_others_resized(tmp_path):
    folder_of(
        tmp_path, {**BY_CLASS, "cat/cut.png": png(0)[:60], "dog/text.jpg": b"hello", "loose.png": png(0)}
    )
    data, facts = load([tmp_path], Reading(size=(4, 4), grey=True))
    assert (data.x.shape, facts.skipped, facts.resized) == ((4, 1, 4, 4), 3, 4)
    assert facts.notice.startswith("skipped 3 images, such as ")


def test_a_device_with_one_class_numbers_it_as_the_job_does(tmp_path):
    data, _ = load([folder_of(tmp_path, {"Dog/1.png": png(1)})], Reading(classes=["cat", "dog"]))
    assert data.y.tolist() == [1]


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a/../../out.png", "..\\out.png", "C:\\out.png"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (scratch := tmp_path / "scratch").mkdir()
    with pytest.raises(PotluckError, match="leads outside"):
        load([tar_of(tmp_path / "a.tar", {**BY_CLASS, name: png(0)})], Reading(scratch=scratch))
    assert not list(tmp_path.rglob("out.png")) and not list(scratch.iterdir())


def test_a_link_a_bomb_and_a_cut_archive_are_refused(tmp_path):
    link, huge = tarfile.TarInfo("cat/0.png"), tarfile.TarInfo("cat/0.png")
    link.type, link.linkname, huge.size = tarfile.SYMTYPE, str(tmp_path), 2_000_000_000
    whole = tar_of(tmp_path / "a.tar", BY_CLASS).read_bytes()
    for content, cause in (
        (link.tobuf() + bytes(1024), "is a link"),
        (huge.tobuf(), "more than 1"),
        (whole[:2048], "cut short"),
    ):
        (tmp_path / "a.tar").write_bytes(content)
        with pytest.raises(PotluckError, match=cause):
            load([tmp_path / "a.tar"])
