"""How many workers a cluster gets, on which nodes, and what each one reserves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Node(NamedTuple):
    id: str
    # Both by Ray's names, "CPU" and "GPU".
    total: Mapping[str, float]
    free: Mapping[str, float]

    @property
    def cores(self) -> int:
        """Those that are free. A node that is wholly busy gets a worker that waits for it."""
        return int(self.free.get("CPU", 0)) or int(self.total.get("CPU", 0))


class Place(NamedTuple):
    resource: str
    amount: int
    # None is any node, even one that has yet to join.
    node: str | None = None


def share_out(nodes: Sequence[Node], device: str, workers: int | None) -> list[Place]:
    """A worker for each GPU, or else one for each node, of that node's size."""
    gpus = int(sum(node.total.get("GPU", 0) for node in nodes))
    if device == "cuda" or (device == "auto" and gpus):
        return [Place("GPU", 1)] * (workers or gpus or 1)
    nodes = [node for node in nodes if node.cores]
    wanted, counts = workers or len(nodes) or 1, Counter[str]()

    def claim(node: Node) -> tuple[bool, bool, float]:
        """Free nodes come first, each gets one worker before any gets two, and then size counts."""
        own = counts[node.id]
        first = own == 0 and (workers is None or node.free.get("CPU", 0) >= 1)
        return first, node.free.get("CPU", 0) >= 1, node.cores / (own + 1)

    for _ in range(min(wanted, sum(node.cores for node in nodes))):
        counts[max((each for each in nodes if counts[each.id] < each.cores), key=claim).id] += 1
    places = [
        Place("CPU", (node.cores + share) // counts[node.id], node.id)
        for node in nodes
        for share in range(counts[node.id])
    ]
    return places + [Place("CPU", 1)] * (wanted - len(places))
