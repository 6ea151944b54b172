"""Chooses which links get a group of columns, and which histories are read through them.

Each type and direction has a group, and so has each sort of untyped edge, so that `card:7` and `device:3` are told
apart. But an untyped edge to `card:7` joins the group of the one type that points at such ids, if there is one. Where
two types point at the same nodes, as a buyer and a seller both do at users, each gets a second group for the other's
history.
"""

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.graph.links import RELATIONS, UNTYPED, NodeLinks, is_incoming, link_type_of
from ocgl.model.graph.timelines import Timelines, relations_at
from ocgl.model.learners.boosted.visits import ANY, UNREAD
from ocgl.model.view import GraphView

LEAST_NODES = 3  # in a sample that have a sort of link, or a category's value; fewer could teach nothing
_GROUPS = 16  # the most groups of columns for links, which bounds the width of a row
_OTHER_ROLE_SHARE = 0.2  # of a group's other ends that have another relation, for that history to be read too
_NO_PREFIX = 1  # the sort of an entity whose id has none


def routes_for(
    graph: GraphView, timelines: Timelines, links: NodeLinks, sorts: Ints
) -> tuple[list[list[int]], int]:
    """Return the routes for the commonest of a sample's links, and the number of groups that they lead to."""
    types, ignored = graph.link_types, graph.ignored
    ends: dict[tuple[int, int], Ints] = {}  # the other ends of each group, by its relation and sort
    relations_to: dict[int, list[int]] = {}  # the typed relations that lead to each sort of entity
    for relation in np.unique(links.relations).tolist():
        having = (links.relations == relation) & (sorts != UNREAD)
        found, counts = np.unique(sorts[having], return_counts=True)
        common = found[counts >= LEAST_NODES].tolist()
        if relation == UNTYPED:
            ends |= {(relation, sort): links.others[having & (sorts == sort)] for sort in common}
        elif counts.sum() >= LEAST_NODES and types[link_type_of(relation)] not in ignored:
            ends[relation, ANY] = links.others[having]
            for sort in common:
                relations_to.setdefault(sort, []).append(relation)
    joining = {
        sort: found[0] for sort, found in relations_to.items() if len(found) == 1 and sort > _NO_PREFIX
    }

    def rank(group: tuple[int, int]) -> tuple[int, str, bool, int]:
        """Order the groups by size, and then by name, since a type's number depends on the order of arrival."""
        relation, sort = group
        return -len(ends[group]), types[link_type_of(relation)] or "", is_incoming(relation), sort

    kept = sorted((group for group in ends if group[1] not in joining), key=rank)[:_GROUPS]
    routes = [[relation, sort, place, ANY] for place, (relation, sort) in enumerate(kept)]
    for sort, relation in sorted(joining.items()):
        if (relation, ANY) in kept:
            routes.append([UNTYPED, sort, kept.index((relation, ANY)), ANY])
    groups = len(kept)
    for relation, sort in kept:
        shares = (relations_at(timelines.arrivals, ends[relation, sort], RELATIONS) > 0).mean(0)
        others = [
            each for each, _ in kept if each not in (relation, UNTYPED) and shares[each] >= _OTHER_ROLE_SHARE
        ]
        if others and groups < _GROUPS:
            routes.append([relation, sort, groups, max(others, key=shares.__getitem__)])
            groups += 1
    return routes, groups
