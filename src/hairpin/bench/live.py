"""How smoothly the live page runs, and how soon a key takes effect, in a real browser."""

import importlib.util
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import numpy as np

from hairpin.bench.timing import Measurement, Options
from hairpin.errors import InputError
from hairpin.integrations.donkey.listening import LOOPBACK, bind_socket

if TYPE_CHECKING:
    from hairpin.report.live.session import Session

_SETUPS = ("race", "town")
_PRESSES = 20
_PEDALS = (["ArrowUp", "1.00"], ["ArrowDown", "\N{MINUS SIGN}1.00"])  # keys, and what they show
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
_OFFLINE += [f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
# A picture counts if the world has moved in it.
_WATCH = """async (seconds) => {
  const clock = () => parseFloat(document.getElementById("clock").textContent);
  const pose = () => document.querySelector("#stage > g").getAttribute("transform")
    + document.querySelector("#stage > g > g").innerHTML;
  const [began, first] = [performance.now(), clock()];
  let [pictures, last] = [0, pose()];
  while (performance.now() - began < 1000 * seconds) {
    await new Promise(requestAnimationFrame);
    pictures += last !== (last = pose());
  }
  const spent = (performance.now() - began) / 1000;
  return [pictures / spent, (clock() - first) / spent];
}"""
# From a key's press to the first picture after the simulator has stepped with it.
_PRESS = """async ([code, wanted]) => {
  const pedal = () => document.querySelector("#pedal b").textContent;
  const press = (type) => document.body.dispatchEvent(
    new KeyboardEvent(type, { code, key: code, bubbles: true }));
  const began = performance.now();
  press("keydown");
  do await new Promise(requestAnimationFrame);
  while (pedal() !== wanted && performance.now() - began < 3000);
  const spent = performance.now() - began;
  await new Promise((done) => setTimeout(done, 100 + 100 * Math.random()));
  press("keyup");
  await new Promise((done) => setTimeout(done, 100 + 100 * Math.random()));
  return spent;
}"""


@contextmanager
def serving(session: "Session") -> Iterator[str]:
    """Serve a session from another thread, and give the page's address."""
    from hairpin.report.live.server import LiveServer

    with closing(session), bind_socket(LOOPBACK, 0) as listener:
        server = LiveServer(session, listener)
        (thread := threading.Thread(target=server.run)).start()
        try:
            yield server.address
        finally:
            server.stop()
            thread.join()


def measure_live_page(options: Options) -> Iterator[Measurement]:
    """The built-in drivers drive a race, and a town of 32 cars."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and importlib.util.find_spec("playwright")):
        raise InputError("`bench live` needs chromium on the PATH, and the package playwright.")
    from playwright.sync_api import sync_playwright

    from hairpin.report.live.session import open_session

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        for setup in _SETUPS:
            with serving(open_session(setup=setup)) as address:
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.goto(address)
                page.locator("#stage .followed").wait_for()
                rate, pace = page.evaluate(_WATCH, options.seconds)
                delays = []
                for _ in range(_PRESSES // len(_PEDALS)):
                    page.keyboard.press("r")  # before the car, which nobody steers, has crashed
                    delays += [page.evaluate(_PRESS, pedal) for pedal in _PEDALS]
                page.close()
            yield Measurement(f"live {setup}", rate, "frames/s")
            yield Measurement(f"live {setup} time", pace, "times real time")
            yield Measurement(f"live {setup} key", float(np.median(delays)), "ms, the median")
            yield Measurement(f"live {setup} slowest key", max(delays), f"ms, of {_PRESSES}")
