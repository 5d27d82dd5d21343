"""GVL's greedy replies, the prompt ablations, `score --follow` and the endings, against transformers in f32.

SmolVLM2 has its real weights and chat template. Qwen3-VL, whose frames go in pairs, has random weights.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow.parquet as pq
import torch
from transformers import AutoProcessor

from harness.binaries import binary, execute
from harness.demo import DEMO, TASK, VIDEO
from harness.results import Result, parity
from peers.vlm import random_qwen
from peers.vlm.clips import Clip, distance
from peers.vlm.prompt import statement
from peers.vlm.qwen3_vl import reference
from peers.vlm.smolvlm import SMALL, SmolVlm

# The demo's own size, so that neither side resizes.
SIDE, FRAMES, FPS = 192, 4, 10
MAX_TOKENS = 32 + 16 * (FRAMES - 1)


def evaluate(model: object, experiments: str) -> dict[str, Any]:
    """What each method made of the demo's first episode."""
    sizes = ["--prefixes", FRAMES, "--max-frames", FRAMES, "--image-size", SIDE, "--precision", "f32"]
    with tempfile.TemporaryDirectory() as out:
        command = ["eval", DEMO, "--out", out, "--episodes", 0, "--task", TASK, "--model", model, "--json"]
        methods = json.loads(execute("awr", *command, *sizes, "--experiments", experiments).stdout)["methods"]
    return {method["method"]: method["episodes"][0] for method in methods}


def frames(indices: list[int]) -> Clip:
    with av.open(VIDEO) as file:
        decoded = zip(range(max(indices) + 1), file.decode(video=0), strict=False)
        images = {index: frame.to_image() for index, frame in decoded if index in indices}
    return Clip([images[index] for index in indices], indices, FPS)


def gvl_prompt(image: str) -> str:
    numbered = "".join(f"\nFrame {number}:{image}" for number in range(1, FRAMES))
    return (
        f"You judge how far a robot has got with this task: {TASK}. Completion runs from 0%, not begun, to "
        "100%, done. The numbered frames are shuffled, so judge each by what it shows.\n"
        f"The start, at 0%:{image}{numbered}\nGive the completion of each of the {FRAMES - 1} frames, a line "
        'each, in the form "Frame 1: 40%", and nothing else.'
    )


def reply(model: Any, tokenizer: Any, end: str, **inputs: Any) -> str:
    stop = tokenizer.convert_tokens_to_ids(end)
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS, eos_token_id=stop)
    new = [token for token in ids[0, inputs["input_ids"].shape[1] :].tolist() if token != stop]
    return tokenizer.backend_tokenizer.decode(new, skip_special_tokens=False)


def smolvlm() -> Iterator[Result]:
    peer, ours = SmolVlm(SMALL), evaluate(SMALL, "gvl,chat-template,instruction")
    template = AutoProcessor.from_pretrained(SMALL).apply_chat_template

    def chat(words: str, *before: dict[str, str]) -> str:
        content = [*before, {"type": "text", "text": words}]
        return template([{"role": "user", "content": content}], add_generation_prompt=True)

    image = f"<fake_token_around_image><global-img>{'<image>' * (SIDE // 64) ** 2}<fake_token_around_image>"
    ids, wanted = torch.tensor([peer.ids(chat(gvl_prompt(image)))]), []
    for shown in ([0, *ours["gvl"]["shuffled"]], [0] * FRAMES):
        pixels = peer.pixels(frames(shown))
        wanted.append(
            reply(peer.model, peer.tokenizer, "<end_of_utterance>", input_ids=ids, pixel_values=pixels)
        )
    wrong = sum(a != b for a, b in zip(ours["gvl"]["replies"], wanted, strict=False))
    yield parity("gvl-smolvlm", wrong, 0, tokens=[len(peer.ids(text)) for text in wanted])

    def log_p(clip: Clip, before: str, words: str) -> list[float]:
        ids, count = torch.tensor([peer.ids(before + words)]), len(peer.ids(words))
        logits = peer.model(ids, pixel_values=peer.pixels(clip), logits_to_keep=count + 1).logits[0, :-1]
        return logits.log_softmax(-1)[range(count), ids[0, -count:]].tolist()

    whole, closed, likelihood = frames(ours["instruction"]["frame_index"]), [], []
    for clip in map(whole.prefix, range(1, FRAMES + 1)):
        video = "".join(peer.blocks(clip)) + "\n\n"
        closed += log_p(clip, chat(video.removeprefix("<|im_start|>User: ") + statement(TASK)), " True")
        likelihood.append(np.mean(log_p(clip, video + statement(TASK).split(f" {TASK}")[0], f" {TASK}")))
    yield parity("gvl-chat-template", distance(ours["chat-template"]["curves"]["real"], closed), 0.002)
    yield parity("gvl-instruction", distance(ours["instruction"]["curves"]["real"], likelihood), 0.002)

    clip, options = frames([0, 5, 10]), ["--model", SMALL, "--image-size", SIDE, "--precision", "f32"]
    stream = b"".join(b"P6 %d %d 255\n" % image.size + image.tobytes() for image in clip.images)
    command = [binary(), "score", "-", "--follow", "--json", "--task", TASK, *options]
    lines = subprocess.check_output(list(map(str, command)), input=stream).splitlines()
    afresh = [peer.afresh(clip.prefix(count))[0] for count in (1, 2, 3)]
    yield parity("gvl-follow", distance([json.loads(line)["log_p_true"] for line in lines], afresh), 0.002)

    # The files' names do not say which episode each is of, so both sides are sorted.
    with tempfile.TemporaryDirectory() as out:
        execute("awr", "annotate", DEMO, "--out", out, "--episodes", "0-7", "--max-frames", 2, *options)
        said = sorted(json.loads(file.read_text())[0] for file in Path(out).glob("annotations/endings/*"))
        table = pq.read_table(f"{out}/progress.parquet").to_pandas()
    question = chat("Is the red cube on the blue circle? Answer yes or no.", {"type": "image"})
    question, odds = question.replace("<image>", image), []
    for first in table["index"][table.frame_index == 0]:
        yes, no = (log_p(frames([first]), question, word)[0] for word in (" Yes", " No"))
        odds.append(yes - no)
    yield parity("gvl-ending", distance(said, sorted(odds)), 0.002)


def qwen() -> Iterator[Result]:
    peer = reference(random_qwen.configure("tiny", tied=False))
    with tempfile.TemporaryDirectory() as folder:
        peer.save(Path(folder))
        ours = evaluate(folder, "gvl")["gvl"]
    image = random_qwen.START + random_qwen.IMAGE + random_qwen.END
    text = f"<|im_start|>user\n{gvl_prompt(image)}<|im_end|>\n<|im_start|>assistant\n"
    # The published preprocessor_config.json has these.
    as_published = dict(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    images = frames([0, *ours["shuffled"]]).images
    inputs = peer.processor(text=[text], images=images, return_tensors="pt", **as_published)
    wanted = reply(peer.model, peer.processor.tokenizer, "<|im_end|>", **inputs)
    yield parity("gvl-qwen3-vl", ours["replies"][0] != wanted, 0, characters=len(wanted))


def run() -> Iterator[Result]:
    with torch.inference_mode():
        yield from smolvlm()
    yield from qwen()
