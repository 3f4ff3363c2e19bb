import json
import shutil

import av
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import hairpin
from hairpin.cli import main
from hairpin.errors import InputError
from hairpin.evaluation.metrics.tubs import METRICS, sum_moments
from hairpin.integrations.donkey.tubs import read_tubs, sign_records
from hairpin.policy.base import Decision, Policy
from hairpin.runs.records import EpisodeRecord

COUNT = 240
ANGLES = np.sin(np.arange(COUNT) / 7) * 0.8 + np.random.default_rng(0).uniform(-0.2, 0.2, COUNT)
SHOWN = np.rint(100 + 90 * np.sin(np.arange(COUNT) / 7 + 0.6))
STEERED = (SHOWN - 100) / 100  # by `Reader`, in donkeycar's sign


class Reader(Policy):
    """Steers by the brightness of the frame, and notes all that it was given."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, gain=1.0, **others):
        self.name, self.gain, self.given = f"gain {gain}", gain, []
        camera = spaces.Box(0, 255, (12, 16, 3), np.uint8)
        self.observation_space = spaces.Dict({"camera": camera, **others})

    def forward(self, obs, state):
        self.given.append({key: rows[0].copy() for key, rows in obs.items()})
        return Decision(np.array([[self.gain * (100 - obs["camera"].mean()) / 100, 0.5]]), state)


@pytest.fixture(scope="module")
def tub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tub")
    for n in range(COUNT):
        Image.new("RGB", (16, 12), (int(SHOWN[n]),) * 3).save(folder / f"{n}.png")
        fields = {"cam/image_array": f"{n}.png", "user/angle": ANGLES[n], "user/throttle": 0.3}
        (folder / f"record_{n}.json").write_text(json.dumps(fields))
    return folder


def means(result):
    return {name: each.mean for name, each in result.metrics.items()}


def test_the_metrics_are_those_of_numpy_beside_the_best_constant(tub):
    result = hairpin.evaluate(Reader(), data=tub, require="steering_correlation>=0.5")
    padded = (np.pad(x, 4, "symmetric") for x in (ANGLES, STEERED))
    smooth = [np.convolve(x, np.ones(9), "valid") for x in padded]
    assert means(result) == pytest.approx(
        {
            "steering_correlation": np.corrcoef(smooth)[0, 1],
            "raw_steering_correlation": np.corrcoef(ANGLES, STEERED)[0, 1],
            "steering_error": np.abs(ANGLES - STEERED).mean(),
            "throttle_error": 0.2,
            "throttle_share": 1,
        },
        abs=1e-6,
    )
    error = np.abs(ANGLES - np.median(ANGLES)).mean()
    constant = {"steering_error": error, "throttle_error": 0, "throttle_share": 1}
    assert means(result.baselines["constant"]) == pytest.approx(constant, abs=1e-6)
    assert (result.episodes, result.verdict.outcome) == (6, "pass")
    assert result.notes[0].startswith("Open loop")


def test_a_correlations_interval_holds_the_truth_though_frames_in_a_stretch_are_alike():
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        human, noise = rng.normal(size=(2, 16, 4)).repeat(10, axis=2)
        totals = [
            {"frames": 40, **sum_moments("steering", x, y)}
            for x, y in zip(human, 0.6 * human + 0.8 * noise, strict=True)
        ]
        records = [
            EpisodeRecord(n, 0, "", "", 0, "", None, 0, x, (), ()) for n, x in enumerate(totals)
        ]
        found = METRICS["raw_steering_correlation"].estimate(records, "episodes")
        held.append(found.low <= 0.6 <= found.high)
    assert 0.91 <= np.mean(held) <= 0.99


def test_records_that_were_learnt_are_set_apart_wherever_the_tub_has_moved(tub, tmp_path):
    learner = Reader()
    learner.trained_on = frozenset([sign_records(read_tubs([tub]).digests[:160])])
    moved = shutil.make_archive(tmp_path / "moved", "zip", tub)
    result = hairpin.evaluate(learner, data=moved)
    errors = np.abs(ANGLES - STEERED)
    assert means(result)["steering_error"] == pytest.approx(errors[160:].mean())
    assert means(result.training_maps)["steering_error"] == pytest.approx(errors[:160].mean())
    listed = result.summary()["data"]
    assert (listed["trained_on"], result.gaps) == (160, ())
    order = [(x["trained_on"], -x["steering_error"]) for x in listed["stretches"]]
    assert order == sorted(order)
    assert [seen for seen, _ in order] == [False] * 2 + [True] * 4

    difference = hairpin.compare(Reader(-1.0), learner, data=tub).metrics
    assert difference["steering_error"].a == pytest.approx(np.abs(ANGLES + STEERED)[160:].mean())
    correlation = means(result)["steering_correlation"]
    assert difference["steering_correlation"].difference == pytest.approx(2 * correlation)

    learner.trained_on = frozenset([sign_records(read_tubs([tub]).digests)])
    verdict = hairpin.evaluate(learner, data=tub, require="steering_error<=2").verdict
    assert (verdict.outcome, verdict.gaps[0][:10]) == ("inconclusive", "Not unseen")


def test_the_policy_hears_of_its_own_actions_and_never_of_the_humans(tub):
    policy = Reader(state=spaces.Box(-1, 1, (5,)))
    result = hairpin.evaluate(policy, data=tub)
    expected = [0.5, -STEERED[8], 0.5, -STEERED[7], 0.5]
    np.testing.assert_allclose(policy.given[9]["state"], expected, atol=1e-6)
    assert "no enc/speed" in result.gaps[0]


def test_the_video_begins_with_the_worst_stretch(tub, tmp_path):
    options = {"video": tmp_path / "tub.mp4", "overrides": {"video.seconds": 0.25}}
    worst = hairpin.evaluate(Reader(), data=tub, **options).data["stretches"][0]
    first = 40 * np.abs(ANGLES - STEERED).reshape(6, 40).mean(axis=1).argmax()
    assert worst["first_image"] == f"{first}.png"
    with av.open(str(tmp_path / "tub.mp4")) as video:
        shades = [frame.to_ndarray(format="rgb24")[80, 40].mean() for frame in video.decode()]
    np.testing.assert_allclose(shades, SHOWN[first : first + 5], atol=4)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("builtin:pure-pursuit", {}, "observes the simulator itself"),
        (Reader(lidar=spaces.Box(0, 1, (8,))), {}, r"one colour camera.*'lidar' \(8,\)"),
        (Reader(), {"episodes": 3}, "--episodes would have no effect"),
        (Reader(), {"search": 8}, "needs a simulator"),
        (Reader(), {"require": "success>=0.5"}, "no 'success'. It has: steering_correlation"),
        (Reader(), {"data": None, "suite": "tub"}, "with --data TUB"),
    ],
)
def test_what_does_not_suit_a_tub_is_refused(tub, policy, options, message):
    with pytest.raises(InputError, match=message):
        hairpin.evaluate(policy, **{"data": tub} | options)


def test_a_file_that_is_no_export_is_refused(tub, tmp_path, capsys):
    (tmp_path / "pilot.onnx").write_text("not one")
    assert main(["eval", str(tmp_path / "pilot.onnx"), "--data", str(tub)]) == 2
    assert "not an ONNX file" in capsys.readouterr().err
