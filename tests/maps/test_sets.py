import numpy as np
import pytest

from hairpin.config.maps import MapSettings
from hairpin.maps.collection import entries_of
from hairpin.maps.loading import load_scenes
from hairpin.maps.sets import (
    are_generated,
    read_maps,
    seen_among,
    signatures_of,
    split_maps,
    unseen_maps,
)


def circuit(seed):
    angles, rng = np.linspace(0, 2 * np.pi, 120, endpoint=False), np.random.default_rng(seed)
    waves = (rng.uniform(0.02, 0.05) * np.sin(k * angles + rng.uniform(0, 6)) for k in range(1, 6))
    return 300 * (1 + sum(waves))[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def write(path, centre, width=12):
    path.parent.mkdir(exist_ok=True)
    rows = np.column_stack([centre, np.full((len(centre), 2), width / 2)])
    header = "x_m,y_m,w_tr_right_m,w_tr_left_m"
    np.savetxt(path, rows, "%.2f", ",", header=header, comments="")
    return str(path)


def folder_of(path, count):
    for seed in range(count):
        write(path / f"{seed}.csv", circuit(seed))
    return (str(path),)


def names(scenes):
    return {entry.name for entry in entries_of(scenes)}


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (5, [3, 1, 1]), (15, [10, 2, 3])])
def test_training_validation_and_test_share_no_map(tmp_path, count, sizes):
    settings = MapSettings(train=folder_of(tmp_path, count))
    split = split_maps(settings)
    parts = [names(x) for x in (split.training, split.validation, unseen_maps(settings, 200))]
    assert [len(part) for part in parts] == sizes
    assert len(set().union(*parts)) == count


def test_of_two_maps_one_is_held_out_and_one_alone_is_tested_on_generated_maps(tmp_path):
    two = split_maps(MapSettings(train=folder_of(tmp_path / "two", 2)))
    assert names(two.training) == names(two.validation) == {"0", "1"} - names(two.held_out)
    assert len(two.held_out) == 1
    assert are_generated(unseen_maps(MapSettings(train=folder_of(tmp_path / "one", 1)), 2))


def test_nothing_is_held_out_beside_named_test_maps_or_at_a_share_of_0(tmp_path):
    train = folder_of(tmp_path, 6)
    named = split_maps(MapSettings(train=train, test=(str(tmp_path / "0.csv"),)))
    assert names(named.training) | names(named.validation) == set("12345")
    whole = split_maps(MapSettings(train=train, test_share=0))
    assert (len(whole.training), len(whole.validation), len(whole.held_out)) == (5, 1, 0)


def test_a_run_of_format_1_keeps_its_split(tmp_path):
    train = folder_of(tmp_path / "many", 15)
    by_content = [x.name for x in sorted(load_scenes(train), key=lambda x: x.fingerprint)]
    split = split_maps(MapSettings(train=train, test_share=None))
    assert names(split.validation) == set(by_content[:2])
    assert names(split.training) == set(by_content[2:])
    few = split_maps(MapSettings(train=folder_of(tmp_path / "few", 4), test_share=None))
    assert names(few.training) == names(few.validation) == set("0123")


def test_copies_of_a_circuit_stay_on_one_side(tmp_path):
    for seed in range(5):
        centre = circuit(seed)
        write(tmp_path / f"{seed}-plain.csv", centre)
        write(tmp_path / f"{seed}-wide.csv", centre, 20)
        write(tmp_path / f"{seed}-reversed.csv", centre[::-1])
        write(tmp_path / f"{seed}-shifted.csv", np.roll(centre, 37, axis=0) + 500)
        write(tmp_path / f"{seed}-larger.csv", 1.7 * centre[:, ::-1])
    split = split_maps(MapSettings(train=(str(tmp_path),)))
    parts = split.training, split.validation, split.held_out
    assert [len(part) for part in parts] == [15, 5, 5]
    assert [len({name[0] for name in names(part)}) for part in parts] == [3, 1, 1]
    assert not seen_among(split.held_out, split.trained_on)


def test_rings_of_other_sizes_are_other_maps(rig):
    marks = signatures_of([rig.circle(200)])
    turned = rig.track(rig.circle(200).lanes[0].centre[::-1], closed=True)
    assert seen_among([turned, rig.circle(201), rig.straight()], marks) == {turned.fingerprint}


def test_maps_with_one_centre_line_get_a_fingerprint_each(tmp_path):
    paths = [write(tmp_path / f"{i}.csv", circuit(0), x) for i, x in enumerate((4, 20, 20))]
    narrow, wide, copy = load_scenes(paths)
    assert narrow.fingerprint != wide.fingerprint == copy.fingerprint
    assert {x.fingerprint for x in load_scenes(paths[1:])} == {load_scenes(paths[0])[0].fingerprint}


def test_real_circuits_are_known_at_model_scale(data):
    circuits, models = (
        read_maps([str(data / "tracks" / name)], MapSettings()) for name in ("circuits", "f1tenth")
    )
    seen = seen_among(circuits, signatures_of(models))
    assert {x.name for x in circuits if x.fingerprint in seen} == {"Austin", "Monza", "Spa"}


@pytest.mark.parametrize("count", [3, 4])
def test_too_few_maps_to_split_are_all_trained_on_and_generated_ones_judge(tmp_path, count):
    settings = MapSettings(
        train=folder_of(tmp_path, count), fewest_to_split=4, generated_validation=1
    )
    split = split_maps(settings)
    assert (len(split.training) == count) == (count == 3)
    assert (
        are_generated(split.validation) == are_generated(unseen_maps(settings, 1)) == (count == 3)
    )
    assert not split.shares_maps
