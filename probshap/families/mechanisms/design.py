"""A regression's design matrix, in which wide terms of indicators are kept sparse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.terms import Rows, Term

# A sparse product costs about as much as a dense one of this many times the entries.
_LEAST_SPARSITY = 6


@dataclass(frozen=True)
class Design:
    """Functions by rows. `is_sparse` says which of the two parts holds each function."""

    dense: np.ndarray
    indicators: sparse.csr_array
    is_sparse: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[Term], rows: Rows, count: int) -> "Design":
        flags = [_is_sparse(term) for term in terms]
        blocks = [_sparse_block(t, rows, count) for t, on in zip(terms, flags, strict=True) if on]
        return cls(
            tm.design([t for t, on in zip(terms, flags, strict=True) if not on], rows, count),
            sparse.vstack(blocks, "csr") if blocks else sparse.csr_array((0, count)),
            np.repeat(np.array(flags, bool), list(map(tm.width, terms))),
        )

    def __len__(self) -> int:
        return len(self.is_sparse)

    def joined(self, other: "Design") -> "Design":
        indicators = self.indicators
        if other.is_sparse.any():
            indicators = sparse.vstack([indicators, other.indicators], "csr")
        dense = np.vstack([self.dense, other.dense]) if len(self.dense) else other.dense
        return Design(dense, indicators, np.r_[self.is_sparse, other.is_sparse])

    def take(self, kept: np.ndarray) -> "Design":
        indicators = self.indicators
        if not (own := kept[self.is_sparse]).all():
            indicators = indicators[np.flatnonzero(own)]
        return Design(self.dense[kept[~self.is_sparse]], indicators, self.is_sparse[kept])

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        """`coefficients @ design`, for coefficients along the last axis."""
        total = coefficients[..., ~self.is_sparse] @ self.dense
        if self.is_sparse.any():
            total += coefficients[..., self.is_sparse] @ self.indicators
        return total

    def sums(self, weights: np.ndarray | sparse.csr_array) -> np.ndarray:
        """`weights @ design.T`, for weights of rows along the last axis."""
        found = np.empty((*weights.shape[:-1], len(self)))
        found[..., ~self.is_sparse] = weights @ self.dense.T
        if self.is_sparse.any():
            own = (self.indicators @ weights.T).T
            found[..., self.is_sparse] = own.toarray() if sparse.issparse(own) else own
        return found

    def gram(self, weights: np.ndarray) -> np.ndarray:
        rooted = self.dense * np.sqrt(weights)
        if not self.is_sparse.any():
            return rooted @ rooted.T
        own, indicators = self.is_sparse, (self.indicators * np.sqrt(weights)).tocsr()
        gram, cross = np.empty((len(self), len(self))), indicators @ rooted.T
        gram[np.ix_(~own, ~own)] = rooted @ rooted.T
        gram[np.ix_(own, own)] = (indicators @ indicators.T).toarray()
        gram[np.ix_(own, ~own)], gram[np.ix_(~own, own)] = cross, cross.T
        return gram

    def quadratic_forms(self, matrix: np.ndarray) -> np.ndarray:
        """`x @ matrix @ x` for the functions `x` of each row."""
        own = self.is_sparse
        left = matrix[np.ix_(~own, ~own)] @ self.dense
        if not own.any():
            return (left * self.dense).sum(axis=0)
        left += 2 * matrix[np.ix_(~own, own)] @ self.indicators
        by_row, inner = self.indicators.T.tocsr(), matrix[np.ix_(own, own)]
        parts = (by_row[start : start + 4096] for start in range(0, by_row.shape[0], 4096))
        within = np.concatenate([(part * (part @ inner)).sum(axis=1) for part in parts])
        return (left * self.dense).sum(axis=0) + within

    def squares(self) -> np.ndarray:
        """Each function's sum of squares."""
        found = np.empty(len(self))
        found[~self.is_sparse] = np.einsum("fr,fr->f", self.dense, self.dense)
        found[self.is_sparse] = self.indicators.power(2).sum(axis=1)
        return found


def _is_sparse(term: Term) -> bool:
    return np.prod([basis.width for basis in term if basis.is_indicator]) >= _LEAST_SPARSITY


def _sparse_block(term: Term, rows: Rows, count: int) -> sparse.csr_array:
    places, values = np.zeros((1, count), np.int32), np.ones((1, count))
    for basis in term:
        if basis.is_indicator:
            entry = basis.input.entry[rows]
            place, value = (
                basis.table.argmax(axis=1)[entry][None],
                basis.table.max(axis=1)[entry][None],
            )
        else:
            place, value = np.arange(basis.width)[:, None], basis.at(rows)
        places = (places[:, None] * basis.width + place).reshape(-1, count)
        values = tm.product([values, value])
    starts = np.arange(count + 1) * len(places)
    shape = tm.width(term), count
    return sparse.csc_array((values.T.ravel(), places.T.ravel(), starts), shape).tocsr()
