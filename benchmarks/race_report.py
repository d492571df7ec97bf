"""The tables and the chart of `race.py`."""

from matplotlib.figure import Figure

OURS = ("solve", "SciPy's gmres", "exact")
COLUMNS = "Case", "PARDISO, s", *OURS, "Each further source", "64 sources", "Memory, GB", "`solve` against tuned splu"


def _name(record: dict) -> str:
    medium = record["medium"].removesuffix("_fine")
    return f"{record['shape'][0]} x {record['shape'][1]} {record['operator']}, {medium}, {record['points']:g}"


def measured(record: dict) -> dict[str, dict]:
    results = record["results"].items()
    return {name: each | {"total": each["set_up"] + each["solve"]} for name, each in results if isinstance(each, dict)}


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table(header: tuple[str, ...], rows: list[str]) -> str:
    return "\n".join([row(*header), row(*["---"] * len(header)), *rows, ""])


def summary_row(record: dict) -> str:
    """Our seconds, each with its speed-up over the best PARDISO."""
    results = measured(record)
    pardiso = min(
        (each for name, each in results.items() if "PARDISO" in name), key=lambda each: each["total"], default={}
    )

    def cell(solver: str, field: str) -> str:
        if field not in results.get(solver, {}):
            return "" if solver in results else record["results"].get(solver, "")
        ours = results[solver][field]
        return f"{ours:.3g}" + (f" ({pardiso[field] / ours:.1f}x)" if field in pardiso else "")

    solve, splu = results.get("solve"), results.get("splu, tuned")
    return row(
        _name(record),
        f"{pardiso['set_up']:.3g} + {pardiso['solve']:.2g}" if pardiso else "",
        *(cell(solver, "total") for solver in OURS),
        cell("solve", "further"),
        cell("solve", "many"),
        " against ".join(f"{each['bytes'] / 1e9:.2f}" for each in (solve, pardiso) if each),
        f"{splu['total'] / solve['total']:.1f}x" if splu and solve else "",
    )


def tables(records: list[dict]) -> str:
    """Every solver on the case that had the most, then a row for each case."""
    fullest = max(records, key=lambda record: len(record["results"]))
    results, rows = measured(fullest), []
    for name, outcome in fullest["results"].items():
        if each := results.get(name):
            times = (f"{each[field]:.3g}" for field in ("set_up", "solve", "first"))
            rows.append(
                row(name, *times, f"{each['bytes'] / 1e9:.2f}", f"{each['total'] / results['solve']['total']:.1f}")
            )
        else:
            rows.append(row(name, outcome, *[""] * 4))
    header = _name(fullest), "Set-up, s", "Solve, s", "Both, first in a process", "Memory, GB", "Time over `solve`'s"
    return table(header, rows) + "\n" + table(COLUMNS, [summary_row(record) for record in records])


def chart(records: list[dict]) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    bars, lines = figure.subplots(1, 2)
    fullest = max(records, key=lambda record: len(record["results"]))
    totals = dict(
        sorted(((name, each["total"]) for name, each in measured(fullest).items()), key=lambda pair: -pair[1])
    )
    drawn = bars.barh(list(totals), list(totals.values()), color=["C0" if name in OURS else "0.6" for name in totals])
    bars.bar_label(drawn, fmt="%.3g", padding=3)
    bars.margins(x=0.12)
    bars.set(xlabel="Seconds for set-up and one solve", title=f"{_name(fullest)} points per wavelength")

    alike = [
        record for record in records if all(record[key] == fullest[key] for key in ("medium", "operator", "points"))
    ]
    for name in (*OURS, "PARDISO, geometric", "splu, tuned"):
        points = sorted((r["shape"][0], measured(r)[name]["total"]) for r in alike if name in measured(r))
        if points:
            lines.loglog(*zip(*points, strict=True), "o-" if name in OURS else "s--", markersize=4, label=name)
    sides = sorted({record["shape"][0] for record in alike})
    lines.set_xticks(sides, map(str, sides))
    lines.set_xticks([], minor=True)
    lines.set(xlabel="Nodes a side", ylabel="Seconds", title="The same at other sizes")
    lines.legend()
    return figure
