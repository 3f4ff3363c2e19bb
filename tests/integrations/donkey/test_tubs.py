import gzip
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hairpin.errors import InputError
from hairpin.integrations.donkey import archives, tubs
from hairpin.integrations.donkey.tubs import read_tubs


def read(*paths):
    return read_tubs(paths, lambda image: np.asarray(image)[:1, :1])


def numbers(recording):
    """Of the records, by their steering, checked against their images."""
    found = np.rint(-100 * recording.controls[:, 0]).astype(int)
    np.testing.assert_allclose(recording.frames[:, 0, 0, 0], 10 * found, atol=2)
    return found.tolist()


def record(folder, number, name):
    Image.new("RGB", (16, 12), (10 * number,) * 3).save(folder / name)
    return {"cam/image_array": name, "user/angle": number / 100, "user/throttle": 0.5}


def version_2(folder, count=12, deleted=(), changes=None):
    (folder / "images").mkdir(parents=True)
    rows = [
        record(folder / "images", n, f"{n}_cam_image_array_.jpg")
        | {"_index": n, "_timestamp_ms": 1e12 + 50 * n, **(changes or {}).get(n, {})}
        for n in range(count)
    ]
    paths = [f"catalog_{number}.catalog" for number in range(-(-count // 5))]
    for number, name in enumerate(paths):
        (folder / name).write_text("".join(json.dumps(x) + "\n" for x in rows[5 * number :][:5]))
    index = {"paths": paths, "current_index": count, "max_len": 5, "deleted_indexes": list(deleted)}
    (folder / "manifest.json").write_text("\n".join(map(json.dumps, [[], [], {}, {}, index])))
    return folder


def version_1(folder, present, excluded=()):
    folder.mkdir(parents=True)
    for n in present:
        fields = record(folder, n, f"{n}_cam-image_array_.jpg")
        (folder / f"record_{n}.json").write_text(json.dumps(fields))
    (folder / "exclude.json").write_text(json.dumps(list(excluded)))
    return folder


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_both_versions_are_read_in_order_without_what_was_deleted(tmp_path, packing):
    version_2(tmp_path / "data" / "tub_9", 7, deleted=[0, 5])
    version_1(tmp_path / "data" / "tub_10", [8, 9, 11, 20], excluded=[11])
    (tmp_path / "data" / "tub_10" / "._record_8.json").write_bytes(b"\0\5")
    path = tmp_path / "data"
    recording = read(shutil.make_archive(tmp_path / "all", packing, path) if packing else path)
    assert numbers(recording) == [1, 2, 3, 4, 6, 8, 9, 20]
    assert recording.drives.tolist() == [0] * 5 + [1] * 3
    assert recording.summary() == "8 records in 2 drives. Left out: 3 deleted."


def test_records_that_cannot_be_used_are_counted_by_cause(tmp_path):
    changes = {3: {"user/angle": None}, 4: {"user/throttle": 380}, 5: {"user/mode": "local"}}
    tub = version_2(
        tmp_path / "tub", 9, changes=changes | {6: {"cam/image_array": "../../secret.jpg"}}
    )
    record(tmp_path, 6, "secret.jpg")
    (tub / "images" / "1_cam_image_array_.jpg").unlink()
    (tub / "images" / "2_cam_image_array_.jpg").write_bytes(b"")
    catalog = tub / "catalog_1.catalog"
    catalog.write_bytes(catalog.read_bytes()[:-20])  # the battery died
    recording = read(tub)
    assert numbers(recording) == [0, 7]
    assert recording.left_out == {
        "whose image is missing": 2,
        "whose image is damaged": 1,
        "without a readable cam/image_array, user/angle and user/throttle": 2,
        "whose controls are not from -1 to 1": 1,
        "steered by an autopilot": 1,
    }


def renamed(tub, *names):
    for catalog in tub.glob("*.catalog"):
        text = catalog.read_text()
        for old, new in zip(("cam/image_array", "user/angle", "user/throttle"), names, strict=True):
            text = text.replace(f'"{old}"', f'"{new}"')
        catalog.write_text(text)
    return tub


@pytest.mark.parametrize(
    "names",
    [
        ("cam/image_array", "steering", "throttle"),
        ("cam/image_array", "angle", "throttle"),
        ("cam/front", "user/steering", "user/throttle"),
    ],
)
def test_other_templates_name_the_same_fields_otherwise(tmp_path, names):
    recording = read(renamed(version_2(tmp_path, 4), *names))
    assert numbers(recording) == [0, 1, 2, 3]
    assert set(recording.controls[:, 1]) == {0.5}


def test_the_drivers_controls_come_before_those_sent_to_the_car(tmp_path):
    changes = {n: {"steering": 0.9, "throttle": 0.1} for n in range(3)}
    recording = read(version_2(tmp_path, 3, changes=changes))
    assert (numbers(recording), set(recording.controls[:, 1])) == ([0, 1, 2], {0.5})


def test_a_tub_without_a_drivers_steering_says_which_names_are_known(tmp_path):
    tub = renamed(version_2(tmp_path, 3), "cam/image_array", "pilot/angle", "pilot/throttle")
    with pytest.raises(InputError, match="3 with no steering under any of the names user/angle"):
        read(tub)


def test_a_tub_of_the_cv_control_template_has_all_its_records(data):
    recording = read(data / "cases" / "tub_steering_keys")
    assert len(recording.frames) == 30
    np.testing.assert_allclose(recording.controls[0], [0.5, 0.3])


def test_a_stray_line_does_not_shift_what_was_deleted(tmp_path):
    catalog = version_2(tmp_path, 4, deleted=[2]) / "catalog_0.catalog"
    catalog.write_bytes(b"# my first laps\r\n" + catalog.read_bytes())
    assert numbers(read(tmp_path)) == [0, 1, 3]


def test_a_pause_or_a_new_session_begins_a_drive(tmp_path):
    changes = {
        0: {"_timestamp_ms": 1e12 - 60_000},
        3: {"_session_id": "b"},
        4: {"_session_id": "b"},
    }
    assert read(version_2(tmp_path, 5, changes=changes)).drives.tolist() == [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tub: (tub / "manifest.json").write_text("{}"), "is not a tub's manifest"),
        (lambda tub: (tub / "manifest.json").unlink(), "holds no tub"),
        (lambda tub: (tub / "catalog_1.catalog").unlink(), "lacks catalog_1.catalog"),
        (lambda tub: shutil.rmtree(tub / "images"), "12 whose image is missing"),
        (shutil.rmtree, "no such file or folder"),
    ],
)
def test_a_tub_that_cannot_be_used_says_why(tmp_path, spoil, message):
    spoil(version_2(tmp_path / "tub"))
    with pytest.raises(InputError, match=message):
        read(tmp_path / "tub")


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_a_truncated_archive_is_refused(tmp_path, packing):
    path = shutil.make_archive(tmp_path / "all", packing, version_2(tmp_path / "tub"))
    content = (tmp_path / path).read_bytes()
    (tmp_path / path).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"readable|truncated"):
        read(path)


def test_an_archive_writes_nothing_and_its_links_lead_nowhere(tmp_path):
    tub, image = version_2(tmp_path / "tub", 3), "images/1_cam_image_array_.jpg"
    with tarfile.open(tmp_path / "all.tar", "w") as tar:
        tar.add(tub, "../up", filter=lambda x: None if x.name.endswith(image) else x)
        link = tarfile.TarInfo(f"../up/{image}")
        link.type, link.linkname = tarfile.SYMTYPE, str(tub / image)
        tar.addfile(link)
    before = sorted(tmp_path.parent.rglob("up"))
    assert numbers(read(tmp_path / "all.tar")) == [0, 2]
    assert sorted(tmp_path.parent.rglob("up")) == before


def test_archives_that_swell_are_refused_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "LARGEST_FILE", 2**20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(2**23))
    with pytest.raises(InputError, match="unpacks to over"):
        read(tmp_path / "a.zip")
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**21
    rest = bytes(2**21) + tarfile.TarInfo("file").tobuf() + bytes(1024)
    (tmp_path / "b.tgz").write_bytes(gzip.compress(header.tobuf() + rest))
    with pytest.raises(InputError, match="readable"):
        read(tmp_path / "b.tgz")


def test_the_real_tub(data):
    recording = read(data / "donkey" / "v2_real_car.tar.gz")
    assert recording.summary() == "1,000 records in 1 drive."
    assert recording.controls[0] == pytest.approx([-0.2986, 0.5391], abs=1e-4)


def test_an_image_is_learnt_from_once_and_records_are_limited(tmp_path, monkeypatch):
    catalog = version_2(tmp_path, 2) / "catalog_0.catalog"
    catalog.write_bytes(catalog.read_bytes() * 3)
    assert read(tmp_path).summary() == "2 records in 1 drive. Left out: 4 whose image is another's."
    monkeypatch.setattr(tubs, "_MOST_RECORDS", 5)
    with pytest.raises(InputError, match="over 5 records"):
        read(tmp_path)


def test_archives_that_python_would_read_without_end_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("manifest.json", "")
    with pytest.raises(InputError, match="another method than deflate"):
        read(tmp_path / "a.zip")
    backwards = tarfile.TarInfo("file")
    backwards.size = -512
    headers = tarfile.TarInfo("first").tobuf() + backwards.tobuf(tarfile.GNU_FORMAT)
    (tmp_path / "b.tar").write_bytes(headers + bytes(1024))
    with pytest.raises(InputError, match=r"damaged|holds no tub"):  # as Python has been mended
        read(tmp_path / "b.tar")


def is_usable(path):
    try:
        recording = read(path)
    except InputError as error:
        assert str(path) in str(error)  # noqa: PT017
        return False
    assert np.abs(recording.controls).max() <= 1
    assert len(recording.frames) == len(recording.controls) == len(recording.drives)
    return True


@pytest.mark.parametrize("version", [1, 2])
def test_a_mutated_tub_is_read_or_refused(tmp_path, mutator, version):
    tub = version_1(tmp_path / "tub", [0, 1], [1]) if version == 1 else version_2(tmp_path, 2, [1])
    files, outcomes = sorted(x for x in tub.rglob("*") if x.is_file()), set()
    for turn in range(200):
        file = mutator.pick(files)
        whole = file.read_bytes()
        if turn % 2 or file.suffix == ".jpg":
            file.write_bytes(mutator.bytes(whole))
        else:
            *lines, last = whole.splitlines()
            odd = json.dumps(mutator.json(json.loads(last))).encode()
            file.write_bytes(b"\n".join([*lines, odd]))
        outcomes.add(is_usable(tub))
        file.write_bytes(whole)
    assert outcomes == {True, False}


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar", "xztar"])
def test_a_mutated_archive_is_read_or_refused(tmp_path, mutator, packing):
    path = Path(shutil.make_archive(tmp_path / "all", packing, version_2(tmp_path / "tub", 1)))
    whole, usable = path.read_bytes(), 0
    for _ in range(150):
        path.write_bytes(mutator.bytes(whole))
        usable += is_usable(path)
    assert usable < 150
