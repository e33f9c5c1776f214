"""Feature distributions as numpyro programs, and interventions on them."""

from probshap.programs.chain import ChainProgram, steps_of
from probshap.programs.handlers import do
from probshap.programs.source import Source

__all__ = ["ChainProgram", "Source", "do", "steps_of"]
