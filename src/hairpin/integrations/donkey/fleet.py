"""A car in each of several Donkey simulators, all on one track, and reconnected when lost."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hairpin.config.env import Address, RemoteSettings, parse_addresses
from hairpin.envs.contract import EpisodesLostError
from hairpin.envs.remote import Link
from hairpin.errors import HairpinError, InputError
from hairpin.integrations.donkey.connection import LinkError
from hairpin.integrations.donkey.remote_car import RemoteCar
from hairpin.maps.scene import Scene

logger = logging.getLogger("hairpin")

_RANDOM_SCENE = "generated_road"  # Unity lays out another each time that it is loaded


def download_track(address: str, settings: RemoteSettings) -> Scene:
    addresses = parse_addresses(address)
    if addresses[0].kind != "donkey":
        raise InputError(f"Only a Donkey simulator's track can be downloaded, not {address}.")
    fleet = Fleet(addresses, settings)
    try:
        return fleet.open(settings.layout)
    finally:
        fleet.disconnect()


class Fleet(Link):
    def __init__(self, addresses: Sequence[Address], settings: RemoteSettings) -> None:
        self.addresses, self.settings = addresses, settings
        self.cars: list[RemoteCar] = []
        self.can_vary = False
        """Whether a layout has been seen to change the track."""
        self._layout: int | None = None
        self._losses, self._unproven = 0, set[int]()

    def open(self, layout: int | None) -> Scene:
        """Like `show`, before any work has been done, so that a failure is bad input."""
        try:
            return self._show(layout)
        except LinkError as error:
            raise InputError(str(error)) from error

    def show(self, layout: int | None) -> Scene:
        """Have every simulator on the road of this seed, or on its scene as it loads."""
        if not self.cars:  # a simulator that is being restarted needs a while
            time.sleep(self.settings.timeout_seconds * (self._losses > 1))
        with self.guarded():
            return self._show(layout)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """After a failure, `show` connects again."""
        try:
            yield
        except LinkError as error:
            self.disconnect()
            self._losses, self._unproven = self._losses + 1, set(range(len(self.addresses)))
            if self._losses > self.settings.reconnections:
                tried = f"Attempts to connect again: {self._losses - 1} (remote.reconnections)."
                raise HairpinError(f"{error} {tried}") from error
            logger.warning("%s Connecting again.", error)
            raise EpisodesLostError(str(error)) from error

    def note_finished(self, car: int) -> None:
        """Losses are forgiven once every car has driven an episode to its end and begun another."""
        self._unproven.discard(car)
        if not self._unproven:
            self._losses = 0

    def disconnect(self) -> None:
        while self.cars:
            self.cars.pop().close()

    def _show(self, layout: int | None) -> Scene:
        if layout is None and self.addresses[0].scene == _RANDOM_SCENE:
            layout = 0
        if layout is None and self._layout is not None:
            self.disconnect()
        if not self.cars:
            self._layout = None
            for address in self.addresses:
                self.cars.append(RemoteCar(address, self.settings))
            self.scene_names = self.cars[0].scene_names
        if layout is not None and layout != self._layout:
            before, self._layout = self.cars[0].scene.fingerprint, layout
            for car in self.cars:
                car.lay_out(layout)
            self.can_vary |= self.cars[0].scene.fingerprint != before
        first = self.cars[0]
        for car in self.cars[1:]:
            if car.scene.fingerprint != first.scene.fingerprint:
                problem = f"has another track than the one at {first.address}"
                raise LinkError(car.address, problem, "that they are the same build")
        return first.scene
