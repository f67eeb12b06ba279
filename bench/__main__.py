"""Runs benchmarks by area, as in `python -m bench load compaction:spark`, and prints the ratios, worst first."""

import importlib
import pkgutil
import sys
from pathlib import Path

from bench.harness import Bench, Result, format_results


def main(selections: list[str]) -> None:
    """A selection is an area, or area:text for only the entries whose function name holds the text."""
    areas = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    results: list[Result] = []
    for selection in selections or [area for area in areas if area != "__main__"]:
        area, _, name_filter = selection.partition(":")
        for name, entry in list(vars(importlib.import_module(f"bench.{area}")).items()):
            if name.startswith("bench_") and name_filter in name:
                with Bench() as bench:
                    entry(bench)
                    results += bench.results
    if not results:
        sys.exit(f"no benchmark matches {selections}")
    print("\n" + format_results(results))


main(sys.argv[1:])
