"""Trains a policy for each weighting, and rolls all out from the same unseen starts. Prints JSON lines."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq

from harness.binaries import binary
from sim.record import Recording, read_truth, record, truth_file
from sim.rollout import Rollout, roll_out
from sim.runs import CONFIG, HOME, Run, dataset_folder
from sim.world import WORLDS

WEIGHTINGS = ["bc", "top-awr", "calibrated", "clock", "rabc", "filtered", "shuffled"]
# Those whose weights change when failed episodes are named.
LABELLED = ["calibrated", "rabc", "filtered", "shuffled"]


@dataclass(frozen=True)
class Study:
    recordings: dict[str, Recording]
    weightings: list[str]
    labelled: list[str]


# The method's settings were chosen on the placing task with seeds 0 to 149, and on no other recording here.
STUDIES = {
    "flawed": Study({f"flawed-{n}": Recording("place", 1000 * n) for n in (1, 2, 3)}, WEIGHTINGS, LABELLED),
    "clean": Study({"clean": Recording("place", 4000, clean=True)}, WEIGHTINGS[:3], []),
    "stack": Study({"stack": Recording("stack", 5000)}, WEIGHTINGS[:3], ["calibrated", "filtered"]),
}


def recorded(name: str, recording: Recording) -> Path:
    if not (folder := HOME / name).exists():
        record(folder, recording)
    return folder


def task_of(dataset: Path) -> str:
    found = pq.read_table(dataset / "meta/tasks.parquet").to_pandas().index.tolist()
    for task, world in WORLDS.items():
        if found == [world.instruction]:
            return task
    sys.exit(
        f"{dataset} has the tasks {found}; the simulator knows {[w.instruction for w in WORLDS.values()]}"
    )


def train(dataset: Path, config: Path, weightings: list[str], labelled: bool) -> Run:
    run, flags = Run(dataset, config), ["--arms", ",".join(weightings)]
    run.call("annotate")
    if labelled:
        annotated, run = run, replace(run, name="labelled")
        if not run.folder.exists():
            shutil.copytree(
                annotated.folder, run.folder, ignore=shutil.ignore_patterns("policies", "tensorboard")
            )
        run.call("annotate")
        failed = [str(episode) for episode, truth in enumerate(read_truth(dataset)) if not truth["success"]]
        flags += ["--failed", ",".join(failed) or "none"]
    run.call("train", *flags)
    return run


def summarise(by_dataset: list[list[Rollout]]) -> dict[str, object]:
    """The intervals are `awr compare`'s. They take the datasets as given, hence `per_dataset`."""
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as sheet:
        print("policy,task,start,done,total", file=sheet)
        for dataset, rollouts in enumerate(by_dataset):
            for start, rollout in enumerate(rollouts):
                print(f"policy,{dataset},{start},{round(4 * rollout.share_done)},4", file=sheet, flush=True)
        [found] = json.loads(subprocess.check_output([binary(), "compare", sheet.name, "--json"]))["policies"]
    times = [rollout.seconds for rollouts in by_dataset for rollout in rollouts if rollout.seconds]
    return {
        "success": round(found["success"]["mean"], 3),
        "low": round(found["success"]["low"], 3),
        "high": round(found["success"]["high"], 3),
        "rollouts": found["trials"],
        "partial": round(found["partial"]["mean"], 3),
        "median_s": round(statistics.median(times), 1) if times else None,
        "per_dataset": [round(task["success"]["mean"], 3) for task in found["tasks"]],
    }


def report(
    name: str, datasets: list[Path], weightings: list[str], labelled: bool, args: argparse.Namespace
) -> None:
    weightings = [weighting for weighting in weightings if not args.arms or weighting in args.arms]
    if not weightings or args.labels == ("none" if labelled else "named"):
        return
    tasks = [task_of(dataset) for dataset in datasets]
    runs = [train(dataset, args.config, weightings, labelled) for dataset in datasets]
    for weighting in weightings:
        rollouts = [
            roll_out(run.folder / "policies" / weighting, task, args.rollouts)
            for run, task in zip(runs, tasks, strict=True)
        ]
        line = {"arm": weighting, "study": name, "labels": labelled, **summarise(rollouts)}
        print(json.dumps(line), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/closed-loop", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("dataset", nargs="?", type=dataset_folder, help="one recorded in this simulator")
    source.add_argument("--study", choices=STUDIES, help="only this one of the built-in studies")
    parser.add_argument("--arms", type=lambda text: text.split(","), metavar="A,B", help="only these")
    parser.add_argument("--labels", choices=["none", "named"], help="only without, or with, failures named")
    parser.add_argument("--rollouts", type=int, default=100, help="per weighting and dataset (default: 100)")
    parser.add_argument("--config", type=Path, default=CONFIG, help="awr's settings")
    args = parser.parse_args()
    if unknown := set(args.arms or []) - set(WEIGHTINGS):
        parser.error(f"no weighting {', '.join(unknown)}; choose from {', '.join(WEIGHTINGS)}")
    if args.rollouts < 1:
        parser.error("--rollouts must be 1 or more")

    if args.dataset:
        has_truth = truth_file(args.dataset).exists()
        if args.labels == "named" and not has_truth:
            parser.error(f"failures are named from {truth_file(args.dataset)}, which does not exist")
        studies = {args.dataset.name: Study({}, WEIGHTINGS, LABELLED if has_truth else [])}
    else:
        studies = {name: study for name, study in STUDIES.items() if args.study in (None, name)}
    for name, study in studies.items():
        datasets = [recorded(*named) for named in study.recordings.items()] or [args.dataset]
        report(name, datasets, study.weightings, False, args)
        report(name, datasets, study.labelled, True, args)


if __name__ == "__main__":
    main()
