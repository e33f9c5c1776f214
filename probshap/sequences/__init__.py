"""Explain sequence models, with time as the causal order."""

from probshap.sequences.explain import explain_sequences
from probshap.sequences.explanation import SequenceExplanation
from probshap.sequences.recurrent import Recurrent
from probshap.sequences.transitions import Transitions, fit_sequences

__all__ = ["Recurrent", "SequenceExplanation", "Transitions", "explain_sequences", "fit_sequences"]
