"""Compares a tiny backbone with its reference, or keeps the reference's scores as a fixture."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.demo import TASK, VIDEO
from harness.results import Result, parity
from peers.vlm.clips import Clip, distance, ours, sample, wrong_prompts

PREFIXES = [1, 2, 3, 5, 6, 7]
TOLERANCE = 1e-3


@dataclass
class Reference:
    model: Any
    processor: Any
    side: int
    # What the processor makes of a clip.
    inputs: Callable[[Clip], Any]
    # From those: [tokens, 3].
    positions: Callable[[Any], torch.Tensor]
    # From those: the last frame, flat, with its channels last.
    last_pixels: Callable[[Any], torch.Tensor]
    # From those, by name: arguments that make the model go wrong in one way.
    faults: Callable[[Any], dict[str, dict[str, Any]]]
    shard_size: str = "1GB"

    @torch.no_grad()
    def log_p(self, batch: Any, **fault: Any) -> list[float]:
        answers = [self.processor.tokenizer.encode(word)[0] for word in (" True", " False")]
        logits = self.model(**{**batch, **fault}, use_cache=False).logits
        return logits[0, -1].log_softmax(-1)[answers].tolist()

    def save(self, folder: Path) -> None:
        weights = {name: weight.bfloat16() for name, weight in self.model.state_dict().items()}
        if self.model.config.tie_word_embeddings:
            del weights["lm_head.weight"]
        self.model.save_pretrained(folder, state_dict=weights, max_shard_size=self.shard_size)
        self.processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / "generation_config.json").unlink(missing_ok=True)


def demo_clip() -> Clip:
    return sample(VIDEO, PREFIXES[-1], last=80)


def compare(case: str, reference: Reference) -> Iterator[Result]:
    whole = demo_clip()
    clip = whole.stretched(reference.side, reference.side)
    batches = [reference.inputs(clip.prefix(frames)) for frames in PREFIXES]
    log_p = [reference.log_p(batch) for batch in batches]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        reference.save(folder)
        got = ours(folder, clip, PREFIXES, reference.side)
        yield parity(case, distance(got["log_p"], log_p), TOLERANCE)

        in_image = [batch["mm_token_type_ids"][0].tolist() for batch in batches]
        ids = [batch["input_ids"][0].tolist() for batch in batches]
        words = [
            [None if kind else id for id, kind in zip(*pair, strict=True)]
            for pair in zip(ids, in_image, strict=True)
        ]
        yield parity(f"{case}-tokens", wrong_prompts(got["prompts"], "id", words), 0)
        positions = [reference.positions(batch).tolist() for batch in batches]
        yield parity(f"{case}-positions", wrong_prompts(got["prompts"], "position", positions), 0)

        # Of a size that both sides must resize, and that Qwen's processor rounds to ours. In levels of 255.
        odd = whole.stretched(reference.side + 13, reference.side - 9)
        pixels = ours(folder, odd, PREFIXES[-1:], reference.side)["last_pixels"]
        error = distance(pixels, reference.last_pixels(reference.inputs(odd))) * 127.5
        yield parity(f"{case}-pixels", round(error, 3), 1)

        # The check must be able to fail: `error` is the tolerance as a share of what each fault does.
        for name, fault in reference.faults(batches[-1]).items():
            effect = distance(got["log_p"][-1], reference.log_p(batches[-1], **fault))
            yield parity(f"{case}-notices-{name}", TOLERANCE / effect, 0.1, nats=round(effect, 3))


def write_scores(folder: Path, side: int, score: Callable[[Clip], list[float]]) -> None:
    """Frames, and log p(True) and log p(False) after each prefix of them, for `cargo test`."""
    clip = demo_clip().stretched(side, side)
    for i, image in enumerate(clip.images):
        image.save(folder / f"frame-{i}.png")
    log_p = [score(clip.prefix(frames)) for frames in PREFIXES]
    expected = dict(side=side, seconds=clip.seconds, prefixes=PREFIXES, task=TASK, log_p=log_p)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_fixture(reference: Reference, folder: Path) -> None:
    reference.save(folder)
    write_scores(folder, reference.side, lambda clip: reference.log_p(reference.inputs(clip)))
