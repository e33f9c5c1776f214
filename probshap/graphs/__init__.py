"""Causal chain graphs, and how they apply to a table's columns and players."""

from probshap.graphs.chain import ChainGraph
from probshap.graphs.players import Players

__all__ = ["ChainGraph", "Players"]
