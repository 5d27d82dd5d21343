"""maturin, with the assembly that decodes AV1 faster wherever nasm is installed."""

import shutil
from typing import Any

import maturin
from maturin import *  # noqa: F403  (the other hooks)


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    arguments = list(maturin.get_maturin_pep517_args(config_settings))
    if shutil.which("nasm"):
        arguments += ["--features", "gpu,awr-data/av1-asm"]
    return maturin.build_wheel(wheel_directory, {"maturin.build-args": arguments}, metadata_directory)
