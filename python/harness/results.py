"""What a case reports: one JSON line per result."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from typing import Any

Result = dict[str, object]
# Fields that may not exceed another, where a result has that other.
BOUNDS = {"error": "tolerance", "peak_mb": "limit_mb"}


def parity(case: str, error: float, tolerance: float, **more: object) -> Result:
    return {"case": case, "error": float(error), "tolerance": tolerance, **more}


def bench(case: str, ours_s: float, peer_s: float, peak_mb: float, **more: object) -> Result:
    return {
        "case": case,
        "ours_s": round(ours_s, 3),
        "peer_s": round(peer_s, 3),
        "ratio": round(peer_s / ours_s, 2),
        "peak_mb": round(peak_mb),
        **more,
    }


def failed(result: Mapping[str, Any]) -> bool:
    """A NaN fails too."""
    return not all(result[field] <= result[bound] for field, bound in BOUNDS.items() if bound in result)


def print_results(results: Iterable[Result]) -> int:
    """Gives the exit status."""
    stdout, bad = sys.stdout, False
    # The peers print as they load; stdout is for results alone.
    with redirect_stdout(sys.stderr):
        for result in results:
            print(json.dumps(result), file=stdout, flush=True)
            bad |= failed(result)
    return int(bad)
