import json
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hairpin.cli import main
from hairpin.config.loading import config_text, load_config


def port_announced(caplog, serving):
    while not serving.done():
        for record in caplog.records:
            if record.msg.startswith("Listening on"):
                return record.args[1]
        time.sleep(0.01)
    pytest.fail("the server did not start")


def drive_one_step_and_quit(arguments, caplog):
    with ThreadPoolExecutor(1) as pool, caplog.at_level(logging.INFO):
        serving = pool.submit(main, arguments)
        with socket.create_connection(("127.0.0.1", port_announced(caplog, serving))) as wire:
            wire.sendall(
                b'{"msg_type":"load_scene","scene_name":"waveshare"}'
                b'{"msg_type":"control","steering":"0","throttle":"1","brake":"0"}'
                b'{"msg_type":"quit_app"}'
            )
            with wire.makefile() as lines:
                messages = [json.loads(line) for line in lines]
        assert serving.result() == 0
    return messages


def test_it_serves_the_car_that_the_settings_describe(caplog, capsys):
    car = ["--sim.car.acceleration", "1", "--sim.car.pedal_lag", "0"]
    messages = drive_one_step_and_quit(
        ["serve", "--port", "0", "--lockstep", "--json", *car], caplog
    )
    assert messages[-1]["speed"] == pytest.approx(0.05)
    assert json.loads(capsys.readouterr().out)["host"] == "127.0.0.1"


def test_as_gym_donkeycars_exe_path_it_takes_unitys_arguments_but_stays_on_loopback(
    caplog, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAIRPIN_SERVE", "--lockstep")
    unitys = ["--port", "0", "--host", "0.0.0.0", "-logFile", "unitylog.txt"]
    assert drive_one_step_and_quit(unitys, caplog)[-1]["time"] == 0.05
    assert "Listening on 127.0.0.1:" in caplog.text
    assert "in lock-step" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", "70000"], "port should be from 0 to 65535"),
        (["--time-scale", "nan"], "time_scale"),
        (["--time-scale", "2", "--lockstep"], "not allowed with"),
        (["--max-clients", "0"], "max_clients"),
        (["--maps", "missing.csv"], "missing.csv"),
    ],
)
def test_bad_options_get_one_message(arguments, message, capsys):
    assert main(["serve", "--port", "0", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--port", str(port)]) == 2
    assert f"Cannot listen on 127.0.0.1:{port}" in capsys.readouterr().err


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_setups_own_code_is_not_imported(caplog, tmp_path, is_stored):
    (tmp_path / "terms.py").write_text("raise SystemExit('imported')")
    (tmp_path / "setup.toml").write_text(
        'extends = "donkey"\nsim.race.rewards.custom = { "terms.py:bonus" = 1.0 }'
    )
    if is_stored:
        (tmp_path / "setup.toml").write_text(config_text(load_config(tmp_path / "setup.toml")))
    flags = ["--port", "0", "--lockstep", "--setup", str(tmp_path / "setup.toml")]
    assert drive_one_step_and_quit(["serve", *flags], caplog)[-1]["speed"] > 0
