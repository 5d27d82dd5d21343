"""Compares `awr annotate`'s verdicts with the truth: by default, with `--model none`, and with a few labels.

Prints a JSON line for each, and then their paired difference on the datasets that were not tuned on.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness.binaries import ROOT
from sim import stopped
from sim.people import DEMONSTRATIONS, People
from sim.record import Recording, read_truth, truth_file
from sim.runs import HOME, Run
from sim.study import STUDIES, recorded

SIMULATED = {
    "two-cameras": Recording("place", 6000, wrist=True),
    **{name: recording for study in STUDIES.values() for name, recording in study.recordings.items()},
}
TUNED_ON = {"demo", "so101-sim", "banana-more", "bananas", "stopped-0", "operator-a", "slate"}
# The user labels this many of the episodes that `--model none` lists, worst first.
LABELS = 3

Source = Callable[[], list[Path]]


def stop(sources: list[Path], first: int) -> list[Path]:
    folders = [HOME / f"{source.name}-stopped-{first}" for source in sources]
    for source, folder in zip(sources, folders, strict=True):
        if not folder.exists():
            stopped.write(source, folder, first)
    return folders


def sources(data: Path | None, human: Path | None) -> dict[str, Source]:
    found: dict[str, Source] = {"demo": lambda: [ROOT / "tests/data/demo"]}

    def add(name: str, make: Callable[..., Path | list[Path]], *args: object) -> None:
        found[name] = lambda: made if isinstance(made := make(*args), list) else [made]

    for name, recording in SIMULATED.items():
        add(name, recorded, name, recording)
    if data:
        bananas = [data / "banana", data / "banana-more"]
        for name in ("so101-sim", "banana", "banana-more"):
            add(name, data.joinpath, name)
        add("bananas", list, bananas)
        for first in (0, 2):
            add(f"stopped-{first}", stop, bananas, first)
    for name in DEMONSTRATIONS if human else []:
        add(name, People(Path(human or ""), name).dataset)
    return found


def failures(datasets: list[Path]) -> np.ndarray:
    """Where there is no truth file, every episode succeeded."""
    failed = []
    for dataset in datasets:
        count = json.loads((dataset / "meta/info.json").read_text())["total_episodes"]
        has_truth = truth_file(dataset).exists()
        failed += [not it["success"] for it in read_truth(dataset)] if has_truth else [False] * count
    return np.array(failed)


def summarise(run: Run, failed: np.ndarray) -> dict[str, object]:
    verdicts, weights = run.column("episodes", "verdict"), run.column("weights", "calibrated")
    firsts = np.flatnonzero(run.column("weights", "frame_index") == 0)
    means = np.array([episode.mean() for episode in np.split(weights, firsts[1:])])

    def counts(among: np.ndarray) -> dict[str, int]:
        return {
            verdict: int((verdicts[among] == verdict).sum()) for verdict in ("failed", "unsure", "succeeded")
        }

    least = round(float(means[~failed].min()), 2)
    return {"failures": counts(failed), "successes": counts(~failed), "least_weight_of_a_success": least}


def label(run: Run, failed: np.ndarray) -> list[str]:
    names = run.column("episodes", "episode_index").astype(str).astype(object)
    if run.more:
        names = run.column("episodes", "dataset") + ":" + names
    worst = np.argsort(run.column("episodes", "outcome"))[:LABELS]
    lists = [",".join(names[worst[failed[worst] == kind]]) or "none" for kind in (True, False)]
    return ["--failed", lists[0], "--succeeded", lists[1]]


def paired(differences: list[np.ndarray]) -> dict[str, float]:
    """Per 100 episodes. The bootstrap draws episodes, and takes the datasets as given."""
    pooled = 100 * np.concatenate(differences)
    means = np.random.default_rng(0).choice(pooled, (10_000, len(pooled))).mean(1)
    figures = np.round([pooled.mean(), *np.quantile(means, [0.025, 0.975])], 1).tolist()
    return dict(zip(["mean", "low", "high"], figures, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.verdicts", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these datasets")
    parser.add_argument("--data", type=Path, help="a folder with banana, banana-more and so101-sim")
    parser.add_argument("--human", type=Path, help="the folder of demonstrations by people")
    args = parser.parse_args()
    known = sources(args.data and args.data.resolve(), args.human)
    if unknown := set(args.names) - set(known):
        parser.error(f"no dataset {', '.join(unknown)}; choose from {', '.join(known)}")

    fewer: dict[str, list[np.ndarray]] = {"wrongly_listed_or_not": [], "not_the_true_verdict": []}
    for name in args.names or known:
        first, *more = datasets = known[name]()
        failed = failures(datasets)
        kinds = ("default", "none", "labels")
        default, none, labels = runs = [Run(first, name=f"{name}-{kind}", more=tuple(more)) for kind in kinds]
        default.call("annotate")
        none.call("annotate", "--model", "none")
        labels.call("annotate", "--model", "none", *label(none, failed))
        for kind, run in zip(kinds, runs, strict=True):
            print(json.dumps({"dataset": name, "with": kind, **summarise(run, failed)}), flush=True)
        if name not in TUNED_ON:
            verdicts = np.array([run.column("episodes", "verdict") for run in (default, none)])
            wrong = [(verdicts != "succeeded") != failed, verdicts != np.where(failed, "failed", "succeeded")]
            for differences, (ours, theirs) in zip(fewer.values(), wrong, strict=True):
                differences.append(theirs.astype(int) - ours)
    for kind, differences in fewer.items():
        if differences:
            print(json.dumps({"fewer_than_without_a_model": kind, **paired(differences)}))


if __name__ == "__main__":
    main()
