import numpy as np
import pytest
from scipy import sparse

from probshap.tables import Training

CELLS = np.random.default_rng(0).poisson(0.7, size=(30, 4))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_comes_back_as_sparse_rows(kind, dtype):
    X = kind(CELLS.astype(dtype))
    schema = Training.read(X).schema
    back = schema.decode(schema.read(X).matrix.T)
    assert (back.format, back.dtype, back.nnz) == ("csr", dtype, X.nnz)
    assert sparse.isspmatrix(back) == sparse.isspmatrix(X)
    np.testing.assert_array_equal(back.toarray(), X.toarray())


def test_one_row_may_be_sparse_or_dense():
    schema = Training.read(sparse.csr_array(CELLS)).schema
    for row in (sparse.csr_array(CELLS)[3], sparse.csr_matrix(CELLS)[3], CELLS[3]):
        np.testing.assert_array_equal(schema.read(row).matrix, CELLS[3:4])
