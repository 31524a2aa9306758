import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from potluck.data.archives import packed
from potluck.data.locating import locate
from potluck.data.options import Options
from potluck.errors import PotluckError
from potluck.training.reading import survey_files
from tests.jobs import Job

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


def with_a_cover_and_a_table(root):
    return folder_of(root, {**BY_CLASS, "cover.png": png(0), "sizes.csv": b"w,h,label\n1,2,0\n3,4,1\n"})


def with_metadata(root):
    rows = "".join(f"{n}.png,{label}\n" for n, label in enumerate(LABELS))
    return folder_of(
        root,
        {
            "train/metadata.csv": f"file_name,label\n{rows}".encode(),
            **{f"train/{n}.png": png(n) for n in range(4)},
        },
    )


def with_other_splits(root):
    return folder_of(
        root, {f"{split}/{name}": file for split in ("train", "eval") for name, file in BY_CLASS.items()}
    )


def unsorted_webdataset(root):
    labels = {f"{n}.cls": label.encode() for n, label in enumerate(LABELS)}
    return tar_of(root / "a.tar", {**{f"{n}.png": png(n) for n in (2, 0, 3, 1)}, **labels})


LAYOUTS = [untidy, download, tiny_train, tiny_val, zipped, webdataset, hugging_face]
LAYOUTS += [with_a_cover_and_a_table, with_metadata, with_other_splits, unsorted_webdataset]


@pytest.mark.parametrize("save", LAYOUTS)
def test_images_read_the_same_in_every_layout_and_once_packed_for_sending(tmp_path, save):
    (root := tmp_path / "data").mkdir()
    sources = [locate(str(save(root)), root)]
    if save is not zipped:
        (tmp_path / "sent.tar").write_bytes(b"".join(packed(root)))
        sources.append([tmp_path / "sent.tar"])
    for paths in sources:
        job = Job(paths)
        assert np.array_equal(job.x, np.repeat(GREYS[:, None], 3, axis=1))
        assert (job.classes, job.y.tolist()) == (["cat", "dog"], [0, 0, 1, 1])


def test_every_file_is_read_or_counted_with_its_reason(tmp_path):
    folder_of(
        tmp_path, {**BY_CLASS, "cat/cut.png": png(0)[:60], "dog/text.jpg": b"hello", "loose.png": png(0)}
    )
    job = Job(tmp_path, transform={"resize": 4, "grey": True})
    assert (job.x.shape, job.skipped) == ((4, 1, 4, 4), 3)
    assert "skipped 1 file, such as loose.png (it has no class)" in job.notices


def test_a_class_cannot_vanish_because_its_images_are_unreadable(tmp_path):
    with pytest.raises(PotluckError, match='1 of the 1 images of the class "fox"'):
        Job(folder_of(tmp_path, {**BY_CLASS, "fox/a.jpg": b"x"}))


def test_a_class_may_be_named_like_a_split(tmp_path):
    names = ["bus", "test_tube", "train"]
    assert Job(folder_of(tmp_path, {f"{name}/0.png": png(0) for name in names})).classes == names


def test_a_device_with_one_class_numbers_it_as_the_job_does(tmp_path):
    assert Job(folder_of(tmp_path, {"Dog/1.png": png(1)}), classes=["cat", "dog"]).y.tolist() == [1]


@pytest.mark.parametrize(("kind", "white"), [(np.float32, 1), (np.float32, 255), (np.uint16, 65535)])
def test_deep_pixels_keep_their_greys(tmp_path, kind, white):
    (tmp_path / "ramp").mkdir()
    Image.fromarray((np.array([[0, 0.2, 1]]) * white).astype(kind)).save(tmp_path / "ramp" / "a.tiff")
    assert Job(tmp_path).x[0, 0, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_a_photo_is_read_as_it_is_shown(tmp_path, suffix):
    (tmp_path / "a").mkdir()
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.repeat([[0] * 16 + [255] * 16], 16, 0).astype(np.uint8)).save(
        tmp_path / "a" / f"a.{suffix}", exif=exif
    )
    (x,) = Job(tmp_path).x
    assert x.shape == (3, 32, 16) and x[0, 0, 0] < 9 and x[0, -1, 0] > 246


def test_heic_is_read(tmp_path):
    (x,) = Job(folder_of(tmp_path, {"red/a.HEIC": Path(__file__).with_name("red.heic").read_bytes()})).x
    assert x.shape == (3, 16, 24) and np.allclose(x[:, 8, 8], [200, 30, 30], atol=4)


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a/../../out.png", "..\\out.png", "C:\\out.png"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (scratch := tmp_path / "scratch").mkdir()
    with pytest.raises(PotluckError, match="leads outside"):
        survey_files([tar_of(tmp_path / "a.tar", {**BY_CLASS, name: png(0)})], Options(), scratch)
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
            Job(tmp_path / "a.tar")
