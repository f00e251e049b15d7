"""Outcomes under censoring, whose mean is right if either the event's or censoring's model is.

With R the risk, S survival from all causes, G the probability of being uncensored and c its
hazard, a patient censored at u can expect Q(u) = (R(t) − R(u))/S(u). One who leaves at T has

    Y*(t) = 1[event by t]/G(T) + 1[censored before t]·Q(T)/G(T) − ∫ Q(u)·c(u)/G(u) du.

By parts, Y*(t) − R(t) = ∫ (1/G)·[(1 − Q)·dM₁ − Q·dM₂], where M₁ and M₂ count the event and the
competing one, less their hazards. That form is used here. Its mean is zero under the event's model
for any weight in place of 1/G, so the weight can be bounded.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.models.hazards import Hazards, grown, time_within, widths
from causalrff.common.records import Array


@dataclass(frozen=True, eq=False)
class CensoredRows:
    """Some patients in their own arms. Each array is (rows, intervals), or else (rows,)."""

    hazards: Hazards
    censoring: Array  # its hazard
    uplift: Array  # a further factor on 1/G
    time: Array
    had_event: Array
    had_competing: Array

    def swapped(self) -> "CensoredRows":
        """With the competing event for the event."""
        same = self.censoring, self.uplift, self.time
        return CensoredRows(self.hazards.swapped(), *same, self.had_competing, self.had_event)

    def risks(self) -> Array:
        """(rows, intervals): Y* at the end of each."""
        model, stay = self.hazards, self._stay
        before, surviving = model.risk[:, :-1], model.survival[:, :-1]
        # Q = R(t)/S − R/S, so each of the two is summed over the intervals once for every t.
        last = self._at_exit / (surviving * np.exp(-model.total * stay))
        risk_at_exit = before + surviving * model.event * grown(-model.total, stay)
        met = self._weight * grown(self.censoring + model.total, stay)
        odds = self._at_exit * self.had_event[:, None] + last * risk_at_exit
        odds -= met * (model.total * before / surviving + model.event)
        inverse = last - met * model.total / surviving
        risks = model.risk[:, 1:]
        return np.asarray(risks + np.cumsum(odds, axis=1) - risks * np.cumsum(inverse, axis=1))

    def time_lost(self) -> Array:
        """(rows,): ∫Y*(t) dt up to the horizon."""
        model, stay, share = self.hazards, self._stay, self.hazards.event_share
        left = model.ends[-1] - np.append(0, model.ends[:-1])
        # V is the time that a survivor can expect to lose. Within an interval, V′ = b·eʰᵘ − share.
        to_lose = model.time_lost[:, -1:] - model.time_lost[:, :-1] - left * model.risk[:, :-1]
        to_lose /= model.survival[:, :-1]
        bend = model.total * to_lose - model.event * left + share
        at_exit = to_lose + bend * grown(model.total, stay) - share * stay
        jump = self._at_exit * (self.had_event[:, None] * (left - stay) - at_exit)
        drift = bend * grown(self.censoring + model.total, stay)
        drift -= share * grown(self.censoring, stay)
        return np.asarray(model.time_lost[:, -1] + np.sum(jump + self._weight * drift, axis=1))

    @cached_property
    def _stay(self) -> Array:
        return time_within(self.hazards.ends, self.time)

    @cached_property
    def _weight(self) -> Array:
        """At the start of each interval."""
        met = self.censoring * widths(self.hazards.ends)
        return np.asarray(self.uplift * np.exp(np.cumsum(met, axis=1) - met))

    @cached_property
    def _at_exit(self) -> Array:
        """The weight at either event, in the interval that holds it, and otherwise zero."""
        ends = self.hazards.ends
        holds = np.equal.outer(np.searchsorted(ends[:-1], self.time), np.arange(len(ends)))
        holds &= (self.had_event | self.had_competing)[:, None]
        return np.asarray(holds * self._weight * np.exp(self.censoring * self._stay))
