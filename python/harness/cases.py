"""Runs the cases of `parity` or `bench`. A case is a module there with a `run()` that yields results."""

import argparse
import importlib
import pkgutil

from harness.results import print_results


def main(package: str) -> int:
    modules = [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    known = {name.replace("_", "-"): f"{package}.{name}" for name in modules if name != "__main__"}
    parser = argparse.ArgumentParser(prog=f"scripts/{package}")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(known)}; by default all")
    cases = parser.parse_args().cases or known
    if unknown := [case for case in cases if case not in known]:
        parser.error(f"no case {', '.join(unknown)}; choose from {', '.join(known)}")
    return print_results(result for case in cases for result in importlib.import_module(known[case]).run())
