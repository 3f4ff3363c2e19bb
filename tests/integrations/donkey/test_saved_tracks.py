"""A simulator's track, saved and read back."""

import numpy as np
import pytest

from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.formats import FORMAT
from hairpin.integrations.donkey.tracks import save_track
from hairpin.maps.generators.donkey import COPIES, donkey_scene
from hairpin.maps.loading import load_scenes

MONACO = donkey_scene("mini_monaco")


@pytest.fixture
def saved(tmp_path):
    save_track(MONACO, tmp_path / "track.csv")
    return tmp_path / "track.csv"


def test_it_reads_back_as_a_donkey_scene_of_its_true_size(saved):
    [scene] = load_scenes(saved)
    assert (scene.format, scene.notices) == ("donkey", ())
    assert scene.fingerprint == MONACO.fingerprint
    [doubled] = load_scenes(saved, ReaderSettings(scale=2))
    assert doubled.length == pytest.approx(2 * MONACO.length)


def test_programs_for_tums_format_read_it(saved):
    rows = np.loadtxt(saved, comments="#", delimiter=",")
    np.testing.assert_array_equal(rows[:, :2], MONACO.lanes[0].centre)


def test_a_higher_format_is_refused_by_name(saved):
    saved.write_text(saved.read_text().replace(f"format {FORMAT}", f"format {FORMAT + 1}"))
    with pytest.raises(InputError, match=rf"track\.csv: .*has format {FORMAT + 1}.*Upgrade"):
        load_scenes(saved)


@pytest.mark.parametrize("name", COPIES)
def test_one_of_format_1_is_known_without_a_mark(tmp_path, name):
    save_track(donkey_scene(name), path := tmp_path / "track.csv")
    path.write_text(path.read_text().partition("\n")[2])
    [scene] = load_scenes(path)
    assert (scene.format, scene.fingerprint) == ("donkey", donkey_scene(name).fingerprint)


def test_with_no_mark_and_other_widths_it_is_any_model_track(saved):
    saved.write_text(saved.read_text().partition("\n")[2].replace(",0.625,0.625", ",0.6,0.6"))
    assert load_scenes(saved)[0].length == pytest.approx(10 * MONACO.length)
    assert load_scenes(saved, ReaderSettings(scale=1))[0].fingerprint == MONACO.fingerprint
