import csv
import dataclasses
import json

import numpy as np
import pytest

from hairpin import InputError, read_records
from hairpin.formats import FORMAT, SIMULATOR_VERSION
from hairpin.runs.records import read_settings, write_records


def test_json_lines_keep_every_bit(record, tmp_path):
    actions = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    written = dataclasses.replace(record(3, "goal", scene="Nür\u2028\n", ade=0.1), actions=actions)
    write_records(tmp_path / "records.jsonl", [written])
    (read,) = read_records(tmp_path / "records.jsonl")
    assert read.actions.tobytes() == actions.tobytes()
    assert vars(read) | {"actions": 0} == vars(written) | {"actions": 0}


def test_records_carry_the_simulators_version_and_those_without_have_the_first(record, tmp_path):
    write_records(path := tmp_path / "records.jsonl", [record(0)])
    row = json.loads(path.read_text())
    assert row.pop("simulator") == read_records(path)[0].simulator == SIMULATOR_VERSION > 1
    path.write_text(json.dumps(row | {"format": 1}))
    assert read_records(path)[0].simulator == 1


def test_stored_settings_hold_no_secret_or_folder(record, tmp_path):
    maps = {"test": [str(tmp_path / "mine" / "ring.csv")]}
    settings = {"maps": maps, "env": {"kwargs": {"api_token": "open sesame"}}}
    write_records(path := tmp_path / "records.jsonl", [record(0)], settings)
    assert "sesame" not in path.read_text()
    assert "mine" not in path.read_text()
    assert read_settings(path) == {"maps": maps, "env": {"kwargs": {"api_token": "<secret>"}}}


def test_a_table_has_a_row_for_each_record_and_no_formula(record, tmp_path):
    names = {"=1+1": "'=1+1", "+1": "'+1", "-x": "'-x", "@A1": "'@A1", " =2": "' =2"}
    names |= {"a;=3": "a;'=3", 'Spa, "wet"-2': 'Spa, "wet"-2'}
    records = [record(i, "goal", "goal", scene=x, score=-1.5) for i, x in enumerate(names)]
    write_records(tmp_path / "records.CSV", [*records, record(9, success=True, ade=2.0)])
    with (tmp_path / "records.CSV").open(newline="", encoding="utf-8") as file:
        *rows, last = csv.DictReader(file)
    assert [row["scene"] for row in rows] == list(names.values())
    assert [rows[0][key] for key in ("return", "goal_events", "success")] == ["-1.5", "2", ""]
    assert "stop_sign_events" not in last
    assert (last["success"], last["ade"], last["collision_events"]) == ("1", "2.0", "0")
    with pytest.raises(InputError, match="Only JSON Lines"):
        read_records(tmp_path / "records.CSV")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-30], "Cannot read"),
        (lambda text: "[1]", "Cannot read"),
        (lambda text: text.replace(f'"format": {FORMAT}', '"format": 9'), "format 9"),
    ],
)
def test_damaged_records_are_refused(record, tmp_path, damage, cause):
    write_records(path := tmp_path / "records.jsonl", [record(0)])
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=cause):
        read_records(path)
