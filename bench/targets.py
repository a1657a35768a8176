"""The figures of a speed run, and the ratios that they are held to."""

from collections.abc import Iterator
from statistics import geometric_mean

from timing import print_table

# A name, a ratio for each graph that it is held on, and the least (or, if negative, the most) that it may be.
Target = tuple[str, dict[str, float], float]

_LARGER = ("WN18RR_v4", "fb237_v4", "ilpc_large")


def print_figures(results: dict[str, dict]) -> None:
    def table(title: str, rows: dict[str, dict[str, object]]) -> None:
        names = dict.fromkeys(name for row in rows.values() for name in row)
        print_table([title, *rows], [[name, *(row.get(name) for row in rows.values())] for name in names])

    def each(pick: object) -> dict[str, dict[str, object]]:
        return {name: pick(result) for name, result in results.items()}

    table("MRR", each(lambda result: result["mrr"]))
    table(
        "One query, p50 ms",
        each(lambda result: {route: ms["p50"] for route, ms in result["single ms"].items()}),
    )
    table(
        "Its spread, ms",
        each(
            lambda result: {
                f"{route}, {key}": result["single ms"][route][key]
                for route in ("default", "default, alone", "gRPC")
                for key in ("first", "p95", "p99")
            }
        ),
    )
    table("Batch, queries a second", each(lambda result: result["batch queries/s"]))
    for kind in ("single", "batch"):
        table(f"Stages, {kind}, microseconds", each(lambda result, kind=kind: result["stages us"][kind]))
    table(
        "A query's work",
        each(
            lambda result: (
                result["work"]
                | {
                    "batch over floor": sum(result["stages us"]["batch"].values())
                    / result["work"]["floor us"]
                }
            )
        ),
    )
    table(
        "Start-up",
        each(
            lambda result: {
                "load seconds": result["load seconds"],
                **{f"tailrank rank, {key}": value for key, value in result["tailrank rank"].items()},
            }
        ),
    )


def _targets(results: dict[str, dict]) -> Iterator[Target]:
    def ratios(ratio: object, graphs: object = results) -> dict[str, float]:
        """Where a route was not run, its graph is left out."""
        found = {}
        for name in filter(results.__contains__, graphs):
            single = {route: ms["p50"] for route, ms in results[name]["single ms"].items()}
            try:
                found[name] = ratio(single, results[name]["batch queries/s"], results[name])
            except (KeyError, TypeError):
                continue
        return found

    accurate = (
        "ULTRA" if all("ULTRA" in result["single ms"] for result in results.values()) else "stand-in network"
    )
    for graphs, least in ((_LARGER, 100), (("WN18RR_v1", "fb237_v1"), 50)):
        yield (
            f"one query, times faster than {accurate}",
            ratios(lambda one, *_: one[accurate] / one["default"], graphs),
            least,
        )
    yield "one query, times faster than PyClause", ratios(lambda one, *_: one["PyClause"] / one["default"]), 2
    yield (
        "p99 over p50",
        ratios(lambda one, _, result: result["single ms"]["default, alone"]["p99"] / one["default, alone"]),
        -5,
    )
    yield "first query, ms", ratios(lambda _, __, result: result["single ms"]["default"]["first"]), -20
    yield (
        f"batch, times {accurate}",
        ratios(lambda _, many, __: many["default"] / many[accurate], _LARGER),
        200,
    )
    against_rules = ratios(lambda _, many, __: many["fast"] / many["PyClause"])
    yield "`fast` batch, times PyClause", against_rules, 1
    yield "the same, geometric mean", against_rules and {"all": geometric_mean(against_rules.values())}, 2
    yield (
        "`fast` MRR over PyClause's",
        ratios(lambda _, __, result: result["mrr"]["fast"] / result["mrr"]["PyClause"]),
        1,
    )
    yield (
        "50 candidates, times faster than straightforward REPORT",
        ratios(lambda one, *_: one["straightforward REPORT"] / one["default, 50 candidates"]),
        1000,
    )
    yield (
        "gRPC's added time, in empty calls",
        ratios(lambda one, *_: (one["gRPC"] - one["default"]) / one["gRPC, empty call"]),
        -1.5,
    )
    yield "explained over plain", ratios(lambda one, *_: one["default, explained"] / one["default"]), -3
    yield (
        "batch on 2 threads over 1",
        ratios(lambda _, many, __: many["default, 2 threads"] / many["default"]),
        1.7,
    )
    yield (
        "the same, 100,000 queries",
        ratios(
            lambda _, __, result: (
                result["long run"]["Python"][100_000]["seconds"]
                / result["long run"]["2 threads"][100_000]["seconds"]
            )
        ),
        1.7,
    )
    for route in ("gRPC", "tailrank batch"):
        runs = {
            name: (result["long run"]["Python"], result["long run"][route])
            for name, result in results.items()
            if result["long run"]
        }
        yield (
            f"{route}, 100,000 queries, share of Python's speed",
            {name: ours[100_000]["seconds"] / run[100_000]["seconds"] for name, (ours, run) in runs.items()},
            0.7,
        )
        yield (
            f"{route}, peak memory over that for 10,000",
            {name: run[100_000]["peak MB"] / run[10_000]["peak MB"] for name, (_, run) in runs.items()},
            -1.1,
        )
    yield (
        "start-up to first answer, s",
        ratios(lambda _, __, result: result["tailrank rank"]["seconds"], ["fb237_v4"]),
        -2,
    )
    yield (
        "stand-in network, times faster than ULTRA",
        ratios(lambda one, *_: one["ULTRA"] / one["stand-in network"]),
        1,
    )
    yield (
        "CUDA scoring over one core",
        ratios(
            lambda _, __, result: result["scoring seconds"]["cpu"] / result["scoring seconds"]["cuda"],
            ["ilpc_large"],
        ),
        10,
    )
    yield (
        "CUDA batch over CPU",
        ratios(lambda _, many, __: many["CUDA, 2 threads"] / many["default, 2 threads"], ["ilpc_large"]),
        2,
    )


def print_targets(targets: list[Target]) -> int:
    """Returns the number of misses. A target with nothing measured is shown as such, and is no miss."""
    columns, rows, missed = list(dict.fromkeys(name for _, found, _ in targets for name in found)), [], 0
    for title, found, bound in targets:
        misses = [name for name, ratio in found.items() if (ratio < bound if bound > 0 else ratio > -bound)]
        verdict = "not run" if not found else f"missed on {', '.join(misses)}" if misses else "met"
        rows.append(
            [
                title,
                f"{'at least' if bound > 0 else 'at most'} {abs(bound):,}",
                *map(found.get, columns),
                verdict,
            ]
        )
        missed += len(misses)
    print_table(["Ratio", "Target", *columns, ""], rows)
    return missed


def check_targets(results: dict[str, dict]) -> int:
    return print_targets(list(_targets(results)))
