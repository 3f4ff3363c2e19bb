import json

import pytest

from hairpin.cli import main


def test_a_named_benchmark_runs_alone(capsys):
    assert main(["bench", "vector", "--seconds", "0.01", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)["benchmarks"]
    assert list(figures) == ["vector"]
    assert figures["vector"]["value"] > 0
    assert figures["vector"]["unit"].startswith("steps/s")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("camra", "Did you mean 'camera'"), ("--seconds 0", "above 0"), ("--seconds nan", "above 0")],
)
def test_bad_input_is_refused(capsys, arguments, cause):
    assert main(["bench", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
