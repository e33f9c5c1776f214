"""Type aliases for what users pass in, and for what their models take and return."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import xarray as xr
    from numpyro.infer import MCMC
    from pandas.api.extensions import ExtensionArray, ExtensionDtype
    from scipy import sparse

type SparseMatrix = sparse.spmatrix | sparse.sparray

type Table = pd.DataFrame | pl.DataFrame | np.ndarray | SparseMatrix
"""Rows by columns, in one of the containers that a model can receive."""

type TableLike = Table | pd.Series | dict[Any, Any] | ArrayLike
"""What a user may pass as a table. A Series, a dict or a flat list is one row."""

type ColumnArray = np.ndarray | ExtensionArray
type ColumnDtype = np.dtype | ExtensionDtype

type Posterior = Mapping[str, ArrayLike] | MCMC | xr.DataTree | xr.Dataset
"""Posterior draws, in one of the containers that `read_posterior` accepts."""

type ModelFunction = Callable[..., ArrayLike]
"""A function from a table, and possibly an offset or parameters, to a model's outputs."""

type Model = Any
"""A user's fitted model or function. Its methods depend on its library, which may not be typed."""

type PyTree = Any
"""An array, or nested tuples, lists and dicts of arrays, as JAX maps over them."""

type JSONObject = dict[str, Any]
"""A parsed JSON object."""
