"""Changes a graph by appending to its arrays, at a cost that does not grow with the graph."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Ints, SmallInts, inline_kernel, loop_kernel
from tailrank.engine.graph.adjacency import (
    DEGREE,
    FIRST_RUN,
    LAST_RUN,
    PRESENT,
    SIZE,
    START,
    Adjacency,
    both_directions,
    current_versions,
    edge_at,
    edges_in_role,
    place_in_run,
    runs_of,
    version_of,
)

# A changed run is copied if it is this short. A longer one becomes a table of pieces of the old one.
LONGEST_COPY = 256
# Arrays have this much to spare, plus a quarter. It costs no memory until it is used.
SPARE = 1 << 16


class Sizes(NamedTuple):
    entities: int
    versions: int
    runs: int
    edges: int


@loop_kernel
def _pack(graph: Adjacency, out: Adjacency) -> tuple[int, int]:
    runs = edges = 0
    for entity in range(len(graph.keys)):
        version = version_of(graph, entity)
        out.keys[entity], out.newest[entity], out.versions[entity, FIRST_RUN] = (
            graph.keys[entity],
            entity,
            runs,
        )
        for run in range(graph.versions[version, FIRST_RUN], graph.versions[version, LAST_RUN]):
            start, size = graph.run_spans[run, START], graph.run_spans[run, SIZE]
            out.run_roles[runs], out.run_spans[runs, START], out.run_spans[runs, SIZE] = (
                graph.run_roles[run],
                edges,
                size,
            )
            for place in range(size):
                out.neighbours[edges + place] = edge_at(graph.neighbours, start, place)
            runs, edges = runs + 1, edges + size
        out.versions[entity, LAST_RUN] = runs
        for column in (DEGREE, PRESENT):
            out.versions[entity, column] = graph.versions[version, column]
    return runs, edges


@inline_kernel
def _room_as_pieces(neighbours: SmallInts, start: int, size: int, changes: int, longest_copy: int) -> int:
    """What a table of a changed run's pieces needs, or 0 if the run is better copied."""
    pieces = (1 if start >= 0 else neighbours[~start]) + 2 * changes
    return 1 + 2 * pieces if size > longest_copy and pieces * pieces <= 4 * size and changes < size else 0


@inline_kernel
def _group_end(edges: Ints, row: int, columns: int) -> int:
    """The first row after `row` with another origin or, given two columns, another origin or role."""
    end = row
    while (
        end < len(edges)
        and edges[end, 0] == edges[row, 0]
        and (columns == 1 or edges[end, 1] == edges[row, 1])
    ):
        end += 1
    return end


@loop_kernel
def _room_needed(graph: Adjacency, edges: Ints, longest_copy: int) -> tuple[int, int]:
    """At most how many runs and edges a change appends."""
    runs = room = len(edges)
    row = 0
    while row < len(edges):
        end, origin = _group_end(edges, row, 2), edges[row, 0]
        if origin < len(graph.keys):
            first, last = runs_of(graph, origin)
            runs += (last - first) * (row == 0 or edges[row - 1, 0] != origin)
            start, size = edges_in_role(graph, origin, edges[row, 1])
            room += _room_as_pieces(graph.neighbours, start, size, end - row, longest_copy) or size
        row = end
    return runs, room


@inline_kernel
def _carry(
    pool: SmallInts, start: int, low: int, high: int, table: int, size: int, used: int
) -> tuple[int, int]:
    """Add places `low` to `high` of a run to a new one: as pieces in `table`, or copied if that is -1."""
    for piece in range(1 if start >= 0 else pool[~start]):
        end, shift = (
            (high, start)
            if start >= 0
            else (min(high, pool[~start + 1 + 2 * piece]), pool[~start + 2 + 2 * piece])
        )
        if low >= end:
            continue
        if table < 0:
            for place in range(low, end):
                pool[used] = pool[shift + place]
                used += 1
        else:
            pool[table + 1 + 2 * pool[table]] = size + end - low
            pool[table + 2 + 2 * pool[table]] = shift + low - size
            pool[table] += 1
        size, low = size + end - low, end
    return size, used


@loop_kernel
def _rewrite_run(
    out: Adjacency, start: int, size: int, changes: Ints, used: int, longest_copy: int
) -> tuple[int, int, int]:
    """Flip some of a run's edges. Returns the new run's start and size, and the edges in use."""
    pool = out.neighbours
    room = _room_as_pieces(pool, start, size, len(changes), longest_copy)
    table, new_start = (used, ~used) if room else (-1, used)
    if room:
        pool[table] = 0
    used, new_size, done = used + room, 0, 0
    for row in range(len(changes)):
        end = changes[row, 2]
        done_to = place_in_run(out, start, size, end)
        new_size, used = _carry(pool, start, done, done_to, table, new_size, used)
        done = done_to
        if done < size and edge_at(pool, start, done) == end:
            done += 1
        else:
            pool[used] = end
            new_size, used = _carry(pool, used, 0, 1, table, new_size, used)[0], used + 1
    new_size, used = _carry(pool, start, done, size, table, new_size, used)
    return new_start, new_size, used


@loop_kernel
def _append(
    graph: Adjacency, out: Adjacency, edges: Ints, anchored: Bools, used: Sizes, longest_copy: int
) -> tuple[int, int, int]:
    """Append a version of each origin in `edges`. Returns the versions, runs and edges then in use."""
    _, version, runs, pool = used
    row = 0
    while row < len(edges):
        origin, last_row = edges[row, 0], _group_end(edges, row, 1)
        run = last_run = degree = 0
        if origin < len(graph.keys):
            run, last_run = runs_of(graph, origin)
            out.older[version] = version_of(graph, origin)
        out.versions[version, FIRST_RUN] = runs
        while run < last_run or row < last_row:
            role, start, size = edges[min(row, last_row - 1), 1], 0, 0
            if run < last_run and (row == last_row or out.run_roles[run] <= role):
                role, start, size = out.run_roles[run], out.run_spans[run, START], out.run_spans[run, SIZE]
                run += 1
            if row < last_row and edges[row, 1] == role:
                end = _group_end(edges, row, 2)
                start, size, pool = _rewrite_run(out, start, size, edges[row:end], pool, longest_copy)
                row = end
            if size:
                out.run_roles[runs], out.run_spans[runs, START], out.run_spans[runs, SIZE] = role, start, size
                runs, degree = runs + 1, degree + size
        out.versions[version, LAST_RUN], out.versions[version, DEGREE] = runs, degree
        out.versions[version, PRESENT] = degree > 0 or (origin < len(anchored) and anchored[origin])
        version += 1
    return version, runs, pool


class Editor:
    """The one writer of a graph. `anchored` entities stay present when they lose their last edge."""

    def __init__(self, graph: Adjacency, anchored: Bools) -> None:
        self._anchored = anchored
        self._repack(graph, Sizes(0, 0, 0, 0))

    def flip(self, graph: Adjacency, triples: Ints, new_keys: Ints) -> tuple[Adjacency, Ints]:
        """Remove those of some distinct facts that `graph` holds, and add the others.

        Entities from `len(graph.keys)` on are new. Returns the new graph, and the entities that it has new
        versions of, in their order. A graph that is then dropped leaves no trace.
        """
        edges = both_directions(triples)
        keys = np.append(new_keys, 0)[np.maximum(edges[:, 2] - len(graph.keys), -1)]
        old = edges[:, 2] < len(graph.keys)
        keys[old] = graph.keys[edges[old, 2]]
        edges = edges[np.lexsort((edges[:, 2], keys, edges[:, 1], edges[:, 0]))]
        touched = np.unique(edges[:, 0])

        def needs() -> Sizes:
            return Sizes(len(new_keys), len(touched), *_room_needed(graph, edges, LONGEST_COPY))

        if graph is not self.graph or any(map(int.__gt__, needs(), self._spare())):
            self._repack(graph, Sizes(0, 0, 0, 0))
            graph = self.graph
            if any(map(int.__gt__, needs(), self._spare())):
                self._repack(graph, needs())
                graph = self.graph
        room, used = self._room, self._used
        room.keys[used.entities : used.entities + len(new_keys)] = new_keys
        counts = _append(graph, room, edges, self._anchored, used, LONGEST_COPY)
        self._see(Sizes(used.entities + len(new_keys), *counts))
        # Last, since a reader follows these pointers back to the version that it may see.
        room.newest[touched] = np.arange(used.versions, used.versions + len(touched))
        return self.graph, touched

    def _spare(self) -> list[int]:
        room = self._room
        sizes = len(room.keys), len(room.versions), len(room.run_roles), len(room.neighbours)
        return [size - used for size, used in zip(sizes, self._used, strict=True)]

    def _repack(self, graph: Adjacency, extra: Sizes) -> None:
        """Copy what `graph` sees into fresh arrays, leaving old versions behind."""
        rows = current_versions(graph, np.arange(len(graph.keys)))
        live = len(rows), len(rows), (rows[:, LAST_RUN] - rows[:, FIRST_RUN]).sum(), rows[:, DEGREE].sum()
        size = Sizes(*(count + count // 4 + more + SPARE for count, more in zip(live, extra, strict=True)))
        room = Adjacency(
            keys=np.empty(size.entities, np.int64),
            versions=np.empty((size.versions, 4), np.int32),
            newest=np.empty(size.entities, np.int32),
            older=np.empty(size.versions, np.int32),
            run_roles=np.empty(size.runs, np.int32),
            run_spans=np.empty((size.runs, 2), np.int32),
            neighbours=np.empty(size.edges, np.int32),
        )
        used = Sizes(len(rows), len(rows), *_pack(graph, room))
        self._room = room
        self._see(used)

    def _see(self, used: Sizes) -> None:
        room = self._room
        self.graph = room._replace(
            keys=room.keys[: used.entities],
            versions=room.versions[: used.versions],
            run_roles=room.run_roles[: used.runs],
            run_spans=room.run_spans[: used.runs],
        )
        self._used = used
