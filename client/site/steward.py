"""A steward's decisions, checked against the site's own files."""

from causalrff.client.site.consent import OpenOffer
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.ledger import OverBudget
from causalrff.client.site.policy import read_policy, refusal
from causalrff.client.transport.identity import Identity
from causalrff.common.errors import InputError
from causalrff.common.names import listed, quoted
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.proto.v1 import causalrff_pb2 as wire


def approve(site: SiteFolder, study: Study) -> Cohort:
    """Approve `study` at `site`, if it can run there, and give the rows that it would use."""
    if not study.sites:
        raise InputError(
            "the study names no sites, so it is not a plan that can be submitted. Ask its lead "
            "for the final file, or approve by the hash that `causalrff site pending` shows."
        )
    if (site.path / "identity.json").exists():
        name = Identity(site.path, "site").name
        if name not in study.sites:
            raise InputError(
                f"this site is {quoted(name)}; the study is for {listed(study.sites)}."
            )
    with site.approving(study):
        fingerprint = site.fingerprint(study)
        cohort = site.cohort(study, fingerprint)
        _check_policy(site, study, cohort, fingerprint)
    site.consent.approve(study, fingerprint)
    return cohort


def _check_policy(site: SiteFolder, study: Study, cohort: Cohort, fingerprint: bytes) -> None:
    policy = read_policy(site.policy_file)
    code, reasons = refusal(policy, study, cohort)
    try:
        site.ledger.check(study, policy)
    except OverBudget as fault:
        reasons = reasons or str(fault)
    mend = "Change the policy, or decline with `causalrff site withdraw`."
    if code == wire.TOO_SMALL:
        # The steward is willing, so the analyst may know this much, and need not wait.
        site.consent.note_too_small(study, fingerprint)
        mend = (
            "The analyst is told that this site is too small, and nothing else leaves. To take "
            "part after all, change the policy and approve again."
        )
    if reasons:
        raise InputError(f"{site.policy_file} refuses this study: {reasons}. {mend}")


def pending_offers(site: SiteFolder) -> list[tuple[OpenOffer, bool]]:
    """An offer of each plan that awaits approval at `site`, and whether it once had one."""
    automatic = read_policy(site.policy_file).approval == "automatic"
    pending = {}
    for offer in site.consent.open_offers():
        code = site.consent.standing(offer.run, None, automatic)
        if code == wire.READY or site.consent.too_small_on(offer.study.plan_hash):
            fingerprint = site.fingerprint(offer.study, offer.run)
            code = site.consent.standing(offer.run, fingerprint, automatic)
        if code in (wire.UNAPPROVED, wire.APPROVAL_OUTDATED):
            pending[offer.study.plan_hash] = offer, code == wire.APPROVAL_OUTDATED
    return list(pending.values())
