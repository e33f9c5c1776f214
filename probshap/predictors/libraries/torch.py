"""torch modules, on tensors without gradients and in evaluation mode."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from probshap.predictors.calls import Call, CallRequest
from probshap.predictors.inputs import Inputs, require_numbers

if TYPE_CHECKING:
    import torch

_BATCH = 2**14  # Hidden layers are wider than the table, and should stay in the cache.


def module_call(module: "torch.nn.Module", request: CallRequest) -> Call:
    import torch

    inputs = replace(Inputs.whole(request.schema), container="numbers")
    require_numbers(request.schema, inputs.columns, "A torch module")
    whole = all(column.kind != "continuous" for column in request.schema.columns)
    looks_up = any(isinstance(part, torch.nn.Embedding) for part in module.modules())
    function = partial(_forward, module, whole and looks_up)
    return Call(type(module).__name__, function, inputs, batch=_BATCH)


def _forward(module: "torch.nn.Module", indices: bool, table: np.ndarray) -> "torch.Tensor":
    """Run in evaluation mode, and restore each submodule's mode afterwards."""
    import torch

    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    rows = torch.as_tensor(table, dtype=torch.long if indices else like.dtype, device=like.device)
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            return module(rows.contiguous())
    finally:
        for part, training in modes:
            part.training = training
