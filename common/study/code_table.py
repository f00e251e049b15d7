"""Which codes each of some patients has, as a sparse table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from causalrff.common.records import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class CodeTable:
    names: tuple[str, ...]  # sorted
    has: "csr_array"  # (names + 1, rows), of ones. The last line is for any other name.
    unmatched: int = 0  # the ids that have codes, and are in no row of the patients' table

    def places(self, names: Sequence[str]) -> Array:
        """The line of `has` for each of these `names`."""
        known = {name: at for at, name in enumerate(self.names)}
        return np.array([known.get(name, len(known)) for name in names], np.int64)

    @property
    def patients(self) -> Array:
        """(names + 1,): how many have each code."""
        return np.diff(self.has.indptr).astype(np.int64)

    @property
    def counts(self) -> Array:
        """(rows,): how many codes each has."""
        return np.bincount(self.has.indices, minlength=self.has.shape[1])

    def covariates(self, chosen: Sequence[str]) -> Array:
        """(rows, 1 + chosen): each one's number of codes, and then the `chosen` codes."""
        return np.column_stack([self.counts, self.has[self.places(chosen)].toarray().T])

    def hashes(self) -> Array:
        """(rows,), uint64: a hash of each one's set of codes."""
        digests = (hashlib.sha256(name.encode()).digest()[:8] for name in self.names)
        return np.asarray(self.has[:-1].T @ np.frombuffer(b"".join(digests), "<u8"))
