"""Reads nodes from the graph, and puts together the rows that the trees read.

A node has *shared* columns, and for each of its candidate classes a set of *class* columns. The forest reads one row
for each candidate: the shared columns followed by that candidate's.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.graph.timelines import Timelines
from ocgl.model.learners.boosted import histories
from ocgl.model.learners.boosted.plan import Plan, own_numbers, readable_sorts, selected
from ocgl.model.learners.boosted.terms import Terms, terms_of
from ocgl.model.learners.boosted.visits import UNREAD, Moment, find_visits, request_times
from ocgl.model.view import GraphView
from ocgl.schema.features import Row

_DAY, _WEEK = 86_400, 7 * 86_400  # seconds


class RowInputs(NamedTuple):
    """What is read of some nodes before their candidate classes are known."""

    moment: Moment
    visits: np.ndarray
    numbers: Floats  # [nodes, `Plan.numbers`]
    named: list[Row]  # empty if the plan reads no categories, tags or texts
    terms: Terms

    def of(self, places: Ints) -> "RowInputs":
        """Return the inputs of the nodes at these ascending places, apart from the terms."""
        renumbered = np.full(len(self.numbers), -1)
        renumbered[places] = np.arange(len(places))
        visits = self.visits[renumbered[self.visits["row"]] >= 0]
        visits["row"] = renumbered[visits["row"]]
        nodes, times, known_until, hindsight = self.moment
        moment = Moment(nodes[places], times[places], known_until[places], hindsight)
        named = self.named and [self.named[place] for place in places.tolist()]
        return RowInputs(moment, visits, self.numbers[places], named, self.terms)


class RowReader(NamedTuple):
    """Reads nodes under one plan."""

    graph: GraphView
    timelines: Timelines
    plan: Plan

    def inputs(self, nodes: Ints, hindsight: bool, times: np.ndarray | None = None) -> RowInputs:
        """Read nodes as they were when they arrived or, with `hindsight`, with what has become known since.

        With `times`, they are read as if they had arrived then.
        """
        graph, timelines, plan = self
        for _ in timelines.update():  # there is little to do, since the learner has done the bulk in slices
            pass
        if times is None:
            times = timelines.times_of(nodes) if plan.timed or not hindsight else np.full(len(nodes), np.inf)
        known_until = times if hindsight else self.known_until(nodes, times)
        moment, links = Moment(nodes, times, known_until, hindsight), timelines.links_of(nodes)
        sorts = readable_sorts(graph, links, plan.unread)
        if plan.timed and not hindsight:  # an edge between two nodes comes with the later of them
            is_later = graph.times(links.others) > times.repeat(np.diff(links.starts))
            sorts[is_later & graph.arrived(links.others)] = UNREAD
        stream_group = plan.groups if plan.timed else -1
        visits = find_visits(
            moment,
            links,
            sorts,
            plan.route_table,
            stream_group,
            timelines.arrivals,
            timelines.labels,
            timelines.classes,
        )
        numbers = selected(own_numbers(graph, nodes), plan.number_columns)
        named = graph.named(nodes) if plan.termed else []
        terms = terms_of(graph, plan, moment, visits, timelines.labels, numbers, named)
        return RowInputs(moment, visits, numbers, named, terms)

    def known_until(self, nodes: Ints, times: np.ndarray) -> np.ndarray:
        """Return up to when nodes that arrived at these times could know labels."""
        graph, timelines, plan = self
        return (
            request_times(times, graph.keys(nodes), plan.request_size, timelines.arrivals)
            if plan.timed
            else times
        )

    def shared_columns(self, inputs: RowInputs) -> Floats:
        """Return [nodes, columns]: the categories' codes, the numbers, the calendar, and each group's history."""
        graph, timelines, plan = self
        moment, visits, numbers, named, _ = inputs
        codes = [
            [known.get(value, len(known)) if type(value := row.get(name)) is str else np.nan for row in named]
            for name, known in plan.codes.items()
        ]
        parts = [np.array(codes, np.float32).reshape(len(codes), len(numbers)).T, numbers]
        by_group = histories.shared_columns(
            moment, visits, plan.all_groups, timelines.arrivals, timelines.labels, plan.timed
        )
        if plan.timed:
            ages = moment.times[:, None] - np.sinh(numbers[:, plan.dates].astype(float))
            parts += [moment.times % _DAY, moment.times % _WEEK // _DAY, np.arcsinh(ages), by_group]
        else:
            parts.append(by_group[:, :, : histories.UNTIMED_SHARED_COLUMNS])
        if plan.compared:
            table, slots = graph.table(histories.recent_members(moment, visits, timelines.arrivals))
            own, columns = np.ascontiguousarray(numbers[:, plan.compared]), plan.number_columns[plan.compared]
            parts.append(
                histories.number_columns(visits, plan.all_groups, table.numpy(), slots, own, columns)
            )
        if plan.end_numbers:
            values = np.ascontiguousarray(own_numbers(graph, visits["other"].copy())[:, plan.end_numbers])
            parts.append(histories.end_columns(visits, len(numbers), plan.all_groups, values))
        return np.concatenate([part.reshape(len(numbers), -1) for part in parts], axis=1, dtype=np.float32)

    def class_columns(self, inputs: RowInputs, classes: Ints, priors: np.ndarray) -> Floats:
        """Return [nodes, candidates, columns]: each group's history of each node's candidate `classes`."""
        plan = self.plan
        columns = histories.class_columns(
            inputs.moment, inputs.visits, plan.all_groups, self.timelines.labels, classes, priors, plan.timed
        )
        return columns[..., : None if plan.timed else histories.UNTIMED_CLASS_COLUMNS].reshape(
            *classes.shape, -1
        )
