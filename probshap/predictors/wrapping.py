"""Choose how to call a user's model."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from probshap.predictors.base import Predictor
from probshap.tables import Schema


class BlackBox(Predictor):
    def __init__(self, function: Any, schema: Schema, probe: np.ndarray) -> None:
        self.function, self.schema, self.name = function, schema, "function"
        width = self.predict(probe.T).shape[1]
        self.outputs = (None,) if width == 1 else tuple(range(width))

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        outputs = np.asarray(self.function(self.schema.decode(samples)), dtype=np.float64)
        return outputs.reshape(samples.shape[1], -1)


def wrap(
    model: Any,
    schema: Schema,
    probe: np.ndarray,
    *,
    output: Hashable | None = None,
    scale: str | None = None,
) -> Predictor:
    """Wrap `model`. `probe` holds up to 256 typical rows (rows, columns) to try it on."""
    function = getattr(model, "inplace_predict", None) or getattr(model, "predict", model)
    return BlackBox(function, schema, probe)
