"""An explanation's reasons name the true cause of a generated label, and add up to the prediction's score."""

import json
import math
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine import snapshot
from ocgl.model.engine.explaining import explanation_of
from ocgl.model.engine.slices import run_to_end
from ocgl.model.features.text import letter_runs, text_terms, words_of
from ocgl.model.reasons import evidence, sentences
from ocgl.model.reasons.ranking import reasons
from ocgl.model.reasons.sentences import against_usual
from ocgl.model.reasons.subject import TIME, Contribution, Input, Sentence, Subject
from ocgl.schema.event import Event

START, ORDERS, CARDS = 1.7e9, 1_200, 120
WORDS = ["please", "leave", "it", "at", "the", "back", "door", "before", "noon", "thanks", "call", "first"]
learners = pytest.mark.parametrize("learner", ["auto", "closed-form", "boosted"])


def order(number, cause=None, card=None):
    """Return an order. It is fraud if it has a `cause`, and the first six cards are stolen."""
    rng = np.random.default_rng(number)
    card = card or f"card:{rng.integers(6) if cause == 'card' else rng.integers(6, CARDS)}"
    return {
        "id": f"order-{number}",
        "time": START + 600 * number,
        "features": {
            "amount": 600 if cause == "amount" else round(50 * rng.lognormal(0, 0.2), 2),
            "weight": rng.normal(),
            "country": "XX" if cause == "country" else str(rng.choice(["SE", "DE", "FR"])),
            "tags": ["rush" if cause == "tags" else str(rng.choice(["gift", "bulk", "eco"]))],
        },
        "text": {"note": " ".join([*rng.choice(WORDS, 4), *["Bitcoin"] * (cause == "note")])},
        "links": {"card": card, "shop": f"shop:{rng.integers(10)}"},
    }


def history():
    causes = ["amount", "country", "tags", "note", "card", *[None] * 15]
    drawn = np.random.default_rng(0).choice(causes, ORDERS)
    return [order(i, cause) | {"label": "fraud" if cause else "ok"} for i, cause in enumerate(drawn)]


def trained(nodes, **settings):
    graph = LocalGraph(device="cpu")
    graph.configure(**settings)
    graph.add(nodes)
    graph.flush()
    return graph


@cache
def shop(learner):
    return trained(history(), learner=learner)


def why(graph, node):
    """Return a what-if's explanation, once its sums have been checked."""
    (prediction,) = graph.what_if([node], explain=True, top_k=2)["predictions"]
    return checked(prediction)


def checked(prediction):
    explanation, (best, second) = prediction["explanation"], prediction["top"]
    scores = [reason["score"] for reason in explanation["reasons"]]
    assert explanation["against"] == second["label"]
    assert len(scores) <= 5 and scores == sorted(scores, key=abs, reverse=True)
    assert sum(scores) + explanation["remainder"] == pytest.approx(explanation["score"])
    assert sum(explanation["parts"].values()) == pytest.approx(explanation["score"])
    if second["probability"] > 1e-4:  # a reply's probabilities have seven decimals
        odds = best["probability"] / second["probability"]
        assert explanation["score"] == pytest.approx(math.log(odds), abs=0.01)
    return explanation


def towards(label, explanation):
    """Return the reason that speaks most for one of an explanation's two classes."""
    sign = -1 if explanation["against"] == label else 1
    return max(explanation["reasons"], key=lambda reason: sign * reason["score"])


@learners
@pytest.mark.parametrize(
    ("cause", "value", "sentence"),
    [
        ("amount", 600, "amount (600) is 12 times the usual"),
        ("country", "XX", 'country is "XX"'),
        ("tags", "rush", 'tags has "rush"'),
        ("note", "Bitcoin", 'note has the word "Bitcoin"'),
    ],
)
def test_the_first_reason_is_the_feature_or_word_that_made_the_label(learner, cause, value, sentence):
    for number in range(ORDERS, ORDERS + 5):
        first = why(shop(learner), order(number, cause))["reasons"][0]
        assert (first["name"], first["value"]) == (cause, value)
        assert first["sentence"].replace("11 times", "12 times").startswith(sentence)


@learners
def test_a_stolen_card_is_the_reason_with_its_true_count_of_labels(learner):
    count = sum(node["links"]["card"] == "card:2" for node in history())
    explanation = why(shop(learner), order(ORDERS, card="card:2"))
    reason = towards("fraud", explanation)
    assert reason == explanation["reasons"][0]
    assert (reason["type"], reason["name"], reason["value"]) == ("link", "card", "card:2")
    assert reason["sentence"] == f"all of this card's {count} labelled nodes are fraud"
    if learner != "boosted":
        assert "card:2" in {each["via"] for each in explanation["neighbors"] if each["hops"] == 2}


@learners
def test_the_reasons_account_for_most_of_what_a_cause_adds_to_the_score(learner):
    """The sums hold whatever the scores are, since there is a remainder. So this checks that it stays put."""
    for cause in ("amount", "country", "note"):
        honest, odd = (why(shop(learner), order(ORDERS, each)) for each in (None, cause))
        signs = [1 if each["against"] == "ok" else -1 for each in (honest, odd)]
        added, unexplained = (
            signs[1] * odd[name] - signs[0] * honest[name] for name in ("score", "remainder")
        )
        assert added > 1 and abs(unexplained) < added / 2


@learners
def test_an_entity_and_a_node_with_nothing_are_explained_too(learner):
    graph = shop(learner)
    (card,) = graph.predict("card:2", explain=True, top_k=2)["predictions"]
    assert checked(card)["reasons"][0]["sentence"].endswith("labels of its incoming card links are fraud")
    assert "card" not in json.dumps([each["value"] for each in why(graph, {"id": "blank"})["reasons"]])


@learners
@pytest.mark.parametrize("width", [6, 300])
def test_a_plain_vector_is_explained_by_its_columns(learner, width):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    rows = rng.random((600, width)) * (rng.random((600, width)) < 20 / width)
    rows[:, :3] = 4 * np.eye(3)[labels]
    graph = LocalGraph(device="cpu")
    graph.configure(learner=learner)
    graph.add(range(600), rows, labels=labels)
    for node, each in enumerate(graph.predict(range(10), explain=True, top_k=2)["predictions"]):
        reason = towards(each["label"], checked(each))
        assert reason["name"] in (f"features[{labels[node]}]", f"features[{each['explanation']['against']}]")
        assert reason["value"] == 4 * (reason["name"] == f"features[{labels[node]}]")
    assert all(reason["value"] is None for reason in why(graph, {"id": "blank"})["reasons"])


def test_a_card_that_was_never_seen_is_said_to_have_no_history():
    graph = LocalGraph(device="cpu", learner="closed-form")
    graph.add([order(0, card="card:old"), order(1, card="card:old"), order(2, card="card:new")])
    engine, card = graph._engine, Input("link", "card", False)
    old, new = (
        Subject(engine.models.serving().view, engine.graph.numbers[f"order-{i}"], 0, 1) for i in (1, 2)
    )
    no_labels = np.zeros(2, np.int64)
    assert sentences.unlabelled(0, 0, new, card, 0).text == "this card has no earlier node"
    assert sentences.plain(new, card, 0).text == "there is no other node at this card"
    assert sentences.labels_around(no_labels, None, False, new, card, 0) == sentences.plain(new, card, 0)
    assert (
        sentences.unlabelled(1, 0, old, card, 0).text == "every earlier node at this card already had a label"
    )
    assert sentences.unlabelled(1, 1, old, card, 0).text == "this card had 1 earlier node with no label yet"
    assert sentences.plain(old, card, 0).text == "the history of this card points to "
    assert sentences.labels_around(no_labels, None, False, old, card, 0).text.startswith("no other node at")


def test_a_price_is_compared_with_its_products():
    def sale(number, odd):
        rng = np.random.default_rng(number)
        product, quantity = int(rng.integers(12)), int(rng.integers(10, 1_000))
        features = {"value": quantity * 2 * 1.5**product * (8 if odd else 1), "quantity": quantity}
        return {
            "id": number,
            "time": START + number,
            "features": features,
            "links": {"product": f"product:{product}"},
        }

    odd = np.random.default_rng(0).random(1_000) < 0.1
    graph = trained([sale(i, each) | {"label": "fraud" if each else "ok"} for i, each in enumerate(odd)])
    reason = towards("fraud", why(graph, sale(1_000, odd=True)))
    assert reason["name"] == "value"
    assert reason["sentence"].startswith("value per quantity (")
    assert reason["sentence"].endswith(") is 8 times the usual for this product")


def test_every_type_of_feature_and_link_can_be_traced_with_many_classes():
    def node(number):
        rng, kind = np.random.default_rng(number), number % 4
        features = {
            "since": f"202{kind}-01-0{rng.integers(1, 9)}",
            "new": bool(rng.integers(2)),
            "place": rng.normal(kind, 2, size=2).tolist(),
            "embedding": rng.normal(size=40).tolist(),
            "size": None if rng.random() < 0.3 else -rng.random(),
        }
        links = {"{buyer}": f"user:{rng.integers(50)}", "seller": f"user:{rng.integers(50)}"}
        links["cites"] = [f"n{other}" for other in rng.integers(number + 1, size=3) if other != number]
        more = {
            "text": {"title": "Straße 東京 ﬁn" * (number % 3)},
            "neighbors": [f"ip:{kind}{rng.integers(9)}"],
        }
        return {"id": f"n{number}", "time": START + number, "features": features, "links": links} | more

    users = [{"id": f"user:{i}", "kind": "user", "features": {"age": i}} for i in range(50)]
    graph = trained(users + [node(i) | {"label": i % 4} for i in range(600)])
    predictions = graph.predict([f"n{i}" for i in range(500, 600)], explain=True, top_k=2)["predictions"]
    names = {reason["name"] for each in predictions for reason in checked(each)["reasons"]}
    sent = {*node(1)["features"], *node(1)["links"], "title", "ip", "time"}
    assert {"since", "ip"} <= names <= sent
    graph.configure(ignore=["since", "cites"])
    graph.flush()
    assert not {"since", "cites"} & {reason["name"] for reason in why(graph, node(600))["reasons"]}


@pytest.mark.parametrize(
    "text", ["", "?!", "a", "Go, GO! go", "Straße ﬁn İz", "東京 ok 😀x", "e\u0301 \U00020001b"]
)
def test_each_term_of_a_text_is_traced_to_a_word_that_has_it(text):
    terms, (words, term_words) = text_terms([text])[1].tolist(), words_of(text)
    for term, (first, second) in zip(terms, term_words.tolist(), strict=True):
        assert term in text_terms([words[first], f"{words[first]} {words[second]}"])[1]


def test_kept_reasons_survive_an_export_follow_a_rename_and_lose_a_deleted_node(tmp_path):
    shop("auto").save(tmp_path / "shop.ocgl")
    graph = LocalGraph(device="cpu")
    graph.restore(tmp_path / "shop.ocgl")
    (prediction,) = graph.add([order(ORDERS, card="card:2")], explain=True, top_k=2)["predictions"]
    graph.save(tmp_path / "later.ocgl")
    graph = LocalGraph(device="cpu")
    graph.restore(tmp_path / "later.ocgl")

    def kept():
        return graph.node(f"order-{ORDERS}")["decision"]["explanation"]

    assert kept() == checked(prediction)
    graph.rename({"fraud": "stolen"})
    assert "fraud" not in json.dumps(kept()) and kept()["reasons"][0]["sentence"].endswith("nodes are stolen")
    before = kept()
    graph.delete(["card:2"])
    after = kept()
    assert after["reasons"] == before["reasons"][1:] and len(after["neighbors"]) == len(before["neighbors"])
    assert sum(each["score"] for each in after["reasons"]) + after["remainder"] == pytest.approx(
        before["score"]
    )
    assert b'"card:2"' not in b"".join(run_to_end(snapshot.save(graph._engine)).values())


def test_a_correction_that_turns_an_arrivals_class_counts_as_prior_and_leaves_the_reasons():
    engine = shop("auto")._engine
    nodes = engine.graph.find([next(node["id"] for node in history() if node["features"]["amount"] == 600)])
    probabilities = engine.models.probabilities(nodes)[0]
    plain, turned = (
        explanation_of(engine.graph, engine.models, int(nodes[0]), each)
        for each in (probabilities, probabilities[::-1])
    )
    assert (plain["against"], turned["against"]) == ("ok", "fraud")
    assert turned["reasons"][0]["sentence"] == plain["reasons"][0]["sentence"]
    assert turned["reasons"][0]["score"] == pytest.approx(-plain["reasons"][0]["score"])
    assert sum(turned["parts"].values()) == pytest.approx(plain["score"])


def compared(value, others, at=None, **more):
    layout = SimpleNamespace(names={"amount": "number"})
    subject = SimpleNamespace(value=lambda source: value, graph=SimpleNamespace(layout=layout))
    return against_usual(np.array(others, float), None, at, subject, Input("feature", "amount"), 0, **more)


@pytest.mark.parametrize(
    ("value", "sentence", "ordinary"),
    [
        (200, "amount has its usual value (200)", True),
        (201, "amount (201) is within the usual range (190 to 210)", True),
        (195, "amount (195) is within the usual range (190 to 210)", True),
        (212, "amount (212) is above the usual (200), and above 80% of the values compared", True),
        (140, "amount (140) is below the usual (200), and below 100% of the values compared", False),
        (600, "amount (600) is 3 times the usual", False),
    ],
)
def test_a_number_says_where_it_stands_among_the_others(value, sentence, ordinary):
    assert compared(value, [150, 190, 200, 210, 400]) == Sentence(sentence, None, ordinary)


def test_a_number_in_the_middle_of_the_others_is_never_said_to_be_above_or_below_them():
    rng = np.random.default_rng(0)
    for spread in (0.01, 1, 5):
        others = np.sort(rng.lognormal(4, spread, 64))
        for value in others[20:44].tolist():
            sentence = compared(value, others, TIME)
            assert sentence.ordinary and not re.search("above|below|times|%", sentence.text)


def test_a_comparison_with_few_nodes_says_which_they_are():
    assert compared(800, [100], TIME).text == "amount (800) is 8 times that of the other node"
    assert (
        compared(800, [90, 100, 110], TIME, latest=True).text
        == "amount (800) is 8 times the usual of the latest nodes"
    )


def test_a_jump_from_the_latest_nodes_is_not_compared_with_older_ones():
    """The level changes every 16 nodes, so a jump is ordinary among the last 64."""
    rng = np.random.default_rng(0)
    levels, odd = np.exp(rng.uniform(2, 10, 150)).repeat(16), rng.random(2_400) < 0.1
    levels[-80:] = np.repeat([20, 100, 5_000, 20_000, 100], 16)
    odd[-16:] = False
    nodes = [
        {"id": i, "time": START + i, "features": {"level": level * (10 if jumps else 1)}}
        | {"label": "odd" if jumps else "ok"}
        for i, (level, jumps) in enumerate(zip(levels.tolist(), odd.tolist(), strict=True))
    ]
    graph = trained([node | {"links": {"site": f"site:{node['id']}"}} for node in nodes], learner="boosted")
    jump = {"id": "new", "time": START + 2_400, "features": {"level": 1_000}, "links": {"site": "site:new"}}
    reason = towards("odd", why(graph, jump))
    assert reason["sentence"] == "level (1,000) is 10 times the usual of the latest nodes"


@pytest.mark.parametrize(("sign", "text"), [(1, "stands out"), (-1, "ordinary")])
def test_an_ordinary_number_explains_only_the_commoner_class(sign, text):
    subject = SimpleNamespace(
        pair=[0, 1], value=lambda source: 7, graph=SimpleNamespace(class_sizes=np.array([10, 90]))
    )
    aspects = [
        Contribution(Input("feature", "amount"), sign * score, lambda *_, said=said: said)
        for score, said in ((2, Sentence("ordinary", ordinary=True)), (1.5, Sentence("stands out")))
    ]
    (reason,) = reasons(subject, aspects)
    assert (reason["sentence"], reason["score"]) == (text, sign * 3.5)


def made_up(rng):
    return "".join(rng.choice(list("bcdfghjklmnpqrstvwxz"), 7))


def catalogue(learner):
    """Return a graph whose titles have a word of their class, and enough made-up words to fill every column."""
    rng = np.random.default_rng(0)
    nodes = [
        {"id": i, "label": label, "text": {"title": f"{word} {made_up(rng)} {made_up(rng)}"}}
        | {"features": {"maker": made_up(rng)}}
        for i, (label, word) in enumerate([("art", "image"), ("music", "audio")] * 200)
    ]
    return trained(nodes, learner=learner)


def said_of(graph, title):
    (reason,) = (
        each
        for each in why(graph, {"id": "new", "text": {"title": title}})["reasons"]
        if each["type"] == "word"
    )
    return reason["sentence"]


@learners
def test_a_word_counts_for_itself_for_its_letters_or_by_chance(learner):
    graph = catalogue(learner)
    assert said_of(graph, "Image") == 'title has the word "Image"'
    assert (
        said_of(graph, "exactimage")
        == 'title has the letters "image" (in "exactimage"), as do nodes labelled art'
    )
    unseen = [
        {"id": "new", "text": {"title": word}} for word in ("öüä", "éèêë", "жук", "ñåø", "λόγος", "ÿœæ")
    ]
    unseen += [
        {"id": "new", "features": {"maker": f"maker {i}"}} for i in range(6 * (learner == "closed-form"))
    ]
    found = [each for node in unseen for each in why(graph, node)["reasons"] if each["value"]]
    assert found or learner == "boosted"  # its table is so large that these may meet no other word
    for reason in found:
        assert reason["sentence"].endswith(f"only by chance: it is in no node labelled {reason['label']}")


def test_what_is_said_of_a_word_follows_labels_and_changed_texts():
    graph = catalogue("closed-form")
    assert "has the letters" in said_of(graph, "exactimage")
    graph.add([{"id": "exact", "text": {"title": "exactimage"}, "label": "art"}])
    assert said_of(graph, "exactimage") == 'title has the word "exactimage"'
    graph.add([{"id": "exact", "text": {"title": "image"}}])
    assert "has the letters" in said_of(graph, "exactimage")


def test_a_word_that_a_sample_of_a_large_class_lacks_is_not_said_to_be_in_none_of_it(monkeypatch):
    monkeypatch.setattr(evidence, "_READ_NODES", 50)
    assert "may count by chance: it is in none of 50 sampled nodes" in said_of(
        catalogue("closed-form"), "λόγος"
    )


@pytest.mark.parametrize("word", ["a", "Straße", "東", "exactimage"])
def test_each_run_of_letters_is_a_term_of_any_word_that_has_it(word):
    for term, letters in letter_runs(word).items():
        around = [f"{before}{letters}{after}" for before in ("", "x") for after in ("", "x")]
        assert letters in word.casefold() and term in text_terms(around)[1]


def test_words_that_cancel_get_about_the_scores_that_leaving_them_out_shows():
    graph = catalogue("closed-form")

    def for_art(title):
        explanation = why(graph, {"id": "new", "text": {"title": title}})
        sign = 1 if explanation["against"] == "music" else -1
        return sign * explanation["score"], {
            each["value"]: sign * each["score"] for each in explanation["reasons"]
        }

    both, scores = for_art("image audio")
    for word, rest in (("image", "audio"), ("audio", "image")):
        assert scores[word] == pytest.approx(both - for_art(rest)[0], rel=0.35)


def test_the_neighborhood_has_the_labelled_nodes_that_a_reason_counts():
    nodes = [
        {"id": i, "features": {"size": 1}, "links": {"team": f"team:{i % 2}"}}
        | {"label": ["net", "games"][i % 2] if i < 8 else None}
        for i in range(84)
    ]
    graph = trained(nodes)
    (prediction,) = graph.predict([83], explain=True, top_k=2)["predictions"]
    assert checked(prediction)["reasons"][0]["sentence"] == "all of this team's 4 labelled nodes are games"
    drawn = graph._engine.read(Event("neighborhood", ["83"]))["nodes"]
    assert {node["id"] for node in drawn if node["label"]} == {"1", "3", "5", "7"}
