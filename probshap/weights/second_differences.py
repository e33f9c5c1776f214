"""Interaction weights from second differences around random coalitions.

A pair's index is the mean of `v(S + i + j) - v(S + i) - v(S + j) + v(S)`, over contexts `S` that
hold each other player with a probability that is itself uniform (Owen 1972). One coalition and its
neighbours, which differ from it in one or two players, give such a difference for every pair. A
block is those and all their complements, which cancel the error from interactions of three players.

A block is small, so each can have Monte Carlo samples of its own. All its coalitions share them,
which makes the noise of a difference as small as the interaction itself.
"""

import numpy as np
from scipy import sparse

from probshap.weights.exact import all_coalitions
from probshap.weights.interaction_index import InteractionDesign, exact_interactions, to_cells

MAX_ENUMERATED_PLAYERS = 6
"""Up to this many players a block is every coalition, which is hardly more than the neighbours."""


def block_size(players: int) -> int:
    """The number of coalitions in a block."""
    return 2**players if players <= MAX_ENUMERATED_PLAYERS else players**2 + players + 2


def block_design(players: int, sets: int, blocks: int, seed: list[int]) -> InteractionDesign:
    """The mean over `sets` independent sets of `blocks` blocks, listed block after block.

    More blocks keep the earlier ones of each set. The design has no `variance`, since its error is
    found from the spread between the sets.
    """
    if players <= MAX_ENUMERATED_PLAYERS:
        exact = exact_interactions(all_coalitions(players).coalitions)
        coalitions = np.tile(exact.coalitions, (sets * blocks, 1))
        weights = sparse.csr_array(np.tile(exact.weights, sets * blocks))
    else:
        centres = np.vstack([_centres(players, blocks, [*seed, k]) for k in range(sets)])
        coalitions, weights = _neighbourhoods(np.stack([centres, ~centres], axis=1))
    return InteractionDesign(coalitions, weights / (sets * blocks))


def _centres(players: int, count: int, seed: list[int]) -> np.ndarray:
    """Coalitions from a Sobol sequence. Their complements supply the probabilities above a half."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(players + 1, rng=np.random.default_rng(seed))
    points = sequence.random_base2((count - 1).bit_length())[:count]
    return points[:, 1:] < points[:, :1] / 2


def _neighbourhoods(centres: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """For centres (blocks, 2, players), their neighbours, and the sum of the blocks' weights."""
    players = centres.shape[-1]
    centres = centres.reshape(-1, players)
    first, second = np.triu_indices(players, 1)
    pairs, single = np.arange(len(first)), np.eye(players, dtype=bool)
    flips = np.vstack([np.zeros(players, bool), single, single[first] | single[second]])
    corners = np.c_[0 * pairs, 1 + first, 1 + second, 1 + players + pairs]
    columns = corners + len(flips) * np.arange(len(centres))[:, None, None]
    # Flipping a member removes it, which reverses the sign of the difference.
    signs = np.where(centres[:, first] == centres[:, second], 0.5, -0.5)[..., None] * [1, -1, -1, 1]
    rows = np.broadcast_to(pairs[:, None], columns.shape)
    coalitions = (centres[:, None] ^ flips).reshape(-1, players)
    entries = signs.ravel(), (rows.ravel(), columns.ravel())
    return coalitions, to_cells(players) @ sparse.csr_array(entries, (len(pairs), len(coalitions)))
