"""An output replaces an earlier one of its kind, and nothing else."""

import shutil
from pathlib import Path

import pytest

from hairpin.errors import InputError
from hairpin.runs.outputs import check_output

COMMANDS = {
    "out.mp4": "eval vector --episodes 1 --video",
    "again.mp4": "replay vector --episode 0 --video",
    "out.jsonl": "eval vector --episodes 1 --records",
    "out.csv": "eval vector --episodes 1 --records",
    "out.html": "report cartpole --out",
    "out.onnx": "export cartpole --onnx",
    **{f"out.{x}": "maps generated:1 --plot" for x in ("png", "jpg", "webp", "svg", "pdf")},
}
KINDS = {".mp4": "video", ".jsonl": "records", ".csv": "records", ".html": "report"}


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize("name", COMMANDS)
def test_only_an_earlier_output_is_replaced(command, name):
    path = Path(name)
    kind = {**KINDS, ".onnx": "export"}.get(path.suffix, "plot")
    path.touch()  # as `mktemp` leaves it
    command(f"{COMMANDS[name]} {name}")
    check_output(path, kind)

    # The same format, as another program would have written it.
    foreign = path.read_bytes()
    for word in b"Hairpin", b"hairpin", b"episode":
        foreign = foreign.replace(word, b"another")
    path.write_bytes(foreign)
    assert "would be lost" in command(f"{COMMANDS[name]} {name}", 2)
    assert path.read_bytes() == foreign


@pytest.mark.usefixtures("runs")
def test_a_track_is_not_saved_over_a_checkpoint(command, monkeypatch):
    monkeypatch.delattr(
        "hairpin.integrations.donkey.client.download_track"
    )  # refused before it is needed
    before = Path("vector/best.safetensors").read_bytes()
    line = "maps donkey://127.0.0.1:1/warren --save vector/best.safetensors"
    assert "would be lost" in command(line, 2)
    assert Path("vector/best.safetensors").read_bytes() == before


@pytest.mark.usefixtures("runs")
def test_records_that_a_run_rests_on_are_kept(command):
    command("eval vector --episodes 1")
    files = [*Path().glob("vector/validation/*"), *Path().glob("vector/*/*/episodes.jsonl")]
    assert {file.parts[1] for file in files} == {"validation", "evaluations"}
    for file in files:
        assert "rests on" in command(f"eval vector --records {file}", 2)
    check_output(Path(shutil.copy(files[-1], ".")), "records")


def test_a_device_is_not_replaced(tmp_path):
    os = pytest.importorskip("posix", reason="Windows has no named pipes among its files")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="would be lost"):
        check_output(tmp_path / "pipe", "records")
