"""Turn a user's arguments into jobs for the engine, and its outcomes into results."""

from probshap.questions.question import Question

__all__ = ["Question"]
