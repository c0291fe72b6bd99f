"""A network, or who talks to whom, as nodes with places and edges between them."""

from parlons.trace.counts import Counts
from parlons.trace.reader import Record, Trace

from .populations import in_order

_MOST_EDGES = 30_000


def network_names(trace: Trace) -> list[str]:
    query = "SELECT DISTINCT json_extract(detail, '$.name') FROM events WHERE kind = 'neighbours'"
    return [str(name) for (name,) in trace.rows(query)]


def graph(trace: Trace, network: str, agents: list[str], counts: Counts) -> Record:
    """Without a `network`, an edge stands for the messages between two agents."""
    from .layout import lay_out  # SciPy takes a moment to load

    if network:
        neighbours = trace.networks().get(network, {})
        links = [(agent, other, 1) for agent, others in neighbours.items() for other in others]
        agents, is_cut = list(neighbours), False
    else:
        pairs, count = counts.pairs(trace, (), 2 * _MOST_EDGES)
        links, is_cut = [pair[:3] for pair in pairs], count > len(pairs)
    names = sorted(agents, key=in_order)
    numbers = {name: number for number, name in enumerate(names)}
    weights: dict[tuple[int, int], int] = {}
    for sender, receiver, weight in links:
        one, other = numbers.get(sender), numbers.get(receiver)
        if one is not None and other is not None and one != other:
            edge = (one, other) if one < other else (other, one)
            weights[edge] = 1 if network else weights.get(edge, 0) + weight
    shown = list(weights.items())[:_MOST_EDGES]
    return {
        "names": names,
        "places": lay_out(len(names), list(weights)),
        "edges": [(*edge, weight) for edge, weight in shown],
        "is_cut": is_cut or len(weights) > len(shown),
    }
