"""Sort samples into blocks, keeping together the long runs in which some columns are constant.

Samples move in chunks of 16; a row's last chunk may overlap the one before it.
"""

import numpy as np

from probshap.predictors.trees.conditions import CHUNK, CHUNKS
from probshap.predictors.trees.simd import all_same, kernel

MIXED, NEW_RUN, SAME_RUN = 0, 1, 2
FEWEST_CHUNKS = 12  # in a block of a run; fewer are cheaper in a mixed block
_SHORTEST = 24
# A run gets a pruned plan if its chunks times the share of splits on constant columns reach this.
_BREAK_EVEN = 24.0


@kernel
def find_blocks(
    cells: np.ndarray,
    shape: tuple[int, int, int],
    columns: np.ndarray,
    shares: np.ndarray,
    reach: np.ndarray,
    blocks: np.ndarray,
    held: np.ndarray,
) -> int:
    """Fill `blocks` with rows of 32 chunks' starts and a kind, and return how many there are.

    Row `k` of `held` says which of `columns` are constant in the run that starts at block `k`.
    `shares` is each one's share of the splits, and `reach` working memory (chunks, columns).
    """
    rows, width, count = shape
    chunks, used, last = len(reach), len(columns), count - CHUNK
    made = mixed = 0
    filled = CHUNKS
    for row in range(rows):
        origin = row * width * count
        for j in range(used):
            length, following = 0, 0.0
            for chunk in range(chunks - 1, -1, -1):
                start = (
                    origin + columns[j] * count + (chunk * CHUNK if chunk < chunks - 1 else last)
                )
                x = cells[np.uint64(start)]
                goes_on = (x == following) | ((x != x) & (following != following))
                length, following = all_same(cells, 8 * start) * (length * goes_on + 1), x
                reach[chunk, j] = length
        chunk = 0
        while chunk < chunks:
            length, share = chunks - chunk, 0.0
            for j in range(used):
                held[made, j] = long = reach[chunk, j] >= _SHORTEST
                share += long * shares[j]
                length = reach[chunk, j] if long & (reach[chunk, j] < length) else length
            for ahead in range(1, length):  # It also ends where another column starts a long run.
                more = False
                for j in range(used):
                    more |= (reach[chunk + ahead, j] >= _SHORTEST) > held[made, j]
                if more:
                    length = ahead
                    break
            kept = 0
            if length * share >= _BREAK_EVEN:
                kept = length - (length % CHUNKS if length % CHUNKS < FEWEST_CHUNKS else 0)
            for k in range(length):
                start = origin + ((chunk + k) * CHUNK if chunk + k < chunks - 1 else last)
                block, slot = (made - 1, k % CHUNKS) if k < kept else (mixed, filled % CHUNKS)
                if slot == 0:
                    block, made = made, made + 1
                    blocks[block, CHUNKS] = MIXED if k >= kept else SAME_RUN if k else NEW_RUN
                    for spare in range(CHUNKS):
                        blocks[block, spare] = start
                blocks[block, slot] = start
                if k >= kept:
                    mixed, filled = block, slot + 1
            chunk += length
    return made
