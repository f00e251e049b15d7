"""Fit named worlds, and print one line for each. Nothing is kept, and no page is written.

python -m benchmarks.quick rules 'wards*' transfer --studies 20 --jobs 2 --baselines
"""

import argparse
import sys
import traceback
from fnmatch import filter as matching

import numpy as np

from benchmarks.named_worlds import GROUPS, WORLDS, seeds
from benchmarks.reference import kept, reference
from benchmarks.store import Figures, column, computed
from benchmarks.studies import Summary, study
from benchmarks.worlds import REPORTING_SEED

# Each column's heading, its figure in a Summary, and its format.
COLUMNS = {
    "studies": ("studies", "d"),
    "bias": ("bias", "+.3f"),
    "bias/SE": ("relative_bias", "+.2f"),
    "|error|": ("mean_error", ".3f"),
    "SD": ("spread", ".3f"),
    "SE/SD": ("relative_width", ".2f"),
    "cover": ("coverage", ".0%"),
    "√PEHE": ("pehe", ".3f"),
    "patients": ("patients", ".0%"),
    "seconds": ("seconds", ".1f"),
    "rounds": ("rounds", ".0f"),
}


def _line(name: str, cells: list[str], remarks: list[str]) -> str:
    return f"{name:<22}{' '.join(cell.rjust(8) for cell in cells)}  {'; '.join(remarks)}".rstrip()


def _report(name: str, runs: list[Figures], remarks: list[str]) -> None:
    found = Summary.of(runs)
    values = [(getattr(found, figure), style) for figure, style in COLUMNS.values()]
    cells = ["-" if np.isnan(value) else format(value, style) for value, style in values]
    if np.isnan(found.bias):
        tests = np.array(column(runs, "heterogeneity_p"), float)
        span = f"heterogeneity p {tests.min():.3f} to {tests.max():.3f}"
        remarks = [*remarks, f"estimate {found.estimate:.3f}", span]
    if found.without_interval:
        remarks = [*remarks, f"{found.without_interval} without an interval"]
    print(_line(name, cells, remarks), flush=True)


def _world(name: str, options: argparse.Namespace) -> None:
    chosen = seeds(name, options.first_seed, options.studies)

    def runs(**plan: object) -> list[Figures]:
        cases = [{"world": name, "seed": seed, "plan": plan} for seed in chosen]
        return list(computed(study, cases, options.jobs))

    def pehe(found: list[Figures]) -> float:
        return float(np.mean(column(found, "pehe")))

    own, remarks = runs(), []
    others = {t: runs(model={"transfer": t}) for t in ("pooled", "none") if options.baselines}
    if others:
        remarks.append(f"{pehe(own) / min(map(pehe, others.values())):.2f} of the better baseline")
    if all(("release", name, s) in kept("release") for s in chosen):
        remarks.append(f"{pehe(own) / pehe(reference('release', name, chosen)):.2f} of the release")
    _report(name, own, remarks)
    for transfer, found in others.items():
        _report(f"  {transfer}", found, [])


def _named(pattern: str) -> list[str]:
    if names := list(GROUPS.get(pattern, ())) or matching(WORLDS, pattern):
        return names
    raise argparse.ArgumentTypeError(f"no world is called {pattern!r}. --help lists them.")


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more.")
    return int(text)


def main(arguments: list[str]) -> int:
    """Run the command with these `arguments`. The status is 1 if any study failed."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.quick",
        description=__doc__,
        epilog="\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("worlds", nargs="+", type=_named, metavar="WORLD", help="a name, a pattern or a group")
    add("--studies", type=_count, default=10)
    add("--first-seed", type=int, default=0, help=f"choose constants below {REPORTING_SEED} only")
    add("--jobs", type=_count, default=1)
    add("--baselines", action="store_true", help='also fit with transfer "pooled" and "none"')
    options, status = parser.parse_args(arguments), 0
    print(_line("world", list(COLUMNS), []), flush=True)
    for name in dict.fromkeys(name for names in options.worlds for name in names):
        try:
            _world(name, options)
        except Exception:
            # One world's fault should not cost the figures of the others.
            traceback.print_exc()
            print(_line(name, [], ["failed"]), flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
