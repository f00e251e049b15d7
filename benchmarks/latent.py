"""The latent model's bias and coverage: `python -m benchmarks.latent STUDIES [WORLD ...]`."""

import sys

import numpy as np

from benchmarks.latent_worlds import LATENT_WORLDS
from benchmarks.pages import table

FIRST_SEED = 1000  # constants were chosen on the seeds below


def measure(name: str, seed: int) -> list[float]:
    """Both estimates' errors, the standard error, and three coverages, in one world."""
    world = LATENT_WORLDS[name](seed)
    result, truth = world.fit("latent"), world.average_effect
    found, plain = result.effects[result.primary], result.effects["doubly_robust"]
    own = [result.site_effects[site][result.primary] for site in world.names]
    sites = [
        each.ci_low <= site.effect.mean() <= each.ci_high
        for each, site in zip(own, world.sites, strict=True)
        if each.ci_low is not None
    ]
    new = result.model.predict(world.test.covariates, world.names[0])
    patients = (new.effect_low <= world.test.effect) & (world.test.effect <= new.effect_high)
    covered = found.ci_low <= truth <= found.ci_high, np.mean(sites), patients.mean()
    return [plain.estimate - truth, found.estimate - truth, found.std_error, *covered]


def main() -> None:
    studies, rows = int(sys.argv[1]), []
    for name in sys.argv[2:] or LATENT_WORLDS:
        runs = np.array([measure(name, FIRST_SEED + seed) for seed in range(studies)])
        plain, bias, error, *covered = runs.mean(axis=0)
        spread = runs[:, 1].std(ddof=1)
        figures = [f"{plain:+.3f}", f"{bias:+.3f} ± {spread / studies**0.5:.3f}"]
        figures += [f"{spread:.3f}", f"{error:.3f}", *(f"{each:.0%}" for each in covered)]
        rows.append([name, studies, *figures])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    headings = ["World", "Studies", "Doubly robust", "Latent", "SD", "Standard error"]
    print(table([*headings, "Average", "Sites", "Patients"], rows))


if __name__ == "__main__":
    main()
