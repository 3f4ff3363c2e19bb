"""The page on one or more runs: one HTML file that needs no other and makes no request."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import tomli_w
from markupsafe import Markup

from hairpin.config.env import is_address
from hairpin.envs.contract import CANNOT_REPEAT
from hairpin.errors import InputError
from hairpin.evaluation.metrics import METRICS
from hairpin.formats import FORMAT
from hairpin.report import wording
from hairpin.report.advice import advise
from hairpin.report.curves import charts, curves_of
from hairpin.report.episodes import Episodes
from hairpin.report.headline import Result, RunResults
from hairpin.report.playback import Playback, choose_episodes, replay_episodes
from hairpin.report.wording import Summary
from hairpin.sharing import FOLDER, redact, redact_command, redact_text
from hairpin.sim.simulator import Simulator

_ASSETS = resources.files("hairpin.report") / "assets"
_REPLAY_WORLDS = 32


def render_page(runs: Sequence[RunResults]) -> str:
    names = _distinct_names([each.run.path for each in runs])
    views = [_describe_run(run, name) for run, name in zip(runs, names, strict=True)]
    # With [training.sim], the episodes of training are unlike those of validation.
    apart = any(x.config.training.sim and x.config.env.capabilities.has_maps for x in runs)
    data = {
        "runs": names,
        "charts": charts([view["curves"] for view in views], apart),
        "episodes": [view["table"] for view in views],
    }
    compared = wording.headline_metrics(*(view["summary"] for view in views if view["summary"]))
    scripts, title = ("drawing.js", "player.js", "table.js", "page.js"), ", ".join(names)
    return render_template(
        "page.html", scripts, title=title, runs=views, data=data, compared=compared
    )


def render_template(template: str, scripts: Sequence[str], **content: Any) -> str:
    script = "\n".join(map(_read_asset, ["elements.js", "charts.js", *scripts]))
    return (
        _templates()
        .get_template(template)
        .render(
            style=Markup(_read_asset("page.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **content,
        )
    )


def redact_folder(path: Path) -> str:
    return f"{FOLDER}/{path.resolve().name}" if path.is_absolute() else path.as_posix()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    meanings = {name: metric.meaning for name, metric in METRICS.items()}
    environment.globals.update(words=wording, meanings=meanings)
    return environment


def _read_asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _describe_run(results: RunResults, name: str) -> dict[str, Any]:
    """Gather all that the page is told about a run, without its secrets and absolute paths."""
    run, config, facts = results.run, results.config, results.run.read_facts()
    settings, folder = config.model_dump(mode="json"), redact_folder(run.path)
    clean = partial(redact_text, settings=settings, paths=[run.path])

    def clean_summary(summary: Summary) -> Summary:
        texts: dict[str, Any] = {"notes": list(map(clean, summary.get("notes", [])))}
        if "verdict" in summary:
            gaps = list(map(clean, wording.gaps(summary)))
            texts["verdict"] = summary["verdict"] | {"gaps": gaps}
        return dict(redact({**summary, **texts}))

    def clean_result(x: Result) -> Result:
        return replace(x, summary=clean_summary(x.summary), overrides=redact(x.overrides))

    curves = curves_of(run.read_metrics(results.problems.append))
    headline = results.headline and clean_result(results.headline)
    summary, test = (headline.summary, headline.stored) if headline else (None, None)
    episodes, replay_command = None, None
    if headline and headline.records:
        episodes = Episodes(headline.records, _replay(results, headline))
        if test and not is_address((headline.overrides or {}).get("env.id", config.env.id)):
            stored = f"{folder}/evaluations/{test.folder.name}"
            replay_command = shlex.join(["hairpin", "replay", stored, "--episode"])
    final_metrics = results.read_optional(run.final_metrics_file)
    stated = redact(config.model_dump(mode="json", exclude_none=True))
    command = facts.get("command") or shlex.join(["hairpin", "train", f"{folder}/config.toml"])
    return {
        "name": name,
        "config": redact(settings),
        "config_text": tomli_w.dumps({"format": FORMAT} | stated),
        "versions": facts.get("versions", {}),
        "command": _clean_command(command, settings),
        "test_command": shlex.join(["hairpin", "eval", folder]),
        "finished": results.ranking["finished"] if results.ranking else run.best.exists(),
        "best": results.best,
        "curves": curves,
        "headline": headline,
        "summary": summary,
        "is_tested": test is not None,
        "other_evaluations": [clean_result(x) for k, x in results.evaluations.items() if k != test],
        "final_metrics": final_metrics and clean_summary(final_metrics),
        "advice": advise(curves, settings, summary),
        "episodes": episodes,
        "maps": episodes.maps() if episodes else [],
        "table": episodes and episodes.table(replay_command),
        "problems": list(dict.fromkeys(map(clean, results.problems))),
    }


def _replay(results: RunResults, headline: Result) -> Playback:
    """Replay the episodes that the page has room for, and note whatever playback will lack."""
    with results.noting_problems("There are no maps to show, and playback has actions only."):
        config = results.config_of(headline)
        if not config.env.capabilities.can_replay:
            raise InputError(f"{CANNOT_REPEAT}.")
        if not config.env.capabilities.has_maps:
            return Playback()
        results.check_trust(config)
        episodes = choose_episodes(headline.records, config.sim.task == "race")
        scenes = results.find_scenes(headline, [first for first, *_ in episodes])
        worlds, policy = min(len(episodes), _REPLAY_WORLDS), None
        is_random = config.evaluation.sampled or bool(config.search.simulations)
        with Simulator(scenes, config.sim, worlds=worlds, threads=1, policy_frames=True) as sim:
            if results.config.algorithm != "imitate":  # which never trains the value head
                with results.noting_problems("Playback has no values."):
                    results.policy.bind(sim)
                    policy = results.policy
            playback = replay_episodes(sim, episodes, policy, is_random)
        if changed := len({x.episode for x in playback.wanted if x not in playback.clips}):
            results.problems.append(
                f"{wording.plural(changed, 'episode')} did not play out as recorded, so playback "
                "has actions only. The simulator or the processor differs from the one that drove. "
                "Evaluate the run again."
            )
        elif policy and all(clip.values is None for clip in playback.clips.values()):
            results.problems.append(
                "Playback has no values, since the best checkpoint does not repeat these actions."
            )
        return playback
    return Playback()


def _clean_command(command: str, settings: Any) -> str:
    """Hide a command's secrets and paths. One that has none stays as it was typed."""
    try:
        shared = redact_command(command, settings)
    except ValueError:  # an edit has left a quote open
        return redact_text(command, settings)
    return command if shlex.split(shared) == shlex.split(command) else shared


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """Name folders, with as many of their parents as it takes to tell them apart."""
    parts = [folder.resolve().parts[1:] for folder in folders]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return [str(Path(*each[-depth:])) for each in parts]
