"""Our downloads and huggingface_hub's share one cache. The error counts the files where they disagree."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download

from harness.binaries import binary
from harness.results import Result, parity

MODEL = "facebook/dinov2-small"
FILES = ["config.json", "model.safetensors"]


def ours(cache: str, offline: bool) -> list[str]:
    env = os.environ | {"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": str(int(offline))}
    return subprocess.check_output([binary("fetch_model"), MODEL, *FILES], env=env, text=True).splitlines()


def theirs(cache: str, offline: bool) -> list[str]:
    return [hf_hub_download(MODEL, name, cache_dir=cache, local_files_only=offline) for name in FILES]


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as our_cache, tempfile.TemporaryDirectory() as their_cache:
        our_files, their_files = ours(our_cache, offline=False), theirs(their_cache, offline=False)
        found = theirs(our_cache, offline=True) + ours(their_cache, offline=True)
        yield parity("hub-cache", sum(a != b for a, b in zip(found, our_files + their_files, strict=True)), 0)
        pairs = zip(our_files, their_files, strict=True)
        yield parity("hub-contents", sum(Path(a).read_bytes() != Path(b).read_bytes() for a, b in pairs), 0)
