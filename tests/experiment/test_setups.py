import tomllib

import pytest

from hairpin import InputError
from hairpin.experiment.config import Config
from hairpin.experiment.run_folder import config_text
from hairpin.experiment.setups import load_config, preset_names
from hairpin.settings import validated


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_survives_being_saved(preset):
    config = load_config(preset, {"env.id": "CartPole-v1"} if preset == "gym" else {})
    assert validated(Config, tomllib.loads(config_text(config))) == config


def test_overrides_beat_files_which_beat_what_they_extend(tmp_path):
    (tmp_path / "base.toml").write_text("steps = 500\n[ppo]\nepochs = 7\ngamma = 0.5\nworlds = 3")
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n[ppo]\ngamma = 0.6\nworlds = 4')
    config = load_config(tmp_path / "mine.toml", {"ppo.worlds": 5})
    assert (config.ppo.epochs, config.ppo.gamma, config.ppo.worlds) == (7, 0.6, 5)
    assert (config.steps, config.minutes) == (500, None)
    assert config.network == load_config("race").network


def test_paths_start_at_the_file_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "setups").mkdir()
    (tmp_path / "setups" / "mine.toml").write_text('[maps]\ntrain = "tracks"')
    monkeypatch.chdir(tmp_path)
    maps = load_config("setups/mine.toml", {"maps.test": ["held"]}).maps
    assert maps.train == (str(tmp_path.resolve() / "setups" / "tracks"),)
    assert maps.test == (str(tmp_path.resolve() / "held"),)


def test_an_environment_does_not_get_the_camera_network():
    assert load_config("race", {"env.id": "A-v0"}) == load_config("gym", {"env.id": "A-v0"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors_are_read(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes("seed = 4\r\n".encode(encoding))
    assert load_config(tmp_path / "mine.toml").seed == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[ppo]\nlearning_rat = 0.1", "Did you mean 'ppo.learning_rate'"),
        ("[pop]\ngamma = 0.1", "Did you mean 'ppo.gamma'"),
        ("gamma = 0.1", "Did you mean 'ppo.gamma'"),
        ("[ppo]\ngamma = 1.5", "ppo.gamma should be less than or equal to 1, not 1.5"),
        ("[ppo]\ngamma = nan", "ppo.gamma should be a finite number"),
        ("ppo = 3", "ppo is a section"),
        ("minutes = 1\nsteps = 1", "either minutes or steps"),
        ("[ppo]\ngamma =", "not valid TOML"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "rase"', "Did you mean 'race'"),
        ('extends = "."', "is a folder"),
        ("[schedule.eval]\nepsodes = 2", r"Did you mean 'episodes'\?$"),
        ("[env.kwargs]\ng = 1", "env.kwargs are for a Gymnasium environment"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_config(tmp_path / "mine.toml")
