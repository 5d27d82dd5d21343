"""awr's Rust code. It lies apart from the plugin, so that the `awr` command does not wait for PyTorch."""

import signal
import sys

from awr_native import rust


def main() -> int:
    # Python's own handler would keep Ctrl-C until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return rust.main(sys.argv)
