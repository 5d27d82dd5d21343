"""`awr compare` against SciPy, and how its intervals, verdicts and counts fare on simulated trials."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from harness.binaries import binary
from harness.results import Result, parity

SUBTASKS = 4
SHEETS = 1000


def compare(done: list[np.ndarray], paired: bool, subtasks: int = SUBTASKS) -> Any:
    """`done[i]` is policy i's subtasks done, as [tasks, starts]."""
    rows = [
        f"{policy},task {task},{count},{subtasks},{start if paired else ''}"
        for policy, counts in enumerate(done)
        for (task, start), count in np.ndenumerate(counts)
    ]
    with tempfile.TemporaryDirectory() as folder:
        sheet = Path(folder, "trials.csv")
        sheet.write_text("\n".join(["policy,task,done,total,start", *rows]))
        return json.loads(subprocess.check_output([binary(), "compare", sheet, "--json"]))


def padded(scores: np.ndarray) -> np.ndarray:
    return np.append(scores, [0, 1])


def paired_test(differences: np.ndarray) -> tuple[Any, float]:
    """Half a pair is added at each end. Every real one is counted twice, so that counts are whole."""
    doubled, size = np.concatenate([differences, differences, [-1, 1]]), len(differences) + 1
    estimate = stats.t(size - 1, doubled.mean(), np.sqrt(doubled.var() / (size - 1)))
    return estimate.interval(0.95), 2 * min(estimate.cdf(0), estimate.sf(0))


def errors(done: list[np.ndarray], paired: bool) -> Iterator[float]:
    def apart(ours: dict[str, float], mean: float, interval: Any, least: int = 0) -> float:
        return np.abs(np.array(list(ours.values())) - [mean, *np.clip(interval, least, 1)]).max()

    ours, scores = compare(done, paired), [counts / SUBTASKS for counts in done]
    for standing, whole in zip(ours["policies"], scores, strict=True):
        for found, x in [(standing, whole), *zip(standing["tasks"], whole, strict=True)]:
            yield apart(found["partial"], x.mean(), stats.ttest_1samp(padded(x), 0).confidence_interval())
            wilson = stats.binomtest(int((x == 1).sum()), x.size).proportion_ci(method="wilson")
            yield apart(found["success"], (x == 1).mean(), wilson)
    ps = []
    for found in ours["comparisons"]:
        a, b = (scores[int(found[place])] for place in ("ahead", "behind"))
        if paired:
            interval, p = paired_test((a - b).ravel())
        else:
            welch = stats.ttest_ind(padded(a), padded(b), equal_var=False)
            interval, p = welch.confidence_interval(), welch.pvalue
        yield max(apart(found["gap"], a.mean() - b.mean(), interval, -1), abs(found["p"] - p))
        ps.append(p)
    for found in ours["comparisons"]:
        steps = [(len(ps) - rank) * p for rank, p in enumerate(sorted(ps)) if p <= found["p"] + 1e-12]
        yield abs(found["p_holm"] - min(1, max(steps)))


def run() -> Iterator[Result]:
    rng = np.random.default_rng(0)
    worst = 0.0
    for tasks, starts, paired in [(1, 1, True), (1, 10, True), (3, 7, True), (1, 5, False), (2, 40, False)]:
        sizes = [(tasks, starts + (0 if paired else i)) for i in range(4)]
        done = [
            rng.binomial(SUBTASKS, rate, size) for rate, size in zip([0, 0.5, 0.7, 1], sizes, strict=True)
        ]
        worst = max(worst, *errors(done, paired))
    yield parity("compare", worst, 1e-6)

    def trials(rates: list[float], starts: int) -> list[np.ndarray]:
        """All or nothing, which is the hardest case for an interval that assumes a bell curve."""
        return [rng.binomial(1, rate, (1, starts)) for rate in rates]

    equals = [compare(trials([0.5] * 4, 10), True, 1)["comparisons"] for _ in range(SHEETS)]
    false_wins = np.mean([any(pair["verdict"] == "better" for pair in sheet) for sheet in equals])
    yield parity("compare-false-wins", float(false_wins), 0.05, sheets=SHEETS)

    def covers(rates: list[float], paired: bool) -> bool:
        (found,) = compare(trials(rates, 10), paired, 1)["comparisons"]
        truth = rates[int(found["ahead"])] - rates[int(found["behind"])]
        return found["gap"]["low"] <= truth <= found["gap"]["high"]

    covered = np.mean([covers(rng.random(2).tolist(), sheet % 2 == 0) for sheet in range(SHEETS)])
    yield parity("compare-misses", 1 - float(covered), 0.05, sheets=SHEETS)

    # Seven of ten against four of ten. If those are the true rates, the trials asked for should decide.
    seen = [np.array([[1] * wins + [0] * (10 - wins)]) for wins in (7, 4)]
    starts = 10 + compare(seen, False, 1)["comparisons"][0]["more_trials"]
    verdicts = [compare(trials([0.7, 0.4], starts), False, 1)["comparisons"][0] for _ in range(SHEETS)]
    power = np.mean([found["verdict"] == "better" for found in verdicts])
    yield parity("compare-power", abs(float(power) - 0.8), 0.05, trials=starts, decided=float(power))
