"""A schedule as a map: stages across, locations down, nodes as dots and routes as lines."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tracker.records import Row
from tracker.web.blocks import Figure
from tracker.web.charts import style

Place = tuple[float, float]
# With more rows of nodes than this, they are drawn as plain dots.
_NUMBERED_DEPTH = 48


def placement_figure(nodes: Sequence[Row], routes: Sequence[Sequence[int]]) -> Figure:
    """`nodes` are rows of placements. Nodes without a location get a row for their position."""
    locations, places = _laid_out(nodes)
    stages = sorted({node["stage"] for node in nodes})
    depth = max(y for _, y in places.values()) + 1
    is_numbered = depth <= _NUMBERED_DEPTH
    dots = {
        "type": "scatter",
        "mode": "markers+text" if is_numbered else "markers",
        "x": [places[node["node"]][0] for node in nodes],
        "y": [places[node["node"]][1] for node in nodes],
        "text": [str(node["node"]) for node in nodes],
        "marker": {"size": 22 if is_numbered else 7, "color": "white"}
        | {"line": {"color": style.INK, "width": 1.5}},
        "hovertext": [_described(node) for node in nodes],
        "hoverinfo": "text",
        "showlegend": False,
    }
    return style.figure(
        [*_route_lines(routes, places), dots],
        height=80 + round(min(depth, _NUMBERED_DEPTH) * 28),
        showlegend=len({route[0] for route in routes}) <= 12,
        shapes=style.bands((top - 0.5, bottom + 0.5) for top, bottom in locations.values()),
        xaxis={"tickvals": stages, "ticktext": [f"stage {stage}" for stage in stages]}
        | {"range": [stages[0] - 0.3, stages[-1] + 0.3], "showgrid": False},
        yaxis={
            "tickvals": [(top + bottom) / 2 for top, bottom in locations.values()],
            "ticktext": [style.label(name) for name in locations],
            "range": [depth, -0.7],
            "showgrid": False,
        },
    )


def _laid_out(nodes: Sequence[Row]) -> tuple[dict[str, Place], dict[int, Place]]:
    """Each location's top and bottom, and each node's x and y. Neighbours lie one above another."""
    neighbours: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        location = node["location"] or f"replica {node['position']}"
        neighbours[location][node["stage"]].append(node["node"])
    locations: dict[str, Place] = {}
    places: dict[int, Place] = {}
    top = 0.0
    for location, stages in neighbours.items():
        depth = max(map(len, stages.values()))
        locations[location] = top, top + depth - 1
        for stage, group in stages.items():
            for index, number in enumerate(group):
                places[number] = stage, top + (depth - len(group)) / 2 + index
        top += depth + 0.2
    return locations, places


def _route_lines(routes: Sequence[Sequence[int]], places: dict[int, Place]) -> list[Row]:
    """Routes take the colour of the node that they start from. Lanes that share one thicken it."""
    starts = sorted({route[0] for route in routes})
    lines: list[Row] = []
    for route, lanes in sorted(Counter(map(tuple, routes)).items()):
        known = [places[node] for node in route if node in places]
        name = f"from node {route[0]}"
        lines.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": name,
                "legendgroup": name,
                "showlegend": not lines or lines[-1]["name"] != name,
                "x": [x for x, _ in known],
                "y": [y for _, y in known],
                "line": style.line(starts.index(route[0])) | {"width": min(1 + lanes * 0.8, 5)},
                "opacity": 0.8,
                "hoverinfo": "skip",
            }
        )
    return lines


def _described(node: Row) -> str:
    facts = [f"<b>node {node['node']}</b>"]
    facts += [style.label(node[name]) for name in ("location", "instance_type") if node[name]]
    if node["peak_microbatches"] is not None:
        facts.append(f"microbatches held at most: {node['peak_microbatches']:g}")
    return "<br>".join(facts)
