"""The hidden states that calibration pools, against transformers, relative to the largest of them."""

import json
import tempfile
from collections.abc import Iterator

import torch
from transformers import AutoImageProcessor, AutoModel

from harness.binaries import execute
from harness.demo import VIDEO
from harness.results import Result, parity
from peers.vlm.clips import distance, sample

MODEL, LAYERS = "facebook/dinov2-small", [4, 8]


@torch.no_grad()
def run() -> Iterator[Result]:
    image = sample(VIDEO, 1, last=0).stretched(126, 126).images[0]
    pixels = AutoImageProcessor.from_pretrained(MODEL)(
        image, do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    states = AutoModel.from_pretrained(MODEL)(**pixels, output_hidden_states=True).hidden_states
    want = torch.cat([states[layer].flatten() for layer in LAYERS])
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        image.save(file.name)
        got = json.loads(execute("encode", MODEL, file.name, *LAYERS).stdout)
    yield parity("dinov2", distance(got, want) / want.abs().max(), 1e-4)
