"""A schedule as a map: stages across, locations down, nodes as dots and routes as lines."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tracker.records import Row
from tracker.web.blocks import Figure
from tracker.web.charts import style

# With more nodes in one place than this, their numbers would overlap.
_NUMBERED_NEIGHBOURS = 6


def placement_figure(nodes: Sequence[Row], routes: Sequence[Sequence[int]]) -> Figure:
    """`nodes` are rows of placements. Nodes without a location get a row for their position."""
    rows: dict[str, int] = {}
    neighbours: dict[tuple[int, int], list[int]] = defaultdict(list)
    for node in nodes:
        row = rows.setdefault(node["location"] or f"replica {node['position']}", len(rows))
        neighbours[node["stage"], row].append(node["node"])
    places = {
        node: (stage + (index - (len(group) - 1) / 2) * min(0.12, 0.7 / len(group)), row)
        for (stage, row), group in neighbours.items()
        for index, node in enumerate(group)
    }
    stages = sorted({node["stage"] for node in nodes})
    is_numbered = max(map(len, neighbours.values())) <= _NUMBERED_NEIGHBOURS
    dots = {
        "type": "scatter",
        "mode": "markers+text" if is_numbered else "markers",
        "x": [places[node["node"]][0] for node in nodes],
        "y": [places[node["node"]][1] for node in nodes],
        "text": [str(node["node"]) for node in nodes],
        "marker": {"size": 24 if is_numbered else 9, "color": "white"}
        | {"line": {"color": style.INK, "width": 1.5}},
        "hovertext": [_described(node) for node in nodes],
        "hoverinfo": "text",
        "showlegend": False,
    }
    return style.figure(
        [*_route_lines(routes, places), dots],
        height=100 + 34 * len(rows),
        showlegend=len({route[0] for route in routes}) <= 12,
        xaxis={"tickvals": stages, "ticktext": [f"stage {stage}" for stage in stages]}
        | {"range": [stages[0] - 0.5, stages[-1] + 0.5], "showgrid": False},
        yaxis=style.row_axis([style.label(name) for name in rows]) | {"showgrid": True},
    )


def _route_lines(
    routes: Sequence[Sequence[int]], places: dict[int, tuple[float, int]]
) -> list[Row]:
    """Routes take the colour of the node that they start from. Lanes that share one thicken it."""
    starts = list(dict.fromkeys(route[0] for route in routes))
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
