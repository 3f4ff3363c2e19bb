"""Stand in for the Unity Donkey simulator."""

import argparse
import logging
import os
import shlex
from collections.abc import Sequence
from typing import Any

from hairpin.cli.arguments import accept_settings, whole_number
from hairpin.cli.display import Display
from hairpin.errors import InputError
from hairpin.integrations.donkey.listening import LOOPBACK, bind_socket

logger = logging.getLogger("hairpin")


def implied_by(arguments: Sequence[str]) -> Sequence[str]:
    """Put `serve` before Unity's arguments, which gym-donkeycar gives its `exe_path`."""
    if "-logFile" not in arguments or arguments[0] != "--port":
        return arguments
    try:  # shlex would eat the backslashes of Windows paths
        own = shlex.split(os.environ.get("HAIRPIN_SERVE", "").replace(os.sep, "/"))
    except ValueError as error:
        raise InputError(f"HAIRPIN_SERVE cannot be read: {error}.") from error
    return ["serve", *arguments, *own]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser, "The car and camera can be changed as in --sim.car.top_speed 3.")
    add = parser.add_argument
    add("--port", metavar="N", type=whole_number, default=9091, help="default: 9091; 0 for any")
    add("--host", metavar="ADDRESS", default=LOOPBACK, help="default: this machine only")
    pace = parser.add_mutually_exclusive_group().add_argument
    pace("--lockstep", action="store_true", help="one tick for each control, as fast as they come")
    pace("--time-scale", metavar="X", type=float, default=1.0, help="times real time")
    add("--maps", metavar="PATH", nargs="+", default=[], help="more scenes, by their file names")
    add("--setup", metavar="SETUP", default="donkey", help="whose car and camera to serve")
    add("--max-clients", metavar="N", type=whole_number, default=32, help="default: 32")
    add("-logFile", dest="unity_log", help=argparse.SUPPRESS)


def run(
    display: Display, host: str, port: int, unity_log: str | None, **options: Any
) -> dict[str, Any]:
    # gym-donkeycar launches a simulator with -logFile, and with this host whatever its user wants.
    is_launched = unity_log is not None
    host = LOOPBACK if is_launched and host == "0.0.0.0" else host
    with bind_socket(host, port) as listener:
        if is_launched:
            listener.listen()  # it connects only once, perhaps before the kernels are compiled

        from hairpin.integrations.donkey.server import make_server
        from hairpin.maps.generators.donkey import COPIES

        server = make_server(**options)
        listener.listen()
        host, port = listener.getsockname()[:2]
        speed = f"at {options['time_scale']:g} times real time"
        pace = "in lock-step" if options["lockstep"] else speed
        try:
            logger.info("Scenes: %s.", ", ".join(server.scene_names))
            logger.info("Of Unity's tracks, only these are copied: %s.", ", ".join(COPIES))
            logger.info("Listening on %s:%d, %s. Ctrl-C stops.", host, port, pace)
            server.run(listener)
        except KeyboardInterrupt:
            logger.info("Stopped.")
    return {"host": host, "port": port, "scenes": server.scene_names}
