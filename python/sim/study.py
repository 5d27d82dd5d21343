"""Trains a policy for each weighting, and rolls all out from the same unseen starts. Prints JSON lines."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from harness.binaries import binary, execute
from sim.people import DEMONSTRATIONS, People
from sim.record import Recording, read_truth, record, truth_file
from sim.rollout import Rollout, roll_out
from sim.runs import CONFIG, FROM_CAMERAS, HOME, Run, dataset_folder
from sim.scenes import SCENES
from sim.world import WORLDS

WEIGHTINGS = ["bc", "top-awr", "calibrated", "clock", "rabc", "filtered", "shuffled", "idle", "top-awr-raw"]
# Those whose weights change when failed episodes are named.
LABELLED = ["calibrated", "rabc", "filtered", "shuffled"]
RIVALS = ["bc", "calibrated", "clock", "idle", "filtered"]


@dataclass(frozen=True)
class Study:
    recordings: dict[str, Recording]
    weightings: list[str]
    labelled: list[str]
    config: Path = CONFIG


def filmed(scene: str, first_seed: int, codec: str = Recording.codec) -> Recording:
    return Recording("place", first_seed, codec=codec, wrist=True, scene=scene, cameras_only=True)


FILMED = {f"cameras-{n}": filmed("bare", 1000 * n) for n in (1, 2, 3)}
# The camera policy's settings were chosen on `oak`, and no setting on any other of these.
STUDIES = {
    "flawed": Study({f"flawed-{n}": Recording("place", 1000 * n) for n in (1, 2, 3)}, WEIGHTINGS, LABELLED),
    "clean": Study({"clean": Recording("place", 4000, clean=True)}, WEIGHTINGS[:3], []),
    "stack": Study({"stack": Recording("stack", 5000)}, RIVALS, ["calibrated", "filtered"]),
    "cameras": Study(FILMED, RIVALS[:2], ["calibrated"], FROM_CAMERAS),
    "front": Study(FILMED, RIVALS[:2], [], FROM_CAMERAS.with_stem("closed-loop-front")),
    "oak": Study({"oak": filmed("oak", 6000)}, RIVALS[:2], ["calibrated"], FROM_CAMERAS),
    "slate": Study({"slate": filmed("slate", 7000, "h264")}, RIVALS[:2], ["calibrated"], FROM_CAMERAS),
}


@dataclass(frozen=True)
class Subject:
    dataset: Path
    config: Path
    roll_out: Callable[[Path, int], list[Rollout]]


def recorded(name: str, recording: Recording) -> Path:
    if not (folder := HOME / name).exists():
        record(folder, recording)
    return folder


def task_of(dataset: Path, scene: str) -> str:
    found = pq.read_table(dataset / "meta/tasks.parquet").to_pandas().index.tolist()
    known = {world(SCENES[scene]).instruction: task for task, world in WORLDS.items()}
    if len(found) != 1 or found[0] not in known:
        sys.exit(f"{dataset} has the tasks {found}; the scene {scene} has {list(known)}")
    return known[found[0]]


def labels(dataset: Path) -> list[str]:
    failed = [str(episode) for episode, truth in enumerate(read_truth(dataset)) if not truth["success"]]
    return ["--failed", ",".join(failed) or "none"]


def train(dataset: Path, config: Path, weightings: list[str], labelled: bool, seed: int) -> Path:
    """Gives the folder of the policies."""
    run = Run(dataset, config, f"{'labelled' if labelled else 'unlabelled'}-{seed}")
    flags = ["--arms", ",".join(weightings), "--seed", str(seed), *(labels(dataset) if labelled else [])]
    run.call("train" if weightings == ["bc"] else "run", *flags)
    return run.folder / "policies"


def exported(dataset: Path, config: Path, labelled: bool) -> Path:
    run = Run(dataset, config, f"{'labelled' if labelled else 'unlabelled'}-0")
    if not (folder := run.folder / f"{dataset.name}-exported").exists():
        run.call("annotate", *(labels(dataset) if labelled else []))
        execute("awr", "export", dataset, "--out", run.folder, "--to", folder)
    return folder


def summarise(by_dataset: list[list[Rollout]]) -> dict[str, object]:
    """The intervals are `awr compare`'s. They take the datasets and seeds as given, hence `per_dataset`."""
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as sheet:
        print("policy,task,start,done,total", file=sheet)
        for dataset, rollouts in enumerate(by_dataset):
            for start, rollout in enumerate(rollouts):
                print(f"policy,{dataset},{start},{int(100 * rollout.share_done)},100", file=sheet, flush=True)
        [found] = json.loads(subprocess.check_output([binary(), "compare", sheet.name, "--json"]))["policies"]
    shares = [rollout.share_done for rollouts in by_dataset for rollout in rollouts]
    times = [rollout.seconds for rollouts in by_dataset for rollout in rollouts if rollout.seconds]
    return {
        "success": round(found["success"]["mean"], 3),
        "low": round(found["success"]["low"], 3),
        "high": round(found["success"]["high"], 3),
        "rollouts": found["trials"],
        "partial": round(found["partial"]["mean"], 3),
        "partial_error": round(statistics.pstdev(shares) / len(shares) ** 0.5, 3),
        "median_s": round(statistics.median(times), 1) if times else None,
        "per_dataset": [round(task["success"]["mean"], 3) for task in found["tasks"]],
    }


def report(
    name: str, subjects: list[Subject], weightings: list[str], labelled: bool, args: argparse.Namespace
) -> None:
    weightings = [weighting for weighting in weightings if not args.arms or weighting in args.arms]
    if not weightings or args.labels == ("none" if labelled else "named"):
        return
    if args.export:
        name, weightings = f"{name}-exported", ["bc"]
        subjects = [replace(it, dataset=exported(it.dataset, it.config, labelled)) for it in subjects]
    named = labelled and not args.export
    trained = [
        [train(it.dataset, it.config, weightings, named, seed) for seed in range(args.seeds)]
        for it in subjects
    ]
    for weighting in weightings:
        rollouts = [
            [rollout for folder in folders for rollout in subject.roll_out(folder / weighting, args.rollouts)]
            for subject, folders in zip(subjects, trained, strict=True)
        ]
        line = {"arm": weighting, "study": name, "labels": labelled, **summarise(rollouts)}
        print(json.dumps(line), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/closed-loop", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("dataset", nargs="?", type=dataset_folder, help="one recorded in this simulator")
    source.add_argument(
        "--study", choices=[*STUDIES, *DEMONSTRATIONS], help="only this one of the built-in studies"
    )
    parser.add_argument("--arms", type=lambda text: text.split(","), metavar="A,B", help="only these")
    parser.add_argument("--labels", choices=["none", "named"], help="only without, or with, failures named")
    parser.add_argument("--rollouts", type=int, default=100, help="for each policy (default: 100)")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds, which are pooled (default: 3)")
    parser.add_argument(
        "--human", type=Path, help="the folder of demonstrations by people, for their studies"
    )
    parser.add_argument("--export", action="store_true", help="train bc on what `awr export` leaves")
    parser.add_argument("--config", type=Path, help="awr's settings, in place of the study's own")
    parser.add_argument("--scene", choices=SCENES, default="plain", help="the one that DATASET shows")
    args = parser.parse_args()
    if unknown := set(args.arms or []) - set(WEIGHTINGS):
        parser.error(f"no weighting {', '.join(unknown)}; choose from {', '.join(WEIGHTINGS)}")
    if min(args.rollouts, args.seeds) < 1:
        parser.error("--rollouts and --seeds must be 1 or more")
    if (args.human or args.study in DEMONSTRATIONS) and not Path(args.human or "", "worlds.py").is_file():
        parser.error("--human must name the folder that has study.py and worlds.py")

    if args.dataset:
        has_truth = truth_file(args.dataset).exists()
        if args.labels == "named" and not has_truth:
            parser.error(f"failures are named from {truth_file(args.dataset)}, which does not exist")
        studies = {args.dataset.name: Study({}, WEIGHTINGS, LABELLED if has_truth else [])}
    else:
        studies = {name: study for name, study in STUDIES.items() if args.study in (None, name)}
    for name, study in studies.items():
        scenes = {recorded(*named): named[1].scene for named in study.recordings.items()}
        subjects = [
            Subject(it, args.config or study.config, partial(roll_out, task_of(it, scene), scene=scene))
            for it, scene in (scenes or {args.dataset: args.scene}).items()
        ]
        report(name, subjects, study.weightings, False, args)
        report(name, subjects, study.labelled, True, args)
    for name in DEMONSTRATIONS if args.human and not args.dataset else []:
        if args.study in (None, name):
            people = People(args.human, name)
            report(
                name,
                [Subject(people.dataset(), people.config(args.config or CONFIG), people.roll_out)],
                RIVALS,
                False,
                args,
            )


if __name__ == "__main__":
    main()
