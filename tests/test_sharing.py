import json
import shutil

import pytest

from hairpin.config.loading import load_config, preset_names
from hairpin.sharing import (
    find_withheld,
    pack_settings,
    redact,
    redact_command,
    redact_text,
    unpack_settings,
)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_token", "hunter2"),
        ("apiToken", 12345678),
        ("password", "hunter2"),
        ("API_KEY", "hunter2"),
        ("apikey", "hunter2"),
        ("client_secret", "hunter2"),
        ("Authorization", "Bearer hunter2"),
        ("auth", ["me", "hunter2"]),
        ("credentials", {"user": "me", "word": "hunter2"}),
        ("maps_key", "0123456789abcdef"),
        ("wandb_key", "hunter2"),
        ("anything", "hf_abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_a_secret_is_withheld(name, value):
    assert redact({"kwargs": {name: value}}) == {"kwargs": {name: "<secret>"}}


@pytest.mark.parametrize(
    ("given", "shared"),
    [
        ("postgresql://me:hunter2@db/runs", "postgresql://<secret>@db/runs"),
        ("https://host/v1?map=a&token=hunter2", "https://host/v1?map=a&token=<secret>"),
        ("/home/some one/maps/circuits", "<folder>/circuits"),
        ("/home/one/reward.py:Mine", "<folder>/reward.py:Mine"),
        ("~/clients/acme/level.json", "<folder>/level.json"),
        ("sim --level ~one/acme/level.json", "sim --level <folder>/level.json"),
        ("sim --fast --token hunter2 -n 3", "sim --fast --token <secret> -n 3"),
        ("sim --password='a b' --max-tokens 8", "sim --password=<secret> --max-tokens 8"),
        ("API_KEY=hunter2 sim", "API_KEY=<secret> sim"),
        ("Authorization: Bearer hunter2", "Authorization: Bearer <secret>"),
        ("C:\\Users\\one\\maps", "<folder>/maps"),
        ("sqlite:////home/one/study.db", "sqlite:///<folder>/study.db"),
        ("--level=/home/one/level.json", "--level=<folder>/level.json"),
    ],
)
def test_part_of_a_text_is_withheld(given, shared):
    assert redact([given]) == [shared]


def test_a_secret_among_a_commands_arguments_is_withheld():
    settings = {"args": ["--token", "hunter2", "--auth", "--map", "oval"]}
    assert redact(settings) == {"args": ["--token", "<secret>", "--auth", "--map", "oval"]}
    assert redact_text("refused hunter2 on oval", settings) == "refused <secret> on oval"
    command = """hairpin train --env.kwargs.args '["--token", "hunter2"]'"""
    assert "hunter2" not in redact_command(command, settings)


def test_ordinary_settings_stay():
    kwargs = {"obs_key": "image", "max_tokens": 8, "use_auth": True, "map_name": "4x4", "sep": "/"}
    kwargs |= {"id": "hairpin/Race-v0", "address": "donkey://host:9091/warren", "rule": "a>=1/2"}
    assert redact(kwargs) == kwargs
    for name in set(preset_names()) - {"gym", "residual"}:
        tree = load_config(name).model_dump(mode="json")
        assert pack_settings(tree) == tree


def test_a_message_loses_secrets_and_folders(tmp_path):
    settings = {"kwargs": {"api_token": "hunter2"}, "maps": ["/my maps/old town"]}
    text = f"hunter2 failed at 9 steps/s on /my maps/old town/a.csv ('/usr/lib/x.py', {tmp_path})"
    assert redact_text(text, settings) == (
        "<secret> failed at 9 steps/s on <folder>/old town/a.csv "
        f"('<folder>/x.py', <folder>/{tmp_path.name})"
    )


def test_a_command_loses_secrets_and_folders():
    command = "hairpin train gym --env '/my code/env.py:Env' --env.kwargs.pin 12 --maps.width 12"
    assert redact_command(command) == (
        "hairpin train gym --env '<folder>/env.py:Env' --env.kwargs.pin '<secret>' --maps.width 12"
    )


@pytest.fixture
def private(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    maps = {"train": ["/data/a/maps"], "test": ["/data/b/maps"]}
    return {"maps": maps, "env": {"id": "/code/env.py:Env", "kwargs": {"token": "hunter2"}}}


def test_this_machine_remembers_paths_and_no_secret(private, tmp_path):
    shared = pack_settings(private)
    assert "/data" not in json.dumps(shared)
    private["env"]["kwargs"]["token"] = "<secret>"
    assert unpack_settings(shared, tmp_path / "alone") == private
    assert not any("hunter2" in file.read_text() for file in tmp_path.rglob("*.json"))


def test_another_machine_finds_files_by_name(private, tmp_path):
    shared = pack_settings(private)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "given").mkdir()
    (tmp_path / "given" / "env.py").touch()
    found = unpack_settings(shared, tmp_path / "given" / "best.safetensors")
    assert found["env"]["id"] == f"{tmp_path / 'given' / 'env.py'}:Env"
    assert find_withheld(found["maps"]) == ["train", "test"]
