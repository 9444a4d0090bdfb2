"""Tree reduction with bounded memory."""

from collections.abc import Callable, Iterable

SPLIT_EVERY = 8


def reduce_in_tree[T](merge: Callable[..., T], items: Iterable[T]) -> T:
    """Merge `SPLIT_EVERY` consecutive items at a time, holding at most that many per level."""
    levels: list[list[T]] = [[]]
    for item in items:
        levels[0].append(item)
        for height, level in enumerate(levels):
            if len(level) == SPLIT_EVERY:
                if level is levels[-1]:
                    levels.append([])
                levels[height + 1].append(merge(*level))
                level.clear()
    remainder: list[T] = []
    for level in levels:
        remainder = level + remainder
        remainder = [merge(*remainder)] if len(remainder) > 1 else remainder
    return remainder[0]
