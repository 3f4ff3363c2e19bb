"""Describe and plot maps."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hairpin.cli.arguments import accept_settings
from hairpin.cli.display import Display
from hairpin.errors import InputError
from hairpin.runs.outputs import check_output

if TYPE_CHECKING:
    from hairpin.maps.scene import Scene

_KINDS = ("donkey", "towns", "narrow-towns", "logs")
_GENERATORS = {"generated": None} | {f"generated-{x}": x for x in _KINDS}
_ADDRESS = "donkey://HOST:PORT/SCENE"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(
        parser, "Readers' settings are given as --maps.key VALUE, such as --maps.width 9."
    )
    add = parser.add_argument
    generated = f"generated:N for N tracks, or generated-KIND:N for {', '.join(_KINDS)}"
    add("paths", metavar="PATH", nargs="+", help=f"files, folders, {_ADDRESS}, {generated}")
    add("--plot", metavar="FILE", help="draw them into a PNG, SVG or PDF file")
    add("--save", metavar="FILE", help="write a Donkey simulator's track as a CSV map")


def run(
    display: Display,
    paths: list[str],
    plot: str | None,
    save: str | None,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    if save and (len(paths) > 1 or "://" not in paths[0]):
        raise InputError(f"--save takes the track of one simulator, named as {_ADDRESS}.")
    if plot and save and Path(plot).resolve() == Path(save).resolve():
        raise InputError(f"The plot and the track cannot both be {save}.")
    if plot:
        check_output(Path(plot), "plot")
    if save:
        check_output(Path(save), "track")
    scenes = _load_scenes(paths, overrides)
    if save:
        from hairpin.integrations.donkey.tracks import save_track

        save_track(scenes[0], Path(save))
    described = [
        {
            "name": scene.name,
            "format": scene.format,
            "lanes": len(scene.lanes),
            "objects": len(scene.log.ids) if scene.log else 0,
            "length_m": scene.length,
            "fingerprint": scene.fingerprint,
            "notices": list(scene.notices),
        }
        for scene in scenes
    ]
    if plot:
        from hairpin.render.map_plot import plot_scenes

        plot_scenes(scenes, Path(plot))
    rows = [
        [*(str(row[key]) for key in ("name", "format", "lanes", "objects")), f"{scene.length:,.0f}"]
        for row, scene in zip(described, scenes, strict=True)
    ]
    display.table([("name", "format", "lanes", "objects", "length, m"), *rows], "llrrr")
    for scene in scenes:
        for notice in scene.notices:
            display.errors.print(f"{scene.name}: {notice}")
    if plot:
        display.say(f"Plot: {plot}")
    if save:
        display.say(f"Track: {save} (fingerprint {scenes[0].fingerprint})")
    return {"scenes": described}


def _load_scenes(paths: list[str], overrides: dict[str, Any]) -> list["Scene"]:
    from hairpin.config.base import Settings, nest, validate
    from hairpin.config.env import RemoteSettings, is_address
    from hairpin.config.maps import MapSettings
    from hairpin.maps.loading import distinguish_variants, load_scenes
    from hairpin.maps.sets import unseen_maps

    class Tree(Settings):
        maps: MapSettings = MapSettings()
        remote: RemoteSettings = RemoteSettings()

    tree = validate(Tree, nest(overrides))
    settings = tree.maps
    scenes: list[Scene] = []
    for path in paths:
        if is_address(path):
            from hairpin.integrations.donkey.client import download_track

            scenes.append(download_track(path, tree.remote))
            continue
        kind, colon, count = path.partition(":")
        if not (colon and kind in _GENERATORS):
            scenes += load_scenes(path, settings)
            continue
        generator = _GENERATORS[kind] or settings.generator
        if not (count.isdecimal() and int(count)):
            raise InputError(f"'{path}' should give a number of {generator}, as in {kind}:12.")
        chosen = settings.model_copy(update={"generator": generator, "train": (), "test": ()})
        scenes += unseen_maps(chosen, int(count))
    return distinguish_variants(scenes)
