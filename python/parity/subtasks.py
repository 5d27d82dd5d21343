"""Stage-aware truth from each of LeRobot's ways to annotate subtasks, written with LeRobot's own types."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot.datasets.language import language_persistent_arrow_type

from harness.binaries import execute
from harness.demo import DEMO
from harness.results import Result, parity

ROWS, LISTING = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
FPS, EPISODES = 10, 3
Columns = dict[str, pa.Array]


def edges(episode: int, length: int) -> list[float]:
    """Three subtasks, which end with the episode's last frame."""
    return [0.0, 1.0 + episode % 2 / 2, 3.0, (length - 1) / FPS]


def language(rows: pa.Table, all_edges: list[list[float]]) -> Columns:
    def said(episode: int) -> list[dict[str, object]]:
        styled = [("plan", 0.2), *(("subtask", start) for start in all_edges[episode][:-1])]
        return [dict(role="assistant", content="Reach", style=style, timestamp=at) for style, at in styled]

    values = [said(episode) for episode in rows["episode_index"].to_pylist()]
    # pyarrow cannot build the JSON type of `tool_calls` from Python values, but it can cast to it.
    kind = language_persistent_arrow_type()
    fields = [f.with_type(pa.list_(pa.string())) if f.name == "tool_calls" else f for f in kind.value_type]
    return {"language_persistent": pa.array(values, pa.list_(pa.struct(fields))).cast(kind)}


def indices(rows: pa.Table, all_edges: list[list[float]]) -> Columns:
    places = zip(rows["episode_index"].to_pylist(), rows["frame_index"].to_pylist(), strict=True)
    return {
        "subtask_index": pa.array(np.searchsorted(all_edges[e][1:-1], f / FPS, "right") for e, f in places)
    }


def sarm(_: pa.Table, all_edges: list[list[float]]) -> Columns:
    starts, ends = [own[:-1] for own in all_edges], [own[1:] for own in all_edges]
    return {"sparse_subtask_start_times": pa.array(starts), "sparse_subtask_end_times": pa.array(ends)}


def seconds(_: pa.Table, all_edges: list[list[float]]) -> Columns:
    spans = [[dict(start_second=own[i], end_second=own[i + 1]) for i in range(3)] for own in all_edges]
    return {"subtasks": pa.array(spans)}


def run() -> Iterator[Result]:
    all_edges = [edges(*pair) for pair in enumerate(pq.read_table(DEMO / LISTING)["length"].to_pylist())]
    forms: list[tuple[Callable[..., Columns], str]] = [
        (language, ROWS),
        (indices, ROWS),
        (sarm, LISTING),
        (seconds, LISTING),
    ]
    for form, file in forms:
        with tempfile.TemporaryDirectory() as folder:
            dataset = shutil.copytree(DEMO, Path(folder, "dataset"))
            table = pq.read_table(dataset / file)
            for name, column in form(table, all_edges).items():
                table = table.append_column(name, column)
            pq.write_table(table, dataset / file)
            command = ["eval", dataset, "--out", f"{folder}/run", "--episodes", f"1-{EPISODES}", "--json"]
            [clock] = json.loads(execute("awr", *command, "--experiments", "clock").stdout)["methods"]
        errors = []
        for episode in clock["episodes"]:
            times, own = np.array(episode["frame_index"]) / FPS, all_edges[episode["episode_index"]]
            truth = np.interp(times, own, np.linspace(0, 1, len(own)))
            errors.append(abs(np.abs(times / times[-1] - truth).mean() - episode["stage_error"]))
        yield parity(f"subtasks-{form.__name__}", max(errors), 1e-6)
