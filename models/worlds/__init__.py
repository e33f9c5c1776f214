"""Random causal worlds whose Shapley values are known, for testing feature models.

The worlds and their true values use NumPy and SciPy, and none of probshap's fitting or sampling.
"""

from models.worlds.generator import FORMS, TYPES, make_world
from models.worlds.networks import NETWORKS, network_world
from models.worlds.scoring import score
from models.worlds.world import World

__all__ = ["FORMS", "NETWORKS", "TYPES", "World", "make_world", "network_world", "score"]
