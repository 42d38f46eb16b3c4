"""Measure the coverage of each interval, and the false alarms and power of each verdict.

    python -m benchmarks.intervals [MODULE ...] [--draws N]

The simulations are the modules of benchmarks/known_truth/. The exit status is 1 if a rate misses
its target by more than twice its error.
"""

import argparse
import importlib
import pkgutil

from benchmarks import known_truth


def main() -> int:
    found = pkgutil.iter_modules(known_truth.__path__)
    names = [module.name for module in found if not module.name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--draws", type=int, default=400, help="simulated test sets for each row")
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(names):
        parser.error(f"no such module: {', '.join(sorted(unknown))}")

    failed = False
    print("| What | Kind | Nominal % | Measured % | On target |\n|---|---|---|---|---|")
    for name in arguments.modules or names:
        for row in importlib.import_module(f"{known_truth.__name__}.{name}").rows(arguments.draws):
            nominal = "" if row.nominal is None else f"{100 * row.nominal:.0f}"
            measured = f"{100 * row.measured:.1f} ± {100 * row.error:.1f}"
            verdict = "yes" if row.on_target else "NO" if row.clearly_off_target else "within error"
            print(f"| {row.name} | {row.kind} | {nominal} | {measured} | {verdict} |", flush=True)
            failed |= row.clearly_off_target
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
