"""Select the moves that compete with pruning: blocks, activations and input sizes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rankcut.search.evaluator import Move, MoveKind

MAX_LOSSES = 2  # a category that loses this many comparisons gets no more
RETRY_COST_RATIO = 0.5  # after a loss, it waits until the cost has fallen by this factor
MIN_BLOCK_SAVING = 0.01  # a fraction of the parent's cost
BLOCKS, SMALLER_INPUT, LARGER_INPUT = "blocks", "smaller input", "larger input"


class RivalSelector:
    def __init__(self, ranks: Mapping[int, float]) -> None:
        self._ranks = ranks
        self._loss_costs: dict[str, list[float]] = {}  # the parent's cost at each, by category
        self._family_losses: Counter[str] = Counter()

    def select_moves(self, moves: Sequence[Move], parent_cost: float) -> list[Move]:
        """Return the first move of each category that is due for a comparison."""
        selected: dict[str, Move] = {}
        for move in self.sort_moves(moves):
            is_negligible = move.saving < MIN_BLOCK_SAVING * parent_cost
            category = _get_category(move)
            if self._is_due(category, parent_cost) and not (category == BLOCKS and is_negligible):
                selected.setdefault(category, move)
        return list(selected.values())

    def sort_moves(self, moves: Sequence[Move]) -> list[Move]:
        """Order activations, then blocks from the lowest rank up, then the nearest input sizes.

        A block family that lost a comparison comes after the others.
        """

        def get_sort_key(move: Move) -> tuple[float, ...]:
            if move.kind == MoveKind.INPUT:
                return 2, abs(move.keep_ratio - 1), move.keep_ratio
            if move.kind == MoveKind.ACTIVATION:
                return 0, -move.saving
            rank = get_block_rank(move, self._ranks)
            return 1, self._family_losses[move.family], rank, -move.saving

        return sorted(moves, key=get_sort_key)

    def record_outcome(self, move: Move, has_won: bool, parent_cost: float) -> None:
        if not has_won:
            self._loss_costs.setdefault(_get_category(move), []).append(parent_cost)
            self._family_losses[move.family] += 1

    def _is_due(self, category: str, parent_cost: float) -> bool:
        # A larger input is worth a trial only where resolution has been seen to matter.
        if category == LARGER_INPUT and SMALLER_INPUT not in self._loss_costs:
            return False
        loss_costs = self._loss_costs.get(category)
        if not loss_costs:
            return True
        return len(loss_costs) < MAX_LOSSES and parent_cost <= RETRY_COST_RATIO * loss_costs[-1]


def get_block_rank(move: Move, ranks: Mapping[int, float]) -> float:
    """Return the rank of the stage that `move` changes, or 1 if the site has no rank."""
    return ranks.get(move.site, 1.0)


def _get_category(move: Move) -> str:
    if move.kind == MoveKind.INPUT:
        return SMALLER_INPUT if move.keep_ratio < 1 else LARGER_INPUT
    return BLOCKS if move.kind == MoveKind.BLOCK else move.name
