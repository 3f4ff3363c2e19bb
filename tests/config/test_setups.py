import pytest

from hairpin import InputError
from hairpin.config import loading as reading
from hairpin.config.loading import (
    config_text,
    load_config,
    preset_names,
    read_stored_config,
)


@pytest.mark.parametrize("preset", preset_names())
def test_a_stored_config_owes_nothing_to_presets_or_defaults(preset, tmp_path, monkeypatch):
    changes = {"env.id": "CartPole-v1"} if preset == "gym" else {}
    config = load_config(preset, changes | {"alphazero.target_entropy": None})
    (tmp_path / "config.toml").write_text(config_text(config), encoding="utf-8")
    monkeypatch.delattr(reading, "preset_tree")
    assert read_stored_config(tmp_path / "config.toml") == config
    assert load_config(tmp_path) == config
    (tmp_path / "mine.toml").write_text('extends = "config.toml"\nseed = 9')
    assert load_config(tmp_path / "mine.toml") == config.model_copy(update={"seed": 9})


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
    text = "'ppo.epochs' = 4\r\nmaps.train = 'mes îles'\r\n"
    (tmp_path / "à moi.toml").write_bytes(text.encode(encoding))
    config = load_config(tmp_path / "à moi.toml")
    assert (config.ppo.epochs, config.maps.train) == (4, (str(tmp_path.resolve() / "mes îles"),))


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
        ("extends = ['race']", "one preset or file"),
        ("format = 99", "mine.toml has format 99.*Upgrade Hairpin"),
        ('maps.train = "C:\\Users\\me"', "Windows path in 'single quotes'"),
        ('maps.train = "maps\\tracks"', "Windows path in 'single quotes'"),
        pytest.param("a" + ".a" * 10**5 + " = 1", "nests more than 32", id="deep key"),
        pytest.param("a = " + "[" * 10**5, "nests more than 32", id="deep list"),
        pytest.param("a = " + "{a = " * 40 + "1" + "}" * 40, "nests more than 32", id="deep table"),
        pytest.param(f"'{'.' * 5000}' = 1", "nests more than 32", id="dots"),
        pytest.param("seed = " + "9" * 5000, "not valid TOML", id="long number"),
        pytest.param("seed = 0x" + "f" * 5000, "over 64 bits", id="long hex"),
        pytest.param("#" * 2**23, "over 4 MB", id="huge"),
        pytest.param("".join(f"a{n} = 1\n" for n in range(5001)), "5,000 keys", id="many keys"),
        pytest.param("".join(f"a{n} = 1\n" for n in range(99)), "94 more", id="many mistakes"),
        ("[schedule.eval]\nepsodes = 2", r"Did you mean 'episodes'\?$"),
        ("[env.kwargs]\ng = 1", "env.kwargs are for a Gymnasium environment"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        load_config(tmp_path / "mine.toml")
    assert len(str(refusal.value)) < 1000


def test_a_long_chain_of_files_is_refused(tmp_path):
    for number in range(17):
        (tmp_path / f"{number}.toml").write_text(f'extends = "{number + 1}.toml"' * (number < 16))
    assert load_config(tmp_path / "1.toml") == load_config("race")
    with pytest.raises(InputError, match="chain of over 16 files"):
        load_config(tmp_path / "0.toml")


def test_a_config_too_large_to_read_back_is_not_stored():
    config = load_config("race", {"env.id": "A-v0", "env.kwargs.text": "a" * 2**22})
    with pytest.raises(InputError, match="over 4 MB"):
        config_text(config)


def test_dots_inside_a_section_are_not_taken_for_a_misspelling():
    with pytest.raises(InputError, match=r"Give 'sim\.traffic\.spawn\.vehicles' as one dotted"):
        load_config("town", {"sim.traffic": {"spawn.vehicles": 4}})
