import json

import numpy as np
import pytest
from PIL import Image

from hairpin.cli import main


@pytest.fixture
def ring(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    path = tmp_path / "[red]ring.csv"
    np.savetxt(path, 100 * np.c_[np.cos(angles), np.sin(angles)], delimiter=",")
    return str(path)


def described(capsys, *arguments):
    assert main(["maps", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["scenes"]


def test_json_describes_each_scene(capsys, ring):
    scene, *generated = described(capsys, ring, "generated:2")
    assert (scene["name"], scene["lanes"], scene["objects"]) == ("[red]ring", 1, 0)
    assert scene["length_m"] == pytest.approx(200 * np.pi, rel=1e-3)
    assert len(generated) == 2
    assert scene["format"] != generated[0]["format"]


def test_towns_and_logs_can_be_generated_too(capsys):
    town, log = described(capsys, "generated-towns:1", "generated-logs:1")
    assert min(town["lanes"], log["lanes"]) > 50
    assert town["objects"] == 0 < log["objects"]


def test_settings_reach_the_readers(capsys, ring):
    (scene,) = described(capsys, ring, "--maps.scale", "2")
    assert scene["length_m"] == pytest.approx(400 * np.pi, rel=1e-3)


def test_the_table_keeps_names_as_text_and_notices_are_shown(capsys, ring, tmp_path):
    assert main(["maps", ring, "--plot", str(tmp_path / "new" / "plot.png")]) == 0
    out, err = capsys.readouterr()
    assert any(line.split()[::4] == ["[red]ring", "628"] for line in out.splitlines())
    assert "width" in err
    with Image.open(tmp_path / "new" / "plot.png") as picture:
        assert np.asarray(picture).std() > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere.csv", "no such file"),
        ("generated:0", "number of tracks"),
        ("generated:1 --maps.widht 9", "Did you mean 'maps.width'"),
        ("generated:1 --plot plot.xyz", "xyz"),
    ],
)
def test_bad_input_is_refused(capsys, monkeypatch, tmp_path, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["maps", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
