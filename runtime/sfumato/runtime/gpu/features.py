"""The graphs that a back end can do without, and what is then not offered."""

from collections.abc import Collection, Iterable

HIGH_EFFORT = "high effort"
# The starts of the names of each one's graphs. Every graph that is not here is always needed.
FEATURES = {
    "pseudonym": ("pseudonym",),
    "gender": ("labels", "san"),
    "both": ("labels", "san", "neutral"),
    HIGH_EFFORT: ("refine",),
}


def needing(graphs: Iterable[str]) -> set[str]:
    """The features that need any of these graphs."""
    return {name for graph in graphs for name in FEATURES if graph.startswith(FEATURES[name])}


def graphs_for(features: Collection[str], graphs: Iterable[str]) -> list[str]:
    """Those that are always needed, or needed for one of `features`."""
    return [g for g in graphs if not (needs := needing([g])) or not needs.isdisjoint(features)]
