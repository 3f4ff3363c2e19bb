import pytest

from hairpin import InputError
from hairpin.cli import build_parser, main
from hairpin.cli.arguments import split_overrides


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-5e-05", -5e-05),
        ("-.5", -0.5),
        ("false", False),
        ("False", False),
        ("none", None),
        ("1_000", 1000),
        ("[64, 64]", [64, 64]),
        ("lidar", "lidar"),
        ("2026-01-02", "2026-01-02"),
        ('"false"', "false"),
    ],
)
def test_values_mean_what_they_say(text, value):
    for arguments in (["--a.b-c", text], [f"--a.b-c={text}"]):
        flags, overrides = split_overrides(["train", *arguments, "race"])
        assert (flags, overrides) == (["train", "race"], {"a.b_c": value})
        assert type(overrides["a.b_c"]) is type(value)


def test_a_dot_in_a_flags_value_does_not_make_it_a_setting():
    arguments = ["train", "my.toml", "--out=runs/v1.2", "--minutes", "0.5"]
    assert split_overrides(arguments) == (arguments, {})


def test_a_setting_needs_a_value():
    with pytest.raises(InputError, match=r"--ppo\.gamma needs a value"):
        split_overrides(["--ppo.gamma", "--json"])


@pytest.mark.parametrize("text", ["50000", "5e4", "50_000"])
def test_counts_can_be_written_briefly(text):
    assert build_parser().parse_args(["train", "race", "--steps", text]).steps == 50_000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "COMMAND"),
        ("trian race", "'trian'"),
        ("train race --minuets 3", "try --minutes"),
        ("train race --steps 1.5", "not a whole number"),
        ("train race --steps many", "not a number"),
        ("train race --steps 5 --minutes 1", "not allowed with"),
        ("resume run --ppo.gamma 0.9", "resume takes no settings"),
    ],
)
def test_a_bad_command_line_gets_one_message(capsys, arguments, cause):
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
