"""Find the slots of a block in which a column has the same samples, so that it is drawn once.

A column's samples follow from the random numbers, the posterior draw, and the values that its
mechanism reads. Along a walk, setting one more column leaves all but its descendants as they were.
"""

import numpy as np

from probshap.common.kernels import kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def plan_tiles(
    labels: np.ndarray,
    present: np.ndarray,
    needed: np.ndarray,
    columns: np.ndarray,
    reads: np.ndarray,
    reads_natural: np.ndarray,
    places: np.ndarray,
    tiles: np.ndarray,
    members: np.ndarray,
) -> int:
    """List the distinct slots of each member in tiles of equal length, and return their number.

    Parameters
    ----------
    labels
        Slots with the same label have the same random numbers and posterior draw.
    present, needed
        Masks (columns, slots) of the set columns, and of those that must be drawn.
    columns, reads, reads_natural
        For each member in turn: its column, a mask of the columns that its mechanism reads, and a
        mask of those whose natural value it reads even if they are set.
    places
        Zeros (columns, slots). A drawn column gets the number of its distinct samples, from 1.
    tiles, members
        Filled with each tile's slots, and with its member.
    """
    slots, length, count = len(labels), tiles.shape[1], 0
    keys, size = np.empty(slots, np.uint64), 4 * slots
    known_keys, known_places = np.empty(size, np.uint64), np.empty(size, np.int32)
    for i, j in enumerate(columns):
        for s in range(slots):
            keys[s] = labels[s]
        for k in range(len(present)):
            if reads[i, k]:
                for s in range(slots):
                    is_set = present[k, s] and not reads_natural[i, k]
                    key = (keys[s] + np.uint64(0 if is_set else 1 + places[k, s])) * _MULTIPLIER
                    keys[s] = key ^ (key >> np.uint64(29))
        known_places[:] = 0
        distinct = 0
        for s in range(slots):
            if not needed[j, s]:
                continue
            cell = np.int64(keys[s] % np.uint64(size))
            while known_places[cell] and known_keys[cell] != keys[s]:
                cell = (cell + 1) % size
            if not known_places[cell]:
                tiles[count + distinct // length, distinct % length] = s
                members[count + distinct // length] = i
                distinct += 1
                known_keys[cell], known_places[cell] = keys[s], distinct
            places[j, s] = known_places[cell]
        count += (distinct + length - 1) // length
    return count
