"""Puts what a learner read of an input into words for an analyst.

Each public function is a `Phrasing` once a learner has bound its leading arguments, which are the facts. A sentence
states a fact of the graph, and leaves it to the reason's score to say how much that counted.
"""

from datetime import UTC, datetime, timedelta

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.reasons.subject import NEIGHBORS, READ_LINKS, TIME, Input, Sentence, Subject
from ocgl.schema.times import SMALL
from ocgl.schema.values import text_name

_UNUSUAL = 2  # from this many times the usual value, or as small a part of it, a multiple is given
_LARGEST_CODE = 60  # a whole number up to this may be an hour or a weekday, of which a multiple means nothing
_LEAST_OTHERS = 3  # with fewer values to compare with, their median is not called usual
_FENCE = 1.5  # Tukey's: a value stands out if it is this many interquartile ranges beyond a quartile
_QUOTED_CHARACTERS = 60  # of a category, a tag or a word; the reason's value has all of it
_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def plain(subject: Subject, source: Input, favoured: int) -> Sentence:
    """Say only what an input's value is or, if that would tell nothing, which class it favours."""
    name, value = text_name(source.name), subject.value(source)
    if source == TIME:
        when = _moment(value) if value >= SMALL else _number(value)
        return Sentence(f"its time ({when}) and the traffic just before it point to ", favoured)
    if source.type == "link":
        if value is None:
            return link_count(subject, source, favoured)
        return _unshared(subject, source) or Sentence(
            f"the history of {_ends(subject, source)} points to ", favoured
        )
    if isinstance(source.part, str):
        return Sentence(f"{name} has {'the word ' * (source.type == 'word')}{_quoted(value)}")
    if value is None and source.name in subject.row:
        return Sentence(f"the vector {name} points to ", favoured)
    if _type_of(subject, source) == "date" and isinstance(value, int | float):
        if not subject.graph.has_time(subject.nodes)[0]:
            return Sentence(f"{name} is {_moment(value)}")
        age = subject.value(TIME) - value
        return Sentence(
            f"{name} is {_moment(value)}, {_duration(abs(age))} {'before' if age > 0 else 'after'} this node"
        )
    return Sentence(f"{name} is {_shown(value)}")


# Words, tags and categories that the labelled nodes of the favoured class don't have


def shared_letters(letters: str, subject: Subject, word: Input, favoured: int) -> Sentence:
    """Say that a word counts because it looks like words of the class that it favours."""
    within = "" if len(letters) == len(str(word.part)) else f" (in {_quoted(str(word.part))})"
    return Sentence(
        f"{text_name(word.name)} has the letters {_quoted(letters)}{within}, as do nodes labelled ", favoured
    )


def unsupported(read: int, subject: Subject, source: Input, favoured: int) -> Sentence:
    """Say that none of the `read` nodes of a class has a value. If those are all, its score comes from hashing."""
    fact = plain(subject, source, favoured).text
    if read < subject.graph.class_sizes[favoured]:
        return Sentence(
            f"{fact}, which may count by chance: it is in none of {read:,} sampled nodes labelled ", favoured
        )
    return Sentence(f"{fact}, which counts only by chance: it is in no node labelled ", favoured)


# Numbers


def against_usual(
    others: np.ndarray,
    per: Input | None,
    at: Input | None,
    subject: Subject,
    source: Input,
    favoured: int,
    latest: bool = False,
) -> Sentence | None:
    """Compare a number, or its ratio to the number `per`, with `others`: overall, or `at` a link.

    With `latest`, the others are only the last few nodes there.
    """
    name, value, divisor = source.name, subject.value(source), subject.value(per) if per else 1
    others = others[np.isfinite(others)]
    if _type_of(subject, source) != "number" or value is None or not divisor or not len(others):
        return None
    if per:
        if _type_of(subject, per) != "number":
            return None
        name, value = f"{name} per {per.name}", value / divisor
    low, usual, high = np.percentile(others, [25, 50, 75]).tolist()
    place = "" if at is None or at == TIME else _ends(subject, at)
    few = len(others) < _LEAST_OTHERS
    if few or latest:
        nodes = "the latest nodes" if latest else "the other node" + "s" * (len(others) > 1)
        where = f" of {nodes}{' at ' * bool(place)}{place}"
    else:
        where = " at that time" if at == TIME else f"{' for ' * bool(place)}{place}"
    opening, yardstick = f"{name} ({_number(value)}) is", f"{'that' if few else 'the usual'}{where}"
    if _number(value) == _number(usual):
        text = (
            f"{opening} the same as {yardstick}"
            if at or few
            else f"{name} has its usual value ({_number(value)})"
        )
        return Sentence(text, ordinary=True)
    if not few and (low <= value <= high or _number(value) in (_number(low), _number(high))):
        return Sentence(
            f"{opening} within the usual range{where} ({_number(low)} to {_number(high)})", ordinary=True
        )
    is_code = not per and value % 1 == 0 and max(value, usual) <= _LARGEST_CODE
    times = value / usual if value > 0 < usual and not is_code else 1
    if times >= _UNUSUAL:
        return Sentence(f"{opening} {_number(times, 2)} times {yardstick}")
    if times <= 1 / _UNUSUAL:
        return Sentence(f"{opening} {_percent(times)} of {yardstick}")
    side, passed = ("above", others < value) if value > usual else ("below", others > value)
    text = f"{opening} {side} {yardstick} ({_number(usual)})"
    if few:
        return Sentence(text, ordinary=True)
    fence = _FENCE * (high - low)
    return Sentence(
        f"{text}, and {side} {passed.mean():.0%} of the values compared",
        ordinary=low - fence <= value <= high + fence,
    )


# Labels


def labels_at_ends(subject: Subject, link: Input, favoured: int) -> Sentence | None:
    """Say which labels the nodes at the other ends of some links have."""
    ends = subject.ends(link)
    labels = subject.graph.labels(ends)
    counts = np.bincount(labels[labels >= 0], minlength=subject.graph.classes)
    if (about := _telling_class(subject, counts, favoured)) is None:
        return None
    if len(ends) == 1:
        return Sentence(f"{_ends(subject, link)} is labelled ", int(labels[0]))
    whose = "a sample of " * (len(ends) >= READ_LINKS) + _ends(subject, link)
    return _out_of(counts, about, "the", f"label{{s}} of {_literal(whose)}")


def labels_around(
    counts: Ints, role: Input | None, recent: bool, subject: Subject, link: Input, favoured: int
) -> Sentence | None:
    """Say which labels the other nodes at some links have, given each class's number of them.

    With a `role`, they are the nodes that have that link to the same ends. With `recent`, they are only the latest.
    """
    ends, place = subject.ends(link), _ends(subject, link)
    if not counts.any():
        if role or not len(ends):
            return None
        return _unshared(subject, link) or Sentence(f"no other node at {place} has a label")
    if (about := _telling_class(subject, counts, favoured)) is None:
        return None
    if link == TIME:
        return _out_of(counts, about, "the last", "label{s} before it")
    labels = "recent " * recent + "label{s} "
    labels += _literal(f"of nodes with {role.name} links to {place}" if role else f"around {place}")
    if len(ends) > 1:  # a label may be reached through several of them, so only a share is true
        share, overall = (_percent(each[about] / each.sum()) for each in (counts, subject.graph.class_sizes))
        return Sentence(f"{share} of the {labels.format(s='s')}, against {overall} overall, are ", about)
    if recent or role or subject.noun(ends[0]) != link.name:
        return _out_of(counts, about, "the", labels)
    return _out_of(counts, about, f"{place}'s", "labelled node{s}")


def _telling_class(subject: Subject, counts: Ints, favoured: int) -> int | None:
    """Return the class whose count shows why some labels favour a class, or None if they don't seem to.

    Of two classes that is the rarer, since people count frauds and not honest orders.
    """
    sizes, other = subject.graph.class_sizes, sum(subject.pair) - favoured
    if counts[favoured] * sizes[other] > counts[other] * sizes[favoured]:
        return min(subject.pair, key=sizes.__getitem__) if np.count_nonzero(sizes) == 2 else favoured
    commonest = int(counts.argmax())
    return commonest if 2 * counts[commonest] > counts.sum() and commonest not in subject.pair else None


def _out_of(counts: Ints, about: int, article: str, things: str) -> Sentence:
    """Say how many of some things have a class. `things` has `{s}` where its plural has an s."""
    count, total = int(counts[about]), int(counts.sum())
    if total == 1:
        return Sentence(f"{article} one {things.format(s='')} is {'not ' * (not count)}", about)
    if count == total == 2:
        return Sentence(f"both of {article} {things.format(s='s')} are ", about)
    share = "all" if count == total else f"{count:,}" if count else "none"
    return Sentence(
        f"{share} of {article} {total:,} {things.format(s='s')} {'are' if count > 1 else 'is'} ", about
    )


# The rest of what a link tells


def link_count(subject: Subject, link: Input, favoured: int) -> Sentence:
    """Say how many links of one type the node has."""
    count = len(subject.ends(link))
    noun = "neighbour" if link.name == NEIGHBORS else f"{'incoming ' * bool(link.part)}{link.name} link"
    return Sentence(f"it has {'at least ' * (count >= READ_LINKS)}{_counted(count, noun)}")


def activity(
    members: int, last_hour: int, gap: float, subject: Subject, link: Input, favoured: int
) -> Sentence | None:
    """Say how many other nodes a link's end had, in all and in the last hour, and how many seconds ago the last came.

    The `gap` is NaN in a graph without times.
    """
    if link == TIME:
        return Sentence(f"the graph had {_counted(last_hour, 'node')} in the hour before it")
    place = _ends(subject, link)
    if np.isnan(gap) or not members:
        return Sentence(
            f"{place} has {_counted(members, 'earlier node' if subject.graph.timed else 'other node')}"
        )
    pace = (
        f"{last_hour:,} in the hour"
        if last_hour > 1
        else f"{'the latest of them ' * (members > 1)}{_duration(gap)}"
    )
    return Sentence(f"{place} has {_counted(members, 'earlier node')}, {pace} before this one")


def unlabelled(members: int, count: int, subject: Subject, link: Input, favoured: int) -> Sentence | None:
    """Say how many of the earlier nodes at a link's end, of which there are `members`, were still without a label."""
    if link == TIME:
        return None
    place = _ends(subject, link)
    if not members:
        return Sentence(f"{place} has no earlier node")
    if not count:
        return Sentence(f"every earlier node at {place} already had a label")
    return Sentence(f"{place} had {_counted(count, 'earlier node')} with no label yet")


def features_at(hops: int, subject: Subject, link: Input, favoured: int) -> Sentence:
    """Say that the features at some links' other ends, or two hops away through them, favour a class."""
    whose = "the nodes around " * (hops > 1) + _ends(subject, link)
    return Sentence(f"the features of {whose} point to ", favoured)


def feature_of_end(name: str, subject: Subject, link: Input, favoured: int) -> Sentence:
    """Say that one number at some links' other ends favours a class. It is another node's, so it isn't quoted."""
    return Sentence(f"the {name} of {_ends(subject, link)} points to ", favoured)


def together(other: Input, subject: Subject, link: Input, favoured: int) -> Sentence | None:
    """Say that a link favours a class in combination with another link or a category."""
    if subject.value(other) is None:
        return None
    partner = (
        _ends(subject, other) if other.type == "link" else f"{other.name} {_shown(subject.value(other))}"
    )
    return Sentence(f"{_ends(subject, link)} together with {partner} points to ", favoured)


def _unshared(subject: Subject, link: Input) -> Sentence | None:
    """Say that some links' other ends have no other neighbour, and so no history. Return None if one of them has."""
    if (subject.graph.degrees(subject.ends(link)) > 1).any():
        return None
    return Sentence(f"there is no other node at {_ends(subject, link)}")


# Words


def _ends(subject: Subject, link: Input) -> str:
    """Name the other ends of some links, as in `this card`, `this user (buyer)` or `its depends links`."""
    ends = subject.ends(link)
    plural = "s" * (len(ends) != 1)
    if link.name == NEIGHBORS:
        return f"its neighbour{plural}"
    if not link.part and len(ends) == 1 and (noun := subject.noun(ends[0])):
        return f"this {noun}" if noun == link.name else f"this {noun} ({link.name})"
    return f"its {'incoming ' * bool(link.part)}{link.name} link{plural}"


def _type_of(subject: Subject, source: Input) -> str | None:
    return "number" if isinstance(source.part, int) else subject.graph.layout.names.get(source.name)


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value)
    return "missing" if value is None else _quoted(str(value))


def _quoted(text: str) -> str:
    return f'"{text[:_QUOTED_CHARACTERS]}{"…" * (len(text) > _QUOTED_CHARACTERS)}"'


def _number(value: float, digits: int = 4) -> str:
    """Round a number to a few significant digits, but keep all of those before the point."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def _percent(share: float) -> str:
    return f"{_number(100 * share, 2)}%"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}" if count else f"no {noun}"


def _duration(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return _counted(max(round(seconds / length), 1), unit)


def _moment(seconds: float) -> str:
    try:
        return f"{_EPOCH + timedelta(seconds=seconds):%A %Y-%m-%d %H:%M} UTC"
    except OverflowError:
        return _number(seconds)
