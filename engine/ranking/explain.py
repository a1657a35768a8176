"""Why an answer scored as it did: the fusion layer's attention, told as chains of real facts."""

import numpy as np

from tailrank.engine.arrays import Floats, Ints, Real, SmallInts, inline_kernel, kernel, offsets_of
from tailrank.engine.extract.evidence import queries_of
from tailrank.engine.extract.tokens import Source, path_length, reverse_path
from tailrank.engine.extract.walks import place_among
from tailrank.engine.extract.workspace import Room, Workspace
from tailrank.engine.graph.adjacency import SIZE, Adjacency, runs_of
from tailrank.engine.held import Held, direct
from tailrank.engine.ranking.reasons import PARTS, PATHS_SHOWN, Reasons
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.top import Answers

ROLES_SHOWN = 5


@inline_kernel
def _keep_largest(values: Floats, places: Ints, count: int, value: Real, place: int) -> int:
    """Insert into a short list, largest first. Returns its new length."""
    at = count
    while at > 0 and values[at - 1] < value:
        if at < len(values):
            values[at], places[at] = values[at - 1], places[at - 1]
        at -= 1
    if at < len(values):
        values[at], places[at] = value, place
    return min(count + 1, len(values))


@inline_kernel
def _list_roles(graph: Adjacency, entity: int, sizes: Floats, runs: Ints, items: SmallInts, used: int) -> int:
    count, (first, last) = 0, runs_of(graph, entity)
    for run in range(first, last):
        count = _keep_largest(sizes, runs, count, np.float32(graph.run_spans[run, SIZE]), run)
    for place in range(count):
        items[used + place, 0], items[used + place, 1] = (
            graph.run_roles[runs[place]],
            graph.run_spans[runs[place], SIZE],
        )
    return count


@direct
@kernel
def _trace(
    source: Held[Source],
    room: Held[Room],
    answers: Answers,
    ends: SmallInts,
    weights: Floats,
    lengths: SmallInts,
    items: SmallInts,
) -> tuple[int, int]:
    """Returns the number of items, and of answers that were no candidates and so have no weights yet."""
    (graph, search, _, _), (_, groups, found, why) = source.value, room.value
    values, chosen = np.empty(ROLES_SHOWN, np.float32), np.empty(ROLES_SHOWN, np.int64)
    used = unweighed = 0
    for row in range(len(answers)):
        query, entity = answers[row]["query"], answers[row]["entity"]
        first, last, origin = (
            found.first_candidate[query],
            found.first_candidate[query + 1],
            found.origins[query],
        )
        for candidate in range(first, last if row == 0 or answers[row - 1]["query"] != query else first):
            groups.places[found.entities[candidate]] = candidate
        at, count = place_among(groups.places, found.entities, first, last, entity), 0
        if at >= 0 and entity != origin:
            for pair in range(found.first_pair[at], found.first_pair[at + 1]):
                count = _keep_largest(values[:PATHS_SHOWN], chosen, count, why.pair_shares[pair], pair)
        for part in range(PATHS_SHOWN):
            weights[row, part] = lengths[row, part] = 0
        for part in range(count):
            code, state, following = (
                found.path_codes[found.pair_paths[chosen[part]]],
                found.pair_states[chosen[part]],
                -1,
            )
            code = code if found.roles[query] == found.asked_roles[query] else reverse_path(search, code)
            length = path_length(search, code)
            for item in range(used + length - 1, used - 1, -1):
                here, parent = why.trails[query, state, 0], why.trails[query, state, 1]
                items[item, 0], items[item, 1], code = (
                    code % (search.roles + 1) - 1,
                    here,
                    code // (search.roles + 1),
                )
                # Of two ways here, take the one that the next step does not simply undo.
                state = why.trails[query, state, 2] if why.trails[query, parent, 0] == following else parent
                following = here
            weights[row, part], lengths[row, part], used = values[part], length, used + length
        for side, each in enumerate((origin, entity)):
            ends[row, side], weights[row, PATHS_SHOWN + side] = (
                each,
                why.context_shares[at, side] if at >= 0 else -1,
            )
            lengths[row, PATHS_SHOWN + side] = _list_roles(graph, each, values, chosen, items, used)
            used += lengths[row, PATHS_SHOWN + side]
        unweighed += at < 0
    return used, unweighed


def find_reasons(scorer: Scorer, space: Workspace, answers: Answers) -> Reasons:
    """For the best answers of a chunk that was scored to be explained."""
    count, longest = len(answers), PATHS_SHOWN * scorer.extractor.search.hops + 2 * ROLES_SHOWN
    ends, weights = np.empty((count, 2), np.int32), np.empty((count, PARTS), np.float32)
    lengths, items = np.empty((count, PARTS), np.int32), np.empty((count * longest, 2), np.int32)
    used, unweighed = _trace(scorer.extractor.source, space.room, answers, ends, weights, lengths, items)
    if unweighed:
        # These came from the shortlist, so fusion has not seen them.
        rows, found = (weights[:, -1] < 0).nonzero()[0], space.room.value.evidence
        sizes = np.bincount(answers["query"][rows])
        asked = sizes.nonzero()[0]
        queries = queries_of(
            found.origins[asked],
            found.asked_roles[asked],
            False,
            offsets_of(sizes[asked]),
            answers["entity"][rows],
        )
        again, _ = scorer.score(queries, explain=True)
        weights[rows, PATHS_SHOWN:] = again.room.value.why.context_shares[:unweighed]
        scorer.release(again)
    return Reasons(ends, weights, lengths, items[:used])
