"""An explanation as an arviz tree."""

from typing import TYPE_CHECKING

import arviz_base
import xarray as xr

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


def to_datatree(result: "Explanation") -> xr.DataTree:
    cells = ("row", "feature")
    estimates = {
        "shapley": result.labelled(result.values, *cells),
        "mc_error": result.labelled(result.mc_error, *cells),
        "base_value": result.labelled(result.base_values, "row"),
        "prediction": result.labelled(result.predictions, "row"),
    }
    groups = {"estimate": xr.Dataset(estimates)}
    if result.draws is not None:
        draws = {"shapley": result.draws, "base_value": result.base_draws}
        if result.direct is not None and result.indirect is not None:
            draws |= {"direct": result.direct.draws, "indirect": result.indirect.draws}
        groups["posterior"] = xr.Dataset(draws).expand_dims(chain=[0])
    return arviz_base.convert_to_datatree(xr.DataTree.from_dict(groups))
