"""Generated hospitals for the demo, whose true effects are known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from causalrff.common.errors import writing
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.results import Estimate, Results

ROWS = 600
# Each sign's usual value, and how far it moves with one standard deviation of severity.
SIGNS = {
    "pulse": (84, 8),
    "breathing_rate": (19, 2),
    "temperature": (37.6, 0.35),
    "oxygen_saturation": (92, -1.2),
    "white_cells": (11, 1.4),
    "urea": (8, 1.1),
}

INTRODUCTION = """\
Four generated hospitals give a drug that shortens a stay. Sicker patients get it more often, and
nobody records how sick they are: only six noisy signs. Three hospitals are alike, and west is not.
Each runs in its own process with its own file, and reaches the coordinator over gRPC.
"""

STUDY = """\
name = "demo"
sites = ["east", "north", "south", "west"]
confounding = "latent"

[treatment]
column = "drug"

[outcome]
column = "days_in_hospital"
type = "continuous"

[covariates]
""" + "".join(f'{sign} = {{ type = "continuous" }}\n' for sign in SIGNS)


@dataclass(frozen=True)
class Hospital:
    """How stays, and the effect of the drug on them, follow severity at one hospital."""

    usual_stay: float
    severity_days: float  # what one standard deviation of severity adds to the stay
    effect: float  # on average
    effect_slope: float  # in severity

    def patients(self, random: np.random.Generator) -> Array:
        """Rows of treatment, stay and each sign, drawn from `random`."""
        severity = random.standard_normal(ROWS)
        severity -= severity.mean()  # so that the average effect in these very rows is known
        signs = [
            usual + slope * (severity + 1.1 * random.standard_normal(ROWS))
            for usual, slope in SIGNS.values()
        ]
        drug = random.random(ROWS) < sigmoid(1.2 * severity)
        effect = self.effect + self.effect_slope * severity
        stay = self.usual_stay + self.severity_days * severity + drug * effect
        return np.column_stack([drug, stay + random.standard_normal(ROWS), *signs])


HOSPITALS = {
    "east": Hospital(12, 2, -1.5, -0.5),
    "north": Hospital(12, 2, -1.5, -0.5),
    "south": Hospital(12, 2, -1.5, -0.5),
    "west": Hospital(16, 1, 0.0, 0.8),
}


def write_demo_files(folder: Path) -> tuple[Path, dict[str, Path]]:
    """Write the study file and each hospital's CSV in `folder`, and give their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    random, header = np.random.default_rng(0), ",".join(["drug", "days_in_hospital", *SIGNS])
    files = {name: folder / f"{name}.csv" for name in HOSPITALS}
    for name, hospital in HOSPITALS.items():
        table = hospital.patients(random).round(1)
        with writing(files[name]):
            np.savetxt(files[name], table, "%g", ",", header=header, comments="")
    with writing(folder / "study.toml"):
        (folder / "study.toml").write_text(STUDY, "utf-8")
    return folder / "study.toml", files


def comparison(results: Results) -> str:
    """The true effects beside the estimates in `results`, as a table."""

    def line(name: str, truth: float, effects: dict[str, Estimate]) -> str:
        found = [effects[key].estimate for key in ("crude", "causalrff")]
        return f"{name:<14}" + "".join(f"{value:>+11.2f}" for value in (truth, *found))

    overall = float(np.mean([hospital.effect for hospital in HOSPITALS.values()]))
    return "\n".join(
        [
            "\nThe drug's effect on days in hospital",
            f"{'':<14}{'truth':>11}{'crude':>11}{'CausalRFF':>11}",
            *(line(name, h.effect, results.site_effects[name]) for name, h in HOSPITALS.items()),
            line("all", overall, results.effects),
        ]
    )
