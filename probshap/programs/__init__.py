"""Feature distributions as numpyro programs, and interventions on them."""

from probshap.programs.blocks import FamilyProgram, NormalProgram
from probshap.programs.chain import ChainProgram, steps_of
from probshap.programs.handlers import do
from probshap.programs.intervention import ConditionedProgram, Intervention, causal_graph
from probshap.programs.program import Program
from probshap.programs.sampling import Block, InterventionSampler

__all__ = [
    "Block",
    "ChainProgram",
    "ConditionedProgram",
    "FamilyProgram",
    "Intervention",
    "InterventionSampler",
    "NormalProgram",
    "Program",
    "causal_graph",
    "do",
    "steps_of",
]
