"""The figures of `awr eval` against SciPy and scikit-learn, on curves full of ties, some of them constant."""

import json
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import mean_absolute_error, roc_auc_score

from harness.binaries import execute
from harness.demo import DEMO
from harness.mock_server import serving
from harness.results import Result, parity

FPS, EDGES = 10, [0.5, 2.0, 2.5, 4.0]
EXPERIMENTS = "topreward,prefixes,clock"


def coarse(content: list[dict[str, Any]]) -> float:
    """One of three levels, by the last frame alone: a frozen video gives a constant curve."""
    return -1.0 - zlib.crc32(json.dumps(content[-2:]).encode()) % 3


def voc(frames: list[int], curve: list[float]) -> float:
    """SciPy has no value for a constant curve, which the paper scores as 0."""
    with warnings.catch_warnings(action="ignore", category=stats.ConstantInputWarning):
        return float(np.nan_to_num(stats.spearmanr(frames, curve).statistic))


def stage_error(episode: dict[str, Any]) -> float:
    truth = np.interp(np.array(episode["frame_index"]) / FPS, EDGES, [0, 0.5, 0.5, 1])
    curve = np.array(episode["curves"]["real"])
    return mean_absolute_error(truth, (curve - curve.min()) / (np.ptp(curve) + 1e-8))


def interval_error(ours: dict[str, float], groups: list[np.ndarray], statistic: Any) -> float:
    """As a share of the interval's width, since the two sides draw different resamples."""
    low, high = stats.bootstrap(groups, statistic, method="percentile", rng=0).confidence_interval
    return max(abs(ours["low"] - low), abs(ours["high"] - high)) / max(high - low, 1e-3)


def auc(good: np.ndarray, bad: np.ndarray, axis: int) -> np.ndarray:
    return stats.mannwhitneyu(good, bad, axis=axis, method="asymptotic").statistic / (
        good.shape[axis] * bad.shape[axis]
    )


def run() -> Iterator[Result]:
    truth = json.loads(DEMO.with_suffix(".truth.json").read_text())
    succeeded = np.array([episode["success"] for episode in truth])
    subtasks = [{"start_second": start, "end_second": end} for start, end in (EDGES[:2], EDGES[2:])]
    with tempfile.TemporaryDirectory() as folder, serving(coarse) as model:
        Path(folder, "subtasks.json").write_text(json.dumps(dict.fromkeys(range(len(truth)), subtasks)))
        labels = ["--failed", np.flatnonzero(~succeeded).tolist(), "--subtasks", f"{folder}/subtasks.json"]
        sizes = ["--prefixes", 6, "--max-frames", 6, "--image-size", 32]
        command = ["eval", DEMO, "--out", folder, "--model", model, "--experiments", EXPERIMENTS]
        methods = json.loads(execute("awr", *command, *labels, *sizes, "--json").stdout)["methods"]

    errors: dict[str, list[float]] = {"voc": [], "auc": [], "stage-error": [], "intervals": []}
    for method in methods:
        episodes = method["episodes"]
        for control, estimate in method["voc"].items():
            vocs = np.array([voc(e["frame_index"], e["curves"][control]) for e in episodes])
            errors["voc"] += [
                *(vocs - [e["voc"][control] for e in episodes]),
                vocs.mean() - estimate["value"],
            ]
            errors["intervals"].append(interval_error(estimate, [vocs], np.mean))
        scores = np.array([np.mean(e["curves"]["real"][-3:]) for e in episodes], np.float32)
        errors["auc"].append(roc_auc_score(succeeded, scores) - method["success_auc"]["value"])
        errors["intervals"].append(
            interval_error(method["success_auc"], [scores[succeeded], scores[~succeeded]], auc)
        )
        errors["stage-error"].append(
            np.mean([stage_error(e) for e in episodes]) - method["stage_error"]["value"]
        )

    curves = [curve for method in methods for e in method["episodes"] for curve in e["curves"].values()]
    constant, tied = (sum(len(set(c)) == 1 for c in curves), sum(1 < len(set(c)) < len(c) for c in curves))
    assert constant and tied
    yield parity(
        "metrics-voc", np.abs(errors["voc"]).max(), 1e-6, curves=len(curves), constant=constant, tied=tied
    )
    yield parity("metrics-auc", np.abs(errors["auc"]).max(), 1e-6)
    yield parity("metrics-stage-error", np.abs(errors["stage-error"]).max(), 1e-6)
    yield parity("metrics-intervals", max(errors["intervals"]), 0.1)
