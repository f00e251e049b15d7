"""An empirical audit: can a coordinator tell a site with a planted patient from one without?

The requests are chosen so that the patient fills every clipping bound. The judge sees only the
noisy replies, and its error rates give a lower confidence bound on the ε that the site really has.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta, norm

from causalrff.common.models.format1.scaling import Scaling
from causalrff.common.privacy.accounting import epsilon_of
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.private import census, gradients, scores
from causalrff.common.queries.private.allowed import releases_for
from causalrff.common.queries.private.features import PrivateBasis, Waves
from causalrff.common.queries.rows import Rows
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import MemoryFederation

EPSILON, DELTA = 8.0, 1e-6
FALSE_ALARM = 1e-6

STUDY = Study.model_validate(
    {
        "name": "audit",
        "confounding": "measured",
        "treatment": {"column": "w"},
        "outcome": {"column": "y", "type": "binary"},
        "covariates": {"x": {"type": "continuous", "min": -1, "max": 1}},
        "privacy": {"epsilon": EPSILON, "delta": DELTA},
    }
)
WITHOUT = Cohort(np.zeros((1, 1)), np.zeros(1), np.zeros(1), (0, 0))
WITH = Cohort(np.array([[0.0], [1.0]]), np.array([0.0, 1.0]), np.array([0.0, 1.0]), (0, 0))


@dataclass(frozen=True)
class Verdict:
    epsilon: float  # the lower confidence bound
    seen: float  # the ε that the error rates suggest


def _rounds():
    """Every reply that one run may have, in order."""
    half, tiny = np.array(0.5), np.array(1e-3)
    scaling = Scaling(np.array([0]), np.zeros(1), np.ones(1), half, half, half)
    basis = PrivateBasis(scaling, Waves(np.zeros((1, 0)), np.zeros(0)), np.eye(2)[1:], np.eye(2)[0])
    # The model is sure that the patient is untreated and has no event.
    model = basis, np.array([[-9.0, 0], [0, 0]]), np.array([-9.0, 0]), np.array(0.0)
    radii = np.sqrt([2 * (1 + 1.5**2), 2])
    scan = gradients.ScanRequest(*model, Waves(np.ones((1, 1)), np.zeros(1)), tiny, tiny)
    ranges = scores.Ranges(*np.array([[0, 5], [-1, 1], [-1, 1], [0, 1.0]]), np.array(1.0))
    requests = {
        "count": census.Unasked(),
        "tally": census.Unasked(),
        "locate": census.Window(np.zeros(1), np.ones(1)),
        "gauge": census.Window(np.zeros(1), np.ones(1)),
        "correlate": census.CorrelateRequest(scaling, np.array(1.0)),
        "descend": gradients.DescendRequest(*model, tiny, radii, np.array(0)),
        "curvature": gradients.CurvatureRequest(basis, np.array(1.0)),
        "bend": scan,
        "scan": scan,
        "score": scores.PrivateScoreRequest(*model, ranges),
    }
    return [(r, requests[r.name]) for r in releases_for(STUDY) for _ in range(r.max_rounds)]


def audit(trials: int) -> Verdict:
    """From `trials` whole runs with the patient, and as many without."""
    rounds = _rounds()

    def flat(replies):
        return np.concatenate([a.ravel() for reply in replies for a in reply.arrays().values()])

    def exact(cohort):
        return [
            release.compute(Rows(STUDY.model_copy(update={"sites": ("a",)}), cohort, "a"), request)
            for release, request in rounds
        ]

    absent, present = flat(exact(WITHOUT)) / UNIT, flat(exact(WITH)) / UNIT
    sds = [
        np.full(array.size, release.noise(STUDY).get(name, 1.0))
        for (release, _), reply in zip(rounds, exact(WITH), strict=True)
        for name, array in reply.arrays().items()
    ]
    direction = (present - absent) / np.concatenate(sds) ** 2

    def seems_present(cohort):
        site = MemoryFederation(STUDY, {"site": cohort})
        seen = flat(site.ask(release, {"site": request})["site"] for release, request in rounds)
        return direction @ (seen - (absent + present) / 2) > 0

    errors = sum(seems_present(WITHOUT) + 1 - seems_present(WITH) for _ in range(trials))
    worst = beta.ppf(1 - FALSE_ALARM, errors + 1, 2 * trials - errors)
    # Under μ-Gaussian privacy, no test's two error rates average less than Φ(−μ/2).
    rates = worst, max(errors, 0.5) / (2 * trials)
    return Verdict(*(epsilon_of(max(-2 * norm.ppf(rate), 0), DELTA) for rate in rates))
