"""The further questions: each estimate's bias and coverage, in small studies."""

import numpy as np

from benchmarks import question_worlds
from benchmarks.accuracy import Section, Target, on_every_core, reporting_seeds
from benchmarks.pages import signed, table
from benchmarks.store import Figures, column

STUDIES = 150
_HEADER = ["Estimate", "Studies", "Bias, in standard errors", "Width", "Coverage"]


def accuracy(block: str, lines: dict[str, list[Figures]]) -> Section:
    """The `block` with the bias and coverage of each of the `lines`, and their targets."""
    rows, targets = [], []
    for label, runs in lines.items():
        errors, std_errors, held = (
            np.array(column(runs, key), float) for key in ("error", "std_error", "held")
        )
        bias, width = errors.mean() / std_errors.mean(), std_errors.mean() / errors.std(ddof=1)
        rows.append([label, len(runs), signed(bias), f"{width:.2f}", f"{held.mean():.1%}"])
        targets.append(Target(f"{label}, bias in standard errors", bias, -0.5, 0.5))
        targets.append(Target(f"{label}, coverage", held.mean(), 0.92, 0.98))
    return Section({block: table(_HEADER, rows)}, targets)


def _estimands(count: int) -> Section:
    def runs(estimand: str, selection: float) -> list[Figures]:
        axes = {"estimand": [estimand], "selection": [selection], "seed": reporting_seeds(count)}
        return on_every_core("estimands", question_worlds.in_whom, **axes)

    lines = {"`atc`": runs("atc", 0.6), "`ato`, with poor overlap": runs("ato", 2.0)}
    return accuracy("estimands", lines)


def _target(count: int) -> Section:
    def runs(spread: float, bend: float) -> list[Figures]:
        axes = {"spread": [spread], "bend": [bend], "seed": reporting_seeds(count * 2 // 3)}
        return on_every_core("target", question_worlds.in_a_target, **axes)

    return accuracy("target", {"Shifted": runs(1.0, 0.0), "And narrower": runs(0.7, 0.3)})


def _external(count: int) -> Section:
    seeds = reporting_seeds(count)

    def runs(estimand: str, treated: list[int], controls: list[int], binary: bool) -> list[Figures]:
        axes = {"estimand": [estimand], "treated": [treated], "controls": [controls]}
        axes |= {"binary": [binary], "seed": seeds}
        return on_every_core("external", question_worlds.against_external_controls, **axes)

    survival = question_worlds.survival_against_external_controls
    lines = {
        "`att`: 120 against 800": runs("att", [120], [800], False),
        "`ate`: 150, 100 and 80 against 300 and 200": runs(
            "ate", [150, 100, 80], [300, 200], False
        ),
        "`att`, binary: 150 against 400 and 300": runs("att", [150], [400, 300], True),
        "`ate`, survival: 450 against 450": on_every_core("external-times", survival, seed=seeds),
    }
    return accuracy("external", lines)


def _new_site(count: int) -> Section:
    def runs(sites: int, spread: float) -> list[Figures]:
        axes = {"sites": [sites], "spread": [spread], "seed": reporting_seeds(count * 2 // 3)}
        return on_every_core("new-site", question_worlds.at_a_new_site, **axes)

    lines = {"3 sites, τ = 0.5": runs(3, 0.5), "6 sites, τ = 0.5": runs(6, 0.5)}
    return accuracy("new-site", lines | {"3 sites, τ = 0": runs(3, 0.0)})


def _targeting(count: int) -> Section:
    def runs(effect: float, slope: float, seeds: range) -> list[Figures]:
        axes = {"effect": [effect], "slope": [slope], "seed": seeds}
        return on_every_core("targeting", question_worlds.whom_to_treat, **axes)

    # Each world has seeds of its own, since the same noise would make their tests agree. The first
    # of the reporting seeds showed faults in the method, so they cannot judge it.
    seeds, fewer = reporting_seeds(4 * count)[count:], count * 2 // 3
    varied = runs(0.3, 1.0, seeds[:count])
    names = {"autoc": "`autoc`", "highest": "Highest fifth", "lowest": "Lowest fifth"}
    lines = {name: column(varied, key) for key, name in names.items()}
    gains = [each for each in column(varied, "gain") if each and not np.isnan(each["error"])]
    found, rows = accuracy("targeting", lines | {"The rule's gain, where there is one": gains}), []
    worlds = {
        "None": runs(0.0, 0.0, seeds[count:][:fewer]),
        "0.3 for all": runs(0.3, 0.0, seeds[-fewer:]),
    }
    for label, each in (worlds | {"0.3, and it varies": varied}).items():
        shares = {key: np.mean(column(each, f"{key}_rejects")) for key in ("autoc", "gain")}
        rows.append([label, len(each), *(f"{share:.0%}" for share in shares.values())])
        for key, share in shares.items() if label in worlds else ():
            found.targets.append(Target(f"effect {label}, {key} rejects", share, high=0.07))
    found.blocks["targeting-tests"] = table(["Effect", "Studies", "`autoc`", "The gain"], rows)
    return found


def section(count: int = STUDIES) -> Section:
    """From `count` studies of each world."""
    parts = [each(count) for each in (_estimands, _target, _external, _new_site, _targeting)]
    blocks = {name: text for part in parts for name, text in part.blocks.items()}
    return Section(blocks, [target for part in parts for target in part.targets])
