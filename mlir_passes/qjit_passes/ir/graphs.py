"""The one search that the analyses share. It does not recurse: chains may be thousands long."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(
    roots: Iterable[Node],
    neighbours: Callable[[Node], Iterable[Node]],
    seen: set[Node] | None = None,
) -> list[Node]:
    """The roots and all that they lead to, nearest first.

    Searches that share `seen` find each node once between them, so together they take linear time.
    """
    seen = set() if seen is None else seen
    found = [root for root in dict.fromkeys(roots) if root not in seen]
    seen.update(found)
    for node in found:
        for neighbour in neighbours(node):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found
