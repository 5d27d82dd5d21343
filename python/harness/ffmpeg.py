"""The ffmpeg on PATH."""

import subprocess

# As LeRobot's recorder encodes.
AV1 = "-c:v libsvtav1 -preset 12 -crf 30"


def ffmpeg(arguments: str) -> bytes:
    command = ["ffmpeg", "-nostdin", "-v", "error", *arguments.split()]
    return subprocess.run(command, check=True, capture_output=True).stdout
