"""An empirical audit: can a coordinator tell a site with a planted patient from one without?

The requests are chosen so that the patient fills every clipping bound. The judge sees only the
noisy replies, and its error rates give a lower confidence bound on the ε that the site really has.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import beta, norm

from causalrff.common.privacy.accounting import epsilon_of
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Record
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Privacy, Study
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation

EPSILON, DELTA = 8.0, 1e-6
FALSE_ALARM = 1e-6

STUDY = Study.model_validate(
    {
        "name": "audit",
        "sites": ["a"],
        "confounding": "measured",
        "treatment": {"column": "w"},
        "outcome": {"column": "y", "type": "binary"},
        "covariates": {"x": {"type": "continuous", "min": -1, "max": 1}},
        "privacy": {"epsilon": EPSILON, "delta": DELTA},
    }
)
WITHOUT = Cohort(np.zeros((1, 1)), np.zeros(1), np.zeros(1), (0,))
WITH = Cohort(np.array([[0.0], [1.0]]), np.array([0.0, 1.0]), np.array([0.0, 1.0]), (0,))


@dataclass(frozen=True)
class Verdict:
    epsilon: float  # the lower confidence bound
    seen: float  # the ε that the error rates suggest


def last_requests(study: Study, cohort: Cohort, epsilon: float = 1e4) -> dict[str, Record]:
    """The last request for each query in a `study` of one `cohort`, at this `epsilon`."""
    seen = {}

    class Recording(MemoryFederation):
        def ask(self, query, requests):
            seen[query.name] = requests["a"]
            return super().ask(query, requests)

    study = study.model_copy(update={"privacy": Privacy(epsilon=epsilon, delta=DELTA)})
    estimate(Recording(study, {"a": cohort}), lambda *_: None)
    return seen


def _rounds():
    """Every reply that one run may have, with scales so large that any row is clipped."""
    x, draws = np.split(np.random.default_rng(0).random((300, 3)), [1], axis=1)
    requests = last_requests(STUDY, Cohort(2 * x - 1, *(draws < 0.3).T * 1.0, (0,)))
    describe, fit, pursue, score = map(requests.get, ("describe", "fit", "pursue", "score"))
    requests |= {
        "describe": replace(describe, scale=describe.scale / 10),
        "fit": replace(fit, scales=10 * fit.scales, gains=10 * fit.gains),
        "pursue": replace(pursue, length=pursue.length / 1000),
        "score": replace(score, scales=10 * score.scales),
    }
    return [(q, requests[q.name]) for q in queries_for(STUDY).values() for _ in range(q.max_rounds)]


def audit(trials: int) -> Verdict:
    """From `trials` whole runs with the patient, and as many without."""
    rounds = _rounds()

    def flat(replies):
        return np.concatenate([a.ravel() for reply in replies for a in reply.arrays().values()])

    def exact(cohort):
        return [query.compute(Rows(STUDY, cohort, "a"), request) for query, request in rounds]

    absent, present = flat(exact(WITHOUT)) / UNIT, flat(exact(WITH)) / UNIT
    sds = [
        np.full(array.size, query.noise(STUDY, request).get(name, 1.0))
        for (query, request), reply in zip(rounds, exact(WITH), strict=True)
        for name, array in reply.arrays().items()
    ]
    direction = (present - absent) / np.concatenate(sds) ** 2

    def seems_present(cohort):
        site = MemoryFederation(STUDY, {"a": cohort})
        seen = flat(site.ask(query, {"a": request})["a"] for query, request in rounds)
        return direction @ (seen - (absent + present) / 2) > 0

    errors = sum(seems_present(WITHOUT) + 1 - seems_present(WITH) for _ in range(trials))
    worst = beta.ppf(1 - FALSE_ALARM, errors + 1, 2 * trials - errors)
    # Under μ-Gaussian privacy, no test's two error rates average less than Φ(−μ/2).
    rates = worst, max(errors, 0.5) / (2 * trials)
    return Verdict(*(epsilon_of(max(-2 * norm.ppf(rate), 0), DELTA) for rate in rates))
