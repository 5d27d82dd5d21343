"""Molmo2, from frames and text to log p(True). The weights are random."""

from collections.abc import Iterator

from harness.results import Result
from peers.vlm import molmo2
from peers.vlm.reference import compare


def run() -> Iterator[Result]:
    yield from compare("molmo2", molmo2.reference())
