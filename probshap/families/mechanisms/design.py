"""A regression's design matrix, in which wide terms of indicators are kept sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.terms import Rows, Term

# A sparse product costs about as much as a dense one of this many times the entries.
_LEAST_SPARSITY = 6


@dataclass(frozen=True)
class DesignMatrix:
    """The values of basis functions at the training rows.

    Attributes
    ----------
    dense
        The dense functions by rows.
    places, values
        Rows by entries. A sparse term has the same number of entries in every row, and each entry
        has a value and a place among the sparse functions.
    is_sparse
        Which of all the functions are sparse.
    """

    dense: np.ndarray
    places: np.ndarray
    values: np.ndarray
    is_sparse: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[Term], rows: Rows, count: int) -> "DesignMatrix":
        places, values, start = [np.zeros((count, 0), np.uint32)], [np.zeros((count, 0))], 0
        for term in filter(_is_sparse, terms):
            term_places, term_values = _sparse_entries(term, rows, count)
            places.append((start + term_places.T).astype(np.uint32))
            values.append(term_values.T)
            start += tm.width(term)
        return cls(
            tm.design([term for term in terms if not _is_sparse(term)], rows, count),
            np.ascontiguousarray(np.hstack(places)),
            np.ascontiguousarray(np.hstack(values)),
            np.repeat(np.array(list(map(_is_sparse, terms)), bool), list(map(tm.width, terms))),
        )

    def __len__(self) -> int:
        return len(self.is_sparse)

    def joined(self, other: "DesignMatrix") -> "DesignMatrix":
        if not len(self):
            return other
        places, values = self.places, self.values
        if other._sparse_width:
            places = np.hstack([places, other.places + self._sparse_width])
            values = np.hstack([values, other.values])
        dense = np.vstack([self.dense, other.dense]) if len(other.dense) else self.dense
        return DesignMatrix(dense, places, values, np.r_[self.is_sparse, other.is_sparse])

    def take(self, kept: np.ndarray) -> "DesignMatrix":
        """The design of the functions in the mask `kept`, which must hold whole terms."""
        places, values, kept_sparse = self.places, self.values, kept[self.is_sparse]
        if not kept_sparse.all():
            entries = kept_sparse[places[0]]
            dropped_before = np.cumsum(~kept_sparse)[places[0, entries]].astype(np.uint32)
            places = places.compress(entries, axis=1) - dropped_before
            values = values.compress(entries, axis=1)
        return DesignMatrix(self.dense[kept[~self.is_sparse]], places, values, self.is_sparse[kept])

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor of each row."""
        total = coefficients[~self.is_sparse] @ self.dense
        if self._sparse_width:
            total += self._by_row @ coefficients[self.is_sparse]
        return total

    def sums(self, weights: np.ndarray | sparse.csr_array) -> np.ndarray:
        """Each function's weighted sum over the rows, which are the last axis of `weights`."""
        dense_sums = weights @ self.dense.T
        if not self._sparse_width:
            return dense_sums
        sums, sparse_sums = np.empty((*weights.shape[:-1], len(self))), weights @ self._by_row
        sums[..., ~self.is_sparse] = dense_sums
        sums[..., self.is_sparse] = (
            sparse_sums.toarray() if sparse.issparse(sparse_sums) else sparse_sums
        )
        return sums

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sums of the products of all pairs of functions."""
        rooted = self.dense * np.sqrt(weights)
        if not self._sparse_width:
            return rooted @ rooted.T
        from probshap.families.mechanisms.sparse_products import weighted_products

        cross, upper = weighted_products(
            self.dense, self.places, self.values, weights, self._sparse_width
        )
        inner = upper + upper.T
        np.fill_diagonal(inner, np.diag(upper))
        gram = np.block([[rooted @ rooted.T, cross.T], [cross, inner]])
        position = np.argsort(np.argsort(self.is_sparse, kind="stable"))
        return gram.take(position, axis=0).take(position, axis=1)

    def quadratic_forms(self, matrix: np.ndarray) -> np.ndarray:
        """`x @ matrix @ x` for the functions `x` of each row, and a symmetric `matrix`."""
        is_sparse, is_dense = self.is_sparse, ~self.is_sparse
        forms = np.einsum("fr,fr->r", matrix[np.ix_(is_dense, is_dense)] @ self.dense, self.dense)
        if not self._sparse_width:
            return forms
        from probshap.families.mechanisms.sparse_products import quadratic_forms

        cross, inner = matrix[np.ix_(is_sparse, is_dense)], matrix[np.ix_(is_sparse, is_sparse)]
        return forms + quadratic_forms(self.dense, self.places, self.values, cross, inner)

    def squares(self) -> np.ndarray:
        """Each function's sum of squares."""
        sums = np.empty(len(self))
        sums[~self.is_sparse] = np.einsum("fr,fr->f", self.dense, self.dense)
        squared = np.square(self.values).ravel()
        sums[self.is_sparse] = np.bincount(self.places.ravel(), squared, self._sparse_width)
        return sums

    @cached_property
    def _sparse_width(self) -> int:
        return int(self.is_sparse.sum())

    @cached_property
    def _by_row(self) -> sparse.csr_array:
        """The sparse part, as rows by functions."""
        count, entries = self.places.shape
        starts = np.arange(count + 1) * entries
        arrays = self.values.ravel(), self.places.ravel(), starts
        return sparse.csr_array(arrays, (count, self._sparse_width))


def _is_sparse(term: Term) -> bool:
    return tm.width(tuple(basis for basis in term if basis.is_indicator)) >= _LEAST_SPARSITY


def _sparse_entries(term: Term, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of a term's functions that are not zero: (entries, rows)."""
    places, values = np.zeros((1, count), int), np.ones((1, count))
    for basis in term:
        if basis.is_indicator:
            entry = basis.input.entry[rows]
            place = basis.table.argmax(axis=1)[entry][None]
            value = basis.table.max(axis=1)[entry][None]
        else:
            place, value = np.arange(basis.width)[:, None], basis.at(rows)
        places = (places[:, None] * basis.width + place).reshape(-1, count)
        values = tm.product([values, value])
    return places, values
