"""Watch a policy live in the browser, and take the wheel."""

import argparse
import logging
from contextlib import closing, suppress
from typing import Any

from hairpin.cli.arguments import POLICY_HELP, accept_settings, add_trust_flag, whole_number
from hairpin.cli.display import Display
from hairpin.integrations.donkey.listening import LOOPBACK, bind_socket

logger = logging.getLogger("hairpin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser)
    add = parser.add_argument
    add("policy", metavar="POLICY", nargs="?", help=f"{POLICY_HELP} (default: a built-in driver)")
    add("--maps", metavar="PATH", nargs="+", help="default: the run's test or held-out maps")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add("--port", metavar="N", type=whole_number, default=0, help="default: any free one")
    add("--no-browser", action="store_true", help="only print the page's address")
    add("--record", metavar="TUB", help="save your own driving into this folder, as a Donkey tub")
    add_trust_flag(parser)


def run(display: Display, port: int, no_browser: bool, **options: Any) -> dict[str, Any]:
    with bind_socket(LOOPBACK, port) as listener:
        import threading
        import webbrowser

        from hairpin.report.live.server import LiveServer
        from hairpin.report.live.session import open_session

        with closing(open_session(**options)) as session:
            server = LiveServer(session, listener)
            with suppress(KeyboardInterrupt):
                logger.info("The live page is at %s. Ctrl-C stops.", server.address)
                if not no_browser:  # A browser in the terminal would not return.
                    threading.Thread(
                        target=webbrowser.open, args=[server.address], daemon=True
                    ).start()
                server.run()
    records = session.tub.written if session.tub else 0
    if session.tub:
        display.say(f"Tub: {session.tub.path} ({records:,} new records)")
    for path in session.saved:
        display.say(f"Scenario: {path}")
    return {"address": server.address, "records": records, "scenarios": session.saved}
