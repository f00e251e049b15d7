"""A vote whose total shows only that somebody objected."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record


@dataclass(frozen=True, eq=False)
class Votes(Record):
    against: Array  # (questions,): 0, or a random number, which hides how many sites voted

    @classmethod
    def cast(cls, rows: Rows, subject: bytes, against: Array) -> Self:
        """Those of the site with these `rows`, `against` some questions on the digest `subject`."""
        random = rows.random("vote", int.from_bytes(subject))
        return cls(np.where(against, random.integers(-(2**63), 2**63, len(against)), 0))
