"""The privacy ledger in words."""

from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.ledger import OverBudget, total_epsilon
from causalrff.client.site.policy import Policy, read_policy
from causalrff.common.study.plan import Study


def cost_of(site: SiteFolder, study: Study) -> list[str]:
    """What one more run of `study` would do to the budget of `site`. No lines for a plain plan."""
    if study.privacy is None:
        return []
    policy = read_policy(site.policy_file)
    before, after = _spent(site, policy), site.ledger.total_with(study, policy)
    cost = f"Privacy: each run costs ε = {after - before:.4g}. Spent so far: {before:.4g}."
    try:
        site.ledger.check(study, policy)
    except OverBudget as fault:
        return [cost, f"The policy refuses it: {fault}."]
    return [cost, f"After one run: {_standing(after, policy)}"]


def statement(site: SiteFolder) -> list[str]:
    """Every charge at `site`, and the total. No lines if it has nothing to do with privacy."""
    policy, charges = read_policy(site.policy_file), site.ledger.charges()
    if not charges and policy.max_epsilon is None:
        return []
    lines = [f"Privacy, at δ = {policy.max_delta:g}: {_standing(_spent(site, policy), policy)}"]
    for charge in charges:
        state = "spent" if charge.ended else f"held while it is open ({charge.share:.0%} used)"
        lines.append(
            f"  run {charge.run}, plan {charge.plan[:12]}: ε = {charge.epsilon:.4g} {state}"
        )
    joined = site.database.rows("SELECT id FROM runs WHERE fingerprint IS NOT NULL")
    if len(joined) > len(charges):
        lines.append("  Studies without [privacy] have run here too. No ε covers what they sent.")
    return [*lines, ""]


def _spent(site: SiteFolder, policy: Policy) -> float:
    return total_epsilon(site.ledger.charges(), policy.max_delta)


def _standing(spent: float, policy: Policy) -> str:
    if policy.max_epsilon is None:
        return f"ε = {spent:.4g} spent, and the policy sets no max_epsilon."
    left = round(max(policy.max_epsilon - spent, 0), 6)
    return f"ε = {spent:.4g} spent of {policy.max_epsilon:g}, and {left:.4g} left."
