"""Terms that are proposed for the nuisance models."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.terms import TERM_WIDTH, Terms
from causalrff.common.records import Array, Record


@dataclass(frozen=True, eq=False)
class Candidates(Record):
    terms: Terms
    model: Array  # (terms,): the index of the nuisance model that each is for

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        """All of the `parts`, in order."""
        table = np.vstack([np.zeros((0, TERM_WIDTH), np.int64), *(p.terms.table for p in parts)])
        return cls(Terms(table), np.concatenate([np.zeros(0, np.int64), *(p.model for p in parts)]))

    def take(self, at: Array) -> "Candidates":
        """Those `at` these indices."""
        return Candidates(Terms(self.terms.table[at]), self.model[at])
