"""More scenes to train on, made from the ones there are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from hairpin.config.maps import VariantName
from hairpin.maps.collection import Entry, LazyScenes, Stored, entries_of, load_entry, scenario_of
from hairpin.maps.scene import Edge, Lane, Scene


def with_variants(scenes: Sequence[Scene], names: Sequence[VariantName]) -> Sequence[Scene]:
    """Add variants of the scenes. Each name doubles their number."""
    entries = list(entries_of(scenes))
    for name in dict.fromkeys(names):
        entries += [_make_variant(entry, name) for entry in entries]
    return LazyScenes(entries)


def mirror_scene(scene: Scene) -> Scene:
    """Negate y, so that traffic keeps to the other side."""
    flip, log = np.array([1.0, -1.0]), scene.log
    if log is not None:
        positions, velocities = log.positions * (*flip, 1), log.velocities * flip
        log = replace(log, positions=positions, velocities=velocities, goals=log.goals * flip)
        log = replace(log, headings=-log.headings, unwrapped_headings=None)
    return scene.replace(
        lanes=_mirror_lanes(scene.lanes),
        edges=_mirror_edges(scene.edges),
        markings=tuple(replace(x, points=x.points * flip) for x in scene.markings),
        signals=tuple(replace(x, stop_points=None) for x in scene.signals),
        crosswalks=tuple(replace(x, outline=x.outline * flip) for x in scene.crosswalks),
        cones=tuple(replace(x, y=-x.y) for x in scene.cones),
        log=log,
    )


def reverse_scene(scene: Scene) -> Scene:
    """Make everyone drive forwards from where they ended to where they began.

    Stop lines are dropped, since they would now be on the way out of junctions.
    """
    log = scene.log
    if log is not None:
        valid = log.valid[:, ::-1]
        turned = np.where(log.headings > 0, log.headings - np.pi, log.headings + np.pi)
        log = replace(
            log,
            positions=log.positions[:, ::-1],
            headings=turned[:, ::-1] * valid,
            unwrapped_headings=None,
            velocities=-log.velocities[:, ::-1],
            valid=valid,
            goals=log.positions[np.arange(len(valid)), log.valid.argmax(axis=1), :2],
        )
    return scene.replace(lanes=_reverse_lanes(scene.lanes), signals=(), stop_signs=(), log=log)


# Scenes in a row that share their roads, as generated logs do, share them afterwards too.
@lru_cache(1)
def _mirror_lanes(lanes: tuple[Lane, ...]) -> tuple[Lane, ...]:
    return tuple(
        replace(x, centre=x.centre * (1, -1), left_width=x.right_width, right_width=x.left_width)
        for x in lanes
    )


@lru_cache(1)
def _mirror_edges(edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
    """Each is turned round, so that the road stays on their left."""
    return tuple(
        replace(x, points=x.points[::-1] * (1, -1), elevation=x.elevation[::-1]) for x in edges
    )


@lru_cache(1)
def _reverse_lanes(lanes: tuple[Lane, ...]) -> tuple[Lane, ...]:
    predecessors: list[list[int]] = [[] for _ in lanes]
    for index, lane in enumerate(lanes):
        for successor in lane.successors:
            predecessors[successor].append(index)
    return tuple(
        replace(lane.reversed(), successors=tuple(before))
        for lane, before in zip(lanes, predecessors, strict=True)
    )


_MAKERS = {"mirrored": mirror_scene, "reversed": reverse_scene}


def _make_variant(entry: Entry, name: VariantName) -> Entry:
    if scenario_of(entry):  # its actors have places and sides of their own
        return entry
    return _MAKERS[name](entry) if isinstance(entry, Scene) else _StoredVariant(entry, name)


@dataclass(frozen=True)
class _StoredVariant:
    original: Stored
    variant: VariantName

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def fingerprint(self) -> str:
        return f"{self.original.fingerprint}-{self.variant}"

    @property
    def is_track(self) -> bool:
        return self.original.is_track

    @property
    def identity(self) -> str:
        return f"{self.original.identity}-{self.variant}"

    def load(self) -> Scene:
        return _MAKERS[self.variant](load_entry(self.original))
