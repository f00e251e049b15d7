"""The privacy ledger: what each run has cost the patients of this site, whatever its file holds."""

import math
from dataclasses import dataclass

from causalrff.client.site.policy import Policy
from causalrff.common.privacy.accounting import epsilon_of, mu_of
from causalrff.common.storage.durable import Database
from causalrff.common.study.plan import Privacy, Study

SCHEMA = """
CREATE TABLE IF NOT EXISTS spending (
    run TEXT PRIMARY KEY, plan TEXT, epsilon REAL, delta REAL, share REAL);
"""

_ROUNDING = 1 + 1e-9  # shares and costs are sums of floats; the noise has a larger margin


class OverBudget(Exception):
    """A run would cost more privacy than the policy, or its own plan, allows."""


@dataclass(frozen=True)
class Charge:
    """An open run holds its plan's whole cost, so that it can finish; an ended one, its use."""

    run: str
    plan: str
    privacy: Privacy
    share: float  # of the plan's μ², spent so far
    ended: bool

    @property
    def mu(self) -> float:
        """The cost as Gaussian differential privacy, in which runs compose exactly."""
        whole = mu_of(self.privacy.epsilon, self.privacy.delta)
        return whole * math.sqrt(self.share) if self.ended else whole

    @property
    def epsilon(self) -> float:
        """The cost as ε, at the plan's own δ."""
        if self.ended and self.share * _ROUNDING < 1:
            return epsilon_of(self.mu, self.privacy.delta)
        return self.privacy.epsilon


def total_epsilon(charges: list[Charge], delta: float) -> float:
    """The sum of the ε of `charges`, or their exact composition at `delta` if that is more.

    It is more only for plans that hide their cost in δ.
    """
    composed = epsilon_of(math.hypot(*(charge.mu for charge in charges)), delta)
    return max(math.fsum(charge.epsilon for charge in charges), composed)


class Ledger:
    """The privacy spent, as a site's `database` records it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def charges(self) -> list[Charge]:
        """What each private run has cost, oldest first."""
        rows = self._database.rows(
            "SELECT run, spending.plan, epsilon, delta, share, closed "
            "FROM spending LEFT JOIN runs ON run = id ORDER BY spending.rowid"
        )
        return [
            Charge(run, plan, Privacy(epsilon=epsilon, delta=delta), share, bool(closed))
            for run, plan, epsilon, delta, share, closed in rows
        ]

    def total_with(self, study: Study, policy: Policy, run: str = "") -> float:
        """The total ε under `policy` once this `run`, or a new one, holds the whole cost of
        `study`.
        """
        charges = [charge for charge in self.charges() if charge.run != run]
        if study.privacy:
            charges.append(Charge(run, study.plan_hash, study.privacy, 0.0, ended=False))
        return total_epsilon(charges, policy.max_delta)

    def check(self, study: Study, policy: Policy, run: str = "") -> None:
        """Raise `OverBudget` unless `policy` has room for this `run`, or a new one, of `study`."""
        if policy.max_epsilon is None or study.privacy is None:
            return
        if (total := self.total_with(study, policy, run)) > policy.max_epsilon * _ROUNDING:
            raise OverBudget(
                f"it would bring the privacy spent here to ε = {total:.4g}, and max_epsilon is "
                f"{policy.max_epsilon:g}"
            )

    def spend(self, run: str, study: Study, policy: Policy, share: float) -> None:
        """Charge a `run` of `study` for a reply that uses this `share` of its plan's budget.

        Raises `OverBudget` if the plan or the `policy` has no room. The charge is on the disk once
        any enclosing transaction ends.
        """
        assert study.privacy
        with self._database.transaction():
            self.check(study, policy, run)
            row = run, study.plan_hash, study.privacy.epsilon, study.privacy.delta
            self._database.rows("INSERT OR IGNORE INTO spending VALUES (?, ?, ?, ?, 0)", *row)
            self._database.rows("UPDATE spending SET share = share + ? WHERE run = ?", share, run)
            (spent,) = self._database.row("SELECT share FROM spending WHERE run = ?", run)
            if spent > _ROUNDING:
                raise OverBudget("the run has spent all that its plan allows")
