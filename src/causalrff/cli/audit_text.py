"""A site's audit log, for people and for programs."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from causalrff.cli.run_text import table
from causalrff.client.site.audit import AuditEntry
from causalrff.client.site.budget_text import statement
from causalrff.client.site.folder import SiteFolder
from causalrff.common.names import quoted
from causalrff.common.queries.codes.vocabulary import readable_names
from causalrff.common.storage.logs import moment
from causalrff.proto.arrays import from_bytes


@dataclass
class _PlanHistory:
    events: list[str] = field(default_factory=list)
    replies: Counter[tuple[str, str]] = field(default_factory=Counter)  # by run and query
    repeats: Counter[tuple[str, str]] = field(default_factory=Counter)
    masked: Counter[tuple[str, str]] = field(default_factory=Counter)
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, entry: AuditEntry) -> None:
        """Count or note one `entry` of the log."""
        key = entry.run, entry.subject
        if entry.event == "replied":
            self.replies[key] += 1
            self.masked[key] += entry.masked
            self.sizes[key] += len(entry.reply)
        elif entry.event == "repeated":
            self.repeats[key] += 1
        else:
            what = f"run {entry.run} " * bool(entry.run) + entry.event
            what += f": {entry.subject}" * (entry.event in ("refused", "ended"))
            self.events.append(f"{moment(entry.time)}  {what}")

    def lines(self) -> list[str]:
        """The plan's events, and a table of what was sent for it."""
        rows = [
            (*key, count, self.masked[key], self.repeats[key], f"{self.sizes[key]:,}")
            for key, count in self.replies.items()
        ]
        sent = table(("Run", "Query", "Replies", "Masked", "Sent again", "Bytes"), rows)
        return [*self.events, *(sent.splitlines() if rows else ["Nothing has left."])]


def summarise(site: SiteFolder) -> str:
    """Verify the audit log of `site`, and say what left for each plan and at what cost."""
    histories: defaultdict[str, _PlanHistory] = defaultdict(_PlanHistory)
    last = None
    for last in site.audit.verified():
        histories[last.plan].add(last)
    if last is None:
        return "\n".join([*statement(site), "The audit log is empty: nothing has left this site."])
    names = {plan.plan_hash: quoted(plan.name) for plan in site.consent.plans()}
    lines = []
    for plan, history in histories.items():
        lines.append(f"{names[plan]} (plan {plan[:12]})" if plan in names else "Unusable plans")
        lines += [*(f"  {line}" for line in history.lines()), ""]
    return "\n".join(
        [
            *lines,
            "A masked reply can be read only in a total with other sites'. The log has its numbers",
            "as they were before masking. Every other reply is this site's own figures.",
            "",
            *statement(site),
            f"The chain is verified and intact, up to entry {last.number:,}, whose hash is",
            last.hash,
            "Keep that hash elsewhere: it is what shows, later, that the log was not cut short.",
        ]
    )


def entry_json(entry: AuditEntry) -> str:
    """One `entry` as a line of JSON, with the reply's numbers written out."""
    arrays = from_bytes(entry.reply)
    numbers = {name: array.tolist() for name, array in arrays.items()}
    time = datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="seconds")
    line = vars(entry) | {"time": time, "masked": entry.masked, "reply": numbers}
    return json.dumps(line | readable_names(entry.subject, arrays))
