"""Each estimator's bias where its belief about confounding holds, and where it does not."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy import Section, Target, on_every_core, reporting_seeds
from benchmarks.pages import plus_minus, table
from benchmarks.store import Figures, column
from benchmarks.worlds import World, continuous, family_world, proxy_world


def _declared(world: World, role: str) -> World:
    return replace(world, covariates=continuous(len(world.covariates), role=role))


def _family(seed: int, **settings: float) -> World:
    return family_world(seed, [1000] * 3, [0] * 3, **settings)


WORLDS = {
    "Proxy world": proxy_world,
    "Mixed world, roles declared": lambda seed: proxy_world(seed, confounders=10),
    "Mixed world, all declared proxies": lambda seed: _declared(
        proxy_world(seed, confounders=10), "proxy"
    ),
    "Mixed world, all declared confounders": lambda seed: _declared(
        proxy_world(seed, confounders=10), "confounder"
    ),
    "6 correlated confounders taken for proxies": lambda seed: _family(seed, correlation=0.5),
    "20 confounders taken for proxies": lambda seed: _family(seed, inputs=20),
    "Randomised treatment": lambda seed: _family(seed, confounding=0),
}
SAMPLERS = ("variational", "metropolis")


def measure(world: str, seed: int, sampler: str = "variational") -> Figures:
    generated = WORLDS[world](seed)
    latent = generated.fit("latent", model={"sampler": sampler})
    effects = latent.effects | {"measured": generated.fit().effects["causalrff"]}
    biases = {key: effect.estimate - generated.average_effect for key, effect in effects.items()}
    model = latent.results.latent
    return biases | {"acceptance": model and model.acceptance_rate}


def section() -> Section:
    seeds = reporting_seeds(4)
    runs = on_every_core("confounding", measure, world=WORLDS, seed=seeds)
    estimates = {
        "crude": "crude",
        "measured": "`measured`",
        "doubly_robust": "doubly robust",
        "causalrff": "`latent`",
    }
    rows = [[w, *(plus_minus(column(runs, key, world=w)) for key in estimates)] for w in WORLDS]
    refined = on_every_core(
        "confounding", measure, world=["Proxy world"], seed=seeds, sampler=SAMPLERS[1:]
    )
    samplers = [
        ["`variational`", plus_minus(column(runs, "causalrff", world="Proxy world")), ""],
        ["`metropolis`", *(plus_minus(column(refined, k)) for k in ("causalrff", "acceptance"))],
    ]
    blocks = {
        "confounding": table(["World", *estimates.values()], rows),
        "samplers": table(["Sampler", "Bias", "Proposals accepted"], samplers),
    }
    bias = np.mean(column(runs, "causalrff", world="Proxy world"))
    return Section(blocks, [Target("hidden, bias", bias, -0.1, 0.1)])
