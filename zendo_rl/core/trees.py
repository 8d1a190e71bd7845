"""Training rows that branch, with soft targets, packed into batches of one shape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zendo_rl.core.rows import Row

PAD = -1
_NEGLIGIBLE = 0.002

Ints = NDArray[np.integer]


class Tree(Row):
    """A trunk of tokens, then branches that each see some of the trunk and none of each other."""

    def __init__(self, trunk: Sequence[int]) -> None:
        super().__init__(list(trunk))
        self.trunk_length = len(trunk)
        self._spans = [(0, 0, len(trunk))]  # each one's fork, start and length
        # Columns by the name of a loss. The first says at which token the prediction is made.
        self.targets: dict[str, list[tuple[NDArray, ...]]] = defaultdict(list)

    def branch(self, fork: int, ids: Sequence[int]) -> int:
        """Continue the trunk's first `fork` tokens. Returns where in the tree these begin."""
        start = len(self.ids)
        self._spans.append((fork, start, len(ids)))
        self.ids += ids
        return start

    def teach(
        self, loss: str, starts_P: Ints, paths_PL: Ints, options_POL: Ints, weights_PO: NDArray
    ) -> None:
        """At each token of paths that begin at `starts_P`, teach the weighted options that agree so far."""
        agreeing_POL = np.logical_and.accumulate(options_POL == paths_PL[:, None], axis=2)
        open_POL = (options_POL != PAD) & (paths_PL != PAD)[:, None]
        open_POL[..., 1:] &= agreeing_POL[..., :-1]
        shares_POL = weights_PO[..., None] * open_POL
        shares_POL /= np.maximum(shares_POL.sum(axis=1, keepdims=True), 1e-30)
        kept = path, _, step = np.nonzero(shares_POL > _NEGLIGIBLE)
        tokens = np.broadcast_to(options_POL, shares_POL.shape)[kept]
        self.targets[loss].append((starts_P[path] + step - 1, tokens, shares_POL[kept]))

    def layout(self) -> Ints:
        """For each token: its fork, where its branch starts, and its position in its own sequence."""
        forks, starts, lengths = np.array(self._spans).T
        fork_T, start_T = forks.repeat(lengths), starts.repeat(lengths)
        return np.stack([fork_T, start_T, np.arange(len(self.ids)) - start_T + fork_T])


def padded(sequences: Sequence[Sequence[int]]) -> Ints:
    table = np.full((len(sequences), max(map(len, sequences))), PAD, np.int32)
    for row, sequence in zip(table, sequences):
        row[: len(sequence)] = sequence
    return table


def packed(trees: Iterable[Tree], width: int) -> list[list[Tree]]:
    """Rows of at most `width` tokens: each tree, longest first, goes where it fits best."""
    by_room: list[list[list[Tree]]] = [[] for _ in range(width + 1)]
    for tree in sorted(trees, key=lambda tree: -len(tree.ids)):
        room = next((room for room in range(len(tree.ids), width) if by_room[room]), width)
        row = by_room[room].pop() if room < width else []
        by_room[room - len(tree.ids)].append([*row, tree])
    return [row for rows in by_room for row in rows]


def batch_of(rows: Sequence[Sequence[Tree]], width: int) -> dict[str, Any]:
    """Targets are placed by their token's index in the flattened batch."""
    ids, positions, roots, forks = np.zeros((4, len(rows), width), np.int32)
    starts = np.tile(np.arange(width, dtype=np.int32), (len(rows), 1))  # padding sees itself alone
    targets: dict[str, list[tuple[NDArray, ...]]] = defaultdict(list)
    for number, row in enumerate(rows):
        root = 0
        for tree in row:
            span = number, slice(root, root + len(tree.ids))
            fork_T, start_T, positions[span] = tree.layout()
            ids[span], roots[span], forks[span], starts[span] = tree.ids, root, root + fork_T, root + start_T
            for loss, parts in tree.targets.items():
                targets[loss] += [(at + number * width + root, *rest) for at, *rest in parts]
            root += len(tree.ids)
    index = np.arange(width)
    on_trunk = (roots[..., None] <= index) & (index < forks[..., None])
    on_branch = (starts[..., None] <= index) & (index <= index[:, None])
    return {
        "ids": ids,
        "position_ids": positions,
        "visible": np.packbits(on_trunk | on_branch, axis=-1),
        "targets": {loss: tuple(map(np.concatenate, zip(*parts))) for loss, parts in targets.items()},
    }
