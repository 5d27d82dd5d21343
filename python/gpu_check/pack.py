"""Puts all that the check needs, but for PyTorch and transformers, in one small folder."""

import argparse
import shutil
import subprocess
from pathlib import Path

from harness import synthetic
from harness.binaries import ROOT, TARGET, binary

LIMIT = 60_000_000


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check pack")
    parser.add_argument("folder", type=Path)
    parser.add_argument("binary", nargs="?", help="a built awr, or `cpu` for the one without CUDA")
    args = parser.parse_args()
    folder: Path = args.folder
    if (folder / "awr.xz").exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        parser.error(f"{folder} holds other files; name a new folder")
    if not args.binary:
        subprocess.run([ROOT / "scripts/cuda", "build"], check=True)
    awr = binary() if args.binary == "cpu" else args.binary or TARGET / "cuda/awr"

    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", folder / "awr", awr], check=True)
    subprocess.run(["xz", "--threads=0", "-3", folder / "awr"], check=True)
    shutil.copy(ROOT / "scripts/gpu-check", folder)
    for package in ("gpu_check", "harness", "peers"):
        shutil.copytree(ROOT / "python" / package, folder / package, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(ROOT / "crates/awr-vlm/tests/fixtures", folder / "models")
    # Four episodes are also scored for the signal check. With eight, the model would be asked how each ends.
    synthetic.write(folder / "long", episodes=7, frames=984, size=(480, 640))
    # Episodes with the same video would share a file of scores, by whose times they are timed.
    for i, video in enumerate(sorted(folder.glob("long/videos/*/*"))[1:]):
        synthetic.write_video(video, 984, 480, 640, 100 + 10 * i)
    synthetic.write(folder / "short", episodes=2, frames=64, cameras=2, size=(480, 640))

    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder}: {size / 1e6:.1f} MB")
    if size > LIMIT:
        raise SystemExit(f"the bundle is over {LIMIT // 10**6} MB")


if __name__ == "__main__":
    main()
