"""The two directions in which each of our policies must agree with LeRobot's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from harness.results import Result, parity
from peers.policies.peer import Peer, relative_error, unpack
from peers.policies.robot import CAMERAS
from peers.policies.stock import Stock


def query(peer: Peer, folder: Path) -> tuple[dict[str, Any], torch.Tensor]:
    """Asks for a chunk from the first frame of each episode."""
    rows, config = [episode.start for episode in peer.robot.episodes], peer.policy.config
    noise = torch.randn(len(rows), config.chunk_size, config.max_action_dim)
    return {"folder": folder, "precision": "f32", "rows": rows, "noise": noise.flatten(1).tolist()}, noise


def from_lerobot(case: str, peer: Peer, frozen: tuple[str, ...] = (), **job: Any) -> Iterator[Result]:
    """Loss, gradients and actions from a checkpoint that LeRobot saved, with every frame in one batch.

    `frozen` are parts of the names of tensors that LeRobot trains and we do not.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        init = peer.save(folder / "init")
        asked, query_noise = query(peer, init)
        train = {"steps": 1, "batch_size": len(peer.robot.state)}
        job |= {"train": train, "draws": True, "gradient": folder / "gradient", "queries": [asked]}
        ours = peer.train_ours(folder, init, **job)
        our_gradient = load_file(folder / "gradient")

    chunk_size = peer.policy.config.chunk_size
    rows, noise, time = unpack(ours["draws"][0], chunk_size)
    peer.policy.zero_grad()
    loss = peer.loss(peer.preprocess(peer.robot.batch(rows, chunk_size)), noise, time)
    loss.backward()
    yield parity(f"{case}-loss", relative_error(ours["steps"][0]["arms"][0]["loss"], loss), 1e-4)

    gradient = {
        name: x.grad
        for name, x in peer.policy.named_parameters()
        if x.grad is not None and x.grad.any() and not any(part in name for part in frozen)
    }
    assert gradient.keys() == our_gradient.keys(), gradient.keys() ^ our_gradient.keys()
    worst = max(relative_error(our_gradient[name], x) for name, x in gradient.items())
    yield parity(f"{case}-gradients", worst, 1e-4, tensors=len(gradient))
    actions = peer.act(asked["rows"], query_noise)
    yield parity(f"{case}-actions", relative_error(ours["actions"][0], actions), 1e-4)


def act_in_lerobot(peer: Peer, export: Path, f32: bool, rows: list[int], noise: torch.Tensor) -> torch.Tensor:
    stock = Stock(export, f32)
    assert [(name, x.shape) for name, x in stock.config.image_features.items()] == list(CAMERAS.items())
    batch = stock.preprocess(peer.robot.observations(rows))
    return stock.postprocess(stock.policy.predict_action_chunk(batch, noise=noise))


def to_lerobot(case: str, peer: Peer, init: bool, steps: int) -> Iterator[Result]:
    """Stock LeRobot loads what we trained, and gives our actions through the saved processors."""
    with tempfile.TemporaryDirectory() as name:
        folder, export = Path(name), Path(name) / "policies/bc"
        asked, noise = query(peer, export)
        ours = peer.train_ours(
            folder,
            peer.save(folder / "init") if init else None,
            train={"steps": steps, "batch_size": 8},
            precision="bf16",
            export=export.parent,
            queries=[asked, asked | {"precision": "bf16"}],
        )
        as_loaded, exact = (act_in_lerobot(peer, export, f32, asked["rows"], noise) for f32 in (False, True))

    in_f32, in_bf16 = (torch.tensor(actions).view_as(exact) for actions in ours["actions"])
    ranges = peer.robot.action.amax(0) - peer.robot.action.amin(0)

    def share_of_range(actions: torch.Tensor) -> float:
        return float(((actions - exact).abs() / ranges).max())

    yield parity(f"{case}-export", relative_error(in_f32, exact), 1e-4)
    yield parity(f"{case}-export-as-loaded", share_of_range(as_loaded), 0.01)
    yield parity(f"{case}-bf16", share_of_range(in_bf16), 0.01)
