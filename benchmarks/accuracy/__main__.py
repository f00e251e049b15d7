"""Measure whatever out/benchmarks lacks, rewrite the page, and fail if a target is missed."""

import argparse
import sys
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.accuracy import (
    arms,
    claims,
    confounding,
    families,
    hard,
    ihdp,
    public,
    questions,
    scale,
    shift,
    survival,
)
from benchmarks.pages import fill

MODULES = (ihdp, families, public, hard, confounding, shift, scale, survival, questions, arms)
MODULES += (claims,)


def main() -> None:
    sections = {module.__name__.rpartition(".")[2]: module.section for module in MODULES}
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all: {' '.join(sections)}")
    parser.add_argument(
        "--studies", type=int, default=hard.STUDIES, help="of each hard or survival world"
    )
    options, targets = parser.parse_args(), []
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is called {min(unknown)!r}. Choose from {', '.join(sections)}.")
    sections["hard"] = partial(hard.section, options.studies)
    sections["survival"] = partial(survival.section, options.studies)
    for name in options.sections or sections:
        with threadpool_limits(1):
            section = sections[name]()
        fill(section.page, section.blocks)
        print(*section.targets, sep="\n", flush=True)
        targets += section.targets
    sys.exit("\n".join(str(target) for target in targets if not target.met) or None)


if __name__ == "__main__":
    main()
