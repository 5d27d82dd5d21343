"""Annotates a simulated dataset, and compares progress and outcomes with the truth file beside it."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from sim.record import read_truth, truth_file
from sim.runs import WITH_CURVES, Run, dataset_folder

FRAMES_AHEAD = 8


def gains(progress: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([p[np.minimum(np.arange(len(p)) + FRAMES_AHEAD, len(p) - 1)] - p for p in progress])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/python -m sim.truth", description=__doc__)
    parser.add_argument("dataset", type=dataset_folder)
    parser.add_argument("--config", type=Path, default=WITH_CURVES, help="awr's settings")
    args = parser.parse_args()
    run = Run(args.dataset, args.config)
    if not truth_file(run.dataset).exists():
        parser.error(f"{truth_file(run.dataset)} does not exist")
    run.call("annotate")

    truth = read_truth(run.dataset)
    true = [np.array(episode["progress"]) for episode in truth]
    ends = np.cumsum([len(progress) for progress in true])[:-1]
    estimates = {
        "clock": ([np.linspace(0, 1, len(progress)) for progress in true], np.ones(len(true))),
        "topreward": (
            np.split(run.column("progress", "topreward"), ends),
            run.column("episodes", "success_score"),
        ),
        "calibrated": (
            np.split(run.column("progress", "progress_sparse"), ends),
            run.column("episodes", "outcome"),
        ),
    }
    for name, (progress, outcome) in estimates.items():
        spearman = spearmanr(gains(progress), gains(true)).statistic
        auc = roc_auc_score([episode["success"] for episode in truth], outcome)
        print(
            json.dumps({"progress": name, "gain_spearman": round(spearman, 3), "outcome_auc": round(auc, 3)})
        )


if __name__ == "__main__":
    main()
