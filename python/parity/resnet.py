"""The feature maps that `compact` reads, against torchvision's ResNet-18, relative to the largest value."""

import json
import tempfile
from collections.abc import Iterator

import torch
from torchvision.transforms.functional import normalize, to_tensor

from harness.binaries import execute
from harness.demo import VIDEO
from harness.results import Result, parity
from peers.policies.resnet import MODEL, resnet18
from peers.vlm.clips import distance, sample


@torch.no_grad()
def run() -> Iterator[Result]:
    trunk, errors = torch.nn.Sequential(*list(resnet18().children())[:6]).eval(), []
    # The second leaves a remainder at every halving.
    for side in (128, 81):
        image = sample(VIDEO, 1, last=0).stretched(side, side).images[0]
        pixels = normalize(to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        want = trunk(pixels[None]).permute(0, 2, 3, 1).flatten()
        with tempfile.NamedTemporaryFile(suffix=".png") as file:
            image.save(file.name)
            errors.append(distance(json.loads(execute("encode", MODEL, file.name).stdout), want) / want.max())
    yield parity("resnet", max(errors), 1e-4)
