"""The console and /docs, in a real browser."""

import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import processes
from tests.api import Graph

MARKUP = "<img src=x onerror=alert(1)>"
ODD_ID = f"../{MARKUP}&id=#?%"
KEYS = {"OCGL_API_KEY": "writer", "OCGL_READ_KEY": "reader"}
PHONE = {"width": 390, "height": 700}


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, and on a request to anywhere else."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def locked(service, tmp_path_factory):
    """A second API for the same graphs, which has keys and which a test may stop."""
    url = f"unix://{service.log.parent}/data/redis.sock"
    with processes.api(tmp_path_factory.mktemp("locked"), url, environment=KEYS) as api:
        yield api


def orders(start, end, labelled=True):
    """Orders whose amount and whose card both tell their class."""
    rng = np.random.default_rng(start)
    return [
        {
            "id": f"order-{i}",
            "features": {"amount": round(rng.normal(100 + 60 * (i % 2), 10), 1)},
            "links": {"card": f"card:{i % 2}"},
            "label": ["ok", MARKUP][i % 2] if labelled else None,
        }
        for i in range(start, end)
    ]


@pytest.fixture
def shop(service, graph):
    """60 labelled orders, and three without a label. The closest call is `ODD_ID`."""
    shop = Graph(service, graph)
    odd = {
        "id": ODD_ID,
        "features": {"amount": 130, MARKUP: MARKUP},
        "text": {"note": MARKUP},
        "links": {"card": ["card:0", "card:1"]},
    }
    for nodes in (orders(0, 40), orders(40, 60), [odd, *orders(60, 62, labelled=False)]):
        shop.post("/nodes", nodes=nodes)
    return shop


def visit(page, graph, view=""):
    page.goto(f"{graph.api.url}/#{graph.name}{view}")


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def shown_node(page):
    """Wait until a node's card is whole, and return its id."""
    expect(page.locator(".node > .facts")).to_be_visible()
    return page.locator(".node h2").inner_text()


def labels(graph):
    return {node["id"]: node["label"] for node in graph.expect(200, "GET", "/nodes?limit=1000")["nodes"]}


def test_the_queue_is_worked_by_keyboard_and_markup_stays_text(page, shop):
    visit(page, shop, "/review")
    title, notice = page.locator(".node h2"), page.locator("#notice")
    expect(title).to_have_text(ODD_ID)
    expect(region(page, "Features")).to_contain_text(MARKUP * 2)
    expect(region(page, "Text")).to_contain_text(f"note{MARKUP}")
    expect(region(page, "Links").get_by_role("link")).to_have_count(2)
    expect(page.locator(".reasons tr", has_text="amount").first).to_be_visible()
    expect(page.locator(".voters tr").first).to_contain_text("via card:")
    _, second, third = page.locator(".rows a > bdi").all_inner_texts()

    page.keyboard.press("2")
    expect(notice).to_contain_text(f"{ODD_ID} is now labelled {MARKUP}.")
    expect(title).to_have_text(second)
    page.keyboard.press("j")
    expect(title).to_have_text(third)
    assert shown_node(page) == third
    page.keyboard.press("1")
    expect(title).to_have_text(second)  # the one that was skipped
    assert [labels(shop)[node] for node in (ODD_ID, second, third)] == [MARKUP, None, "ok"]

    for node in (third, ODD_ID):
        page.keyboard.press("u")
        expect(notice).to_contain_text(f"Took back the label of {node}.")
        expect(title).to_have_text(node)
    assert shop.status()["labelled"] == 60
    assert page.locator("main img, main script, #notice img").count() == 0

    page.keyboard.press("o")
    expect(page.get_by_role("link", name="Riskiest")).to_have_attribute("aria-current", "page")
    for label, riskiest in ((MARKUP, "order-61"), ("ok", "order-60")):
        page.get_by_label("Class to review").select_option(label)
        expect(title).to_have_text(riskiest)


def test_quick_keys_are_acted_on_or_reported_and_label_no_unseen_node(page, shop):
    visit(page, shop, "/review")
    first, notice, held = shown_node(page), page.locator("#notice"), []
    page.keyboard.press("1")
    expect(notice).to_contain_text("is now labelled")
    assert shown_node(page) != first
    page.route(re.compile(r"/labels\?"), lambda route: held.append(route))
    page.keyboard.type("111uu")
    expect(notice).to_contain_text("Ignored 2 presses")
    processes.wait_until(lambda: page.title() and held)  # any call lets the browser's events in
    (saving,) = held
    saving.continue_()
    expect(notice).to_contain_text(f"Took back the label of {first}.")
    expect(notice).to_contain_text("Ignored 2 presses")
    assert shop.status()["labelled"] == 60


def test_undo_gives_a_suspect_its_earlier_label_and_source(page, shop):
    shop.post("/labels", labels=[{"id": "order-1", "label": "ok"}], source="bank")
    shop.post("/flush")
    visit(page, shop, "/review?order=suspect")
    assert shown_node(page) == "order-1"
    expect(page.locator(".node .notice")).to_contain_text(
        re.compile("label +ok predicts +<img.*has learned the label")
    )
    expect(page.locator(".node > .facts")).to_contain_text(re.compile("Counts from .* on the graph's clock"))
    for key, said in (("1", "stays labelled"), ("u", "not changed"), ("2", "is now"), ("u", "Took back")):
        expect(page.locator(".node > .facts")).to_contain_text("Label okFrom bank" if key != "u" else "Label")
        page.keyboard.press(key)
        expect(page.locator("#notice")).to_contain_text(said)
        expect(page.locator(".node h2")).to_have_text(
            re.compile("order-1$" if key == "u" else "order-(?!1$)")
        )
    stored = shop.expect(200, "GET", "/nodes/order-1")
    assert (stored["label"], stored["label_source"]) == ("ok", "bank")


def test_classes_are_picked_and_a_new_one_is_confirmed(page, shop):
    visit(page, shop, "/node?id=order-60")
    shown_node(page)
    search, options = page.get_by_label("Class", exact=True), page.locator("#classes li")
    page.keyboard.press("c")
    expect(search).to_be_focused()
    page.keyboard.type(" \n")
    search.fill("scam")
    expect(options).to_have_text(["New class “scam”…"])
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.keyboard.press("Enter")
    search.fill("k")
    expect(options).to_have_text(["New class “k”…", "ok"])
    expect(options.first).to_have_attribute("aria-selected", "true")
    search.fill("OK ")
    expect(options).to_have_text(["ok"])
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("order-60 is now labelled ok.")
    assert shop.status()["classes"] == ["ok", MARKUP]

    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.type("cscam\n")
    expect(page.locator("#notice")).to_contain_text("is now labelled scam.")
    page.get_by_role("button", name="Remove the label").click()
    expect(page.locator("#notice")).to_contain_text("has no label now")
    assert labels(shop)["order-60"] is None


def test_a_deleted_node_or_graph_is_not_made_again_by_a_label(page, shop):
    page.clock.install(time=0)
    page.clock.pause_at(1_000)  # no poll tells the page of the deletions
    visit(page, shop, "/review")
    shop.post("/delete", nodes=[shown_node(page)])
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text("was not saved. That node no longer exists.")
    expect(page.locator(".node")).to_contain_text("There is no node")
    assert ODD_ID not in labels(shop)

    page.keyboard.press("j")
    shown_node(page)
    shop.expect(204, "DELETE")
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text(
        re.compile(r"was not saved\. This graph no longer exists\.$")
    )
    expect(page.locator("main")).to_contain_text(f"There is no graph named “{shop.name}”")
    shop.expect(404, "GET")


def test_every_view_has_an_address_and_a_mistyped_one_shows_no_other_graph(page, shop):
    visit(page, shop)
    expect(page.locator(".tiles")).to_contain_text("of all 20")
    expect(region(page, "Classes").locator(".chip")).to_have_text(["ok", MARKUP])
    page.keyboard.type(f"/{ODD_ID}\n")
    assert shown_node(page) == ODD_ID
    expect(region(page, "Neighbours").locator("tbody tr")).to_contain_text(["card →", "card →"])
    page.reload()
    region(page, "Links").get_by_role("link", name="card:1").click()
    nodes = region(page, "Its nodes")
    expect(nodes.locator(".tally span:has(b)")).to_have_text([f"30 {MARKUP}", "2 no label"])
    nodes.get_by_label("Only the label").select_option("ok")
    expect(nodes).to_contain_text("None of its 32 neighbours")
    page.go_back()
    expect(page.locator(".node h2")).to_have_text(ODD_ID)
    page.go_back()
    expect(page.locator(".tiles")).to_be_visible()

    visit(page, shop, "/node?id=absent")
    expect(page.locator(".node")).to_contain_text("There is no node 'absent' in this graph.")
    visit(page, shop, "x")
    expect(page.locator("main")).to_contain_text(f"There is no graph named “{shop.name}x”")


def test_a_node_is_kept_fresh_and_a_refresh_disturbs_neither_focus_nor_typing(page, shop):
    visit(page, shop, "/node?id=order-61")
    expect(page.locator(".node > .facts")).to_contain_text(re.compile(r"Time \d+ \w+ 20\d\d"))
    decided = region(page, "On arrival").inner_text()
    assert decided.index(MARKUP) < decided.index("ok")
    page.keyboard.type("csc")
    shop.post("/nodes", nodes=[{"id": "order-61", "features": {"amount": 12.5}, "links": {"card": "card:0"}}])
    expect(region(page, "Features")).to_contain_text("amount12.5")
    expect(region(page, "Now").locator(".chip")).to_have_text(["ok", MARKUP])
    assert region(page, "On arrival").inner_text() == decided
    page.keyboard.type("am")
    expect(page.get_by_label("Class", exact=True)).to_have_value("scam")

    page.locator(".drawing a").first.focus()
    page.keyboard.press("Tab")
    neighbor = page.locator(".drawing a:focus title").text_content().rpartition(": ")[0]
    shop.post("/edges", edges=[["order-61", f"device:{i}", "device"] for i in range(9)])
    expect(region(page, "Neighbours")).to_contain_text("11 in all")
    expect(page.locator(".drawing title", has_text="device:")).to_have_count(9)
    page.keyboard.press("Enter")
    expect(page.locator(".node h2")).to_have_text(neighbor)


def test_the_drawing_has_the_labelled_nodes_that_the_card_names(page, service, graph):
    teams = Graph(service, graph)
    nodes = [
        {"id": f"item-{i}", "features": {"size": i % 7}, "links": {"team": f"team:{i % 2}"}}
        | {"label": ["net", "games"][i % 2] if i < 380 else None}
        for i in range(400)
    ]
    teams.post("/nodes", nodes=nodes)
    sampled = {node["id"] for node in teams.expect(200, "GET", "/neighborhood?id=item-399")["nodes"]}
    visit(page, teams, "/node?id=item-399")
    rows = region(page, "Why").locator(".voters tr")
    expect(rows.first).to_be_visible()
    voters = [row.get_by_role("link").first.inner_text() for row in rows.all()]
    assert set(voters) - sampled
    for voter in voters:
        expect(page.locator(".drawing title", has_text=f"{voter}: games")).to_have_count(1)
    assert page.locator(".drawing line").count() == page.locator(".drawing circle").count() - 1
    expect(page.locator("figcaption")).to_contain_text("games")


def test_58_long_classes_can_be_told_apart_on_a_phone_too(page, service, graph):
    names = [f"Electronics > Computers > Laptops > Model {i}" for i in range(58)]
    shelf = Graph(service, graph)
    nodes = [
        {"id": i, "features": [i % 58], "neighbors": ["shelf"], "label": names[i % 58]} for i in range(116)
    ]
    shelf.post("/nodes", nodes=[*nodes, *({"id": f"new-{i}", "features": [i]} for i in range(20))])
    page.set_viewport_size(PHONE)
    visit(page, shelf, "/node?id=shelf")
    legend = page.locator("figcaption .chip:has(i:not(:empty))")
    expect(legend.nth(12)).to_be_attached()
    drawn = {
        title.partition(": ")[2].partition(",")[0]
        for title in page.locator(".drawing title").all_text_contents()
    }
    assert set(legend.locator("bdi").all_inner_texts()) == drawn - {"no label"}
    marks = legend.locator("i").evaluate_all(
        "dots => dots.map(dot => [dot.textContent, dot.style.background])"
    )
    assert all(len(set(column)) == len(marks) for column in zip(*marks, strict=True))
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    visit(page, shelf)
    expect(region(page, "Accuracy on arrival")).to_contain_text("ocgl predict --sample 200 --for-review")
    visit(page, shelf, "/review")
    for row in (page.locator(".rows a").nth(place) for place in (15, 16)):
        row.click()
        expect(page.locator(".node h2")).to_have_text(row.locator("> bdi").inner_text())
        expect(page.locator(".node h2")).to_be_in_viewport()
        expect(page.get_by_label("Graph")).to_be_in_viewport()
    expect(page.locator(".labelling button")).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    node = shown_node(page)
    page.keyboard.type("claptops 57\n")
    expect(page.locator("#notice")).to_contain_text(f"{node} is now labelled {names[57]}.")


def test_the_two_sides_of_an_explanation_differ_even_if_their_classes_look_alike(page, shop):
    alike = "export const colour = () => 'green'; function unused("
    page.route(
        "**/parts.js",
        lambda route: route.fulfill(
            response=(script := route.fetch()), body=script.text().replace("export function colour(", alike)
        ),
    )
    shop.post("/nodes", nodes=[{"id": "torn", "features": {"amount": 160}, "links": {"card": "card:0"}}])
    visit(page, shop, "/node?id=torn")
    expect(region(page, "Now").locator(".bar i").first).to_have_css("background-color", "rgb(0, 128, 0)")
    why, blue, orange = region(page, "Why"), "rgb(69, 104, 240)", "rgb(232, 116, 12)"
    for sign, side, colour in (("+", 0, blue), ("−", 1, orange)):
        expect(why.locator("h3 .chip i").nth(side)).to_have_css("background-color", colour)
        bars = why.locator("td.figure", has_text=sign).locator(".bar i")
        assert set(bars.evaluate_all("all => all.map(bar => getComputedStyle(bar).backgroundColor)")) == {
            colour
        }


def test_a_better_challenger_is_marked_as_good_news(page, shop):
    shop.expect(200, "PATCH", json={"challenger": {"fanout": 20}})

    def as_better(route):
        status = route.fetch().json()
        status["challenger"]["verdict"] = "better"
        route.fulfill(json=status)

    page.route(f"**/v1/graphs/{shop.name}", as_better)
    visit(page, shop, "/models")
    expect(page.locator(".tabs .badge")).to_have_text("better")
    expect(page.locator(".tabs .badge")).to_have_css("background-color", "rgb(11, 133, 119)")
    page.unroute_all(behavior="ignoreErrors")


def test_a_loaded_history_has_a_queue_its_rare_class_and_its_true_label_delay(page, service, graph):
    def ocgl(*words, **more):
        return subprocess.run([*processes.OCGL, *words], capture_output=True, check=True, **more).stdout

    page.goto(f"{service.url}/#/start")
    command = page.locator("pre", has_text="ocgl sample").inner_text().replace("\\\n", "")
    load = command.replace("--graph shop", f"--graph {graph}").partition("| ocgl")[2].split()
    ocgl(
        *load, input=ocgl("sample", "--days", "150")
    )  # 6,000 orders; those of the last 60 days have no label
    page.get_by_label("Graph").select_option(graph)
    expect(page.locator(".facts")).to_contain_text("Median label delay 60 days")
    # No label was known in the first 60 days, so only the next 30 days' orders have been predicted and scored.
    expect(page.locator(".tiles")).to_contain_text(re.compile("of all 1,200.*of fraud"))
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".rows a")).to_have_count(20)
    for _ in range(16):
        before = page.url
        page.keyboard.press("j")
        expect(page).not_to_have_url(before)
    expect(page.locator(".rows a").nth(30)).to_be_attached()

    page.get_by_role("link", name="Quality").click()
    expect(region(page, "Confusions").locator("tbody tr").first).to_contain_text("fraudok")
    page.get_by_label("Threshold", exact=True).press("ArrowLeft")
    cuts = Graph(service, graph).status()["quality"]["thresholds"]["probability"]
    cut = next(cut for cut in cuts if cut["above"] == 0.4)
    readout = page.locator(".readout dt + dd")
    expect(readout.first).to_have_text("40.0%")
    shown = [float(text.rstrip("%")) / 100 for text in readout.all_inner_texts()[1:]]
    assert shown == pytest.approx([cut["share"], cut["precision"], cut["recall"]], abs=1e-3)
    page.get_by_role("button", name="Alert on fraud above 40.0%").click()
    expect(region(page, "Thresholds")).to_contain_text("Alerts are raised for fraud above 40.0%.")


def test_alerts_come_in_while_one_is_open_and_can_be_labelled(page, shop):
    shop.expect(200, "PATCH", json={"watch": {"label": MARKUP, "above": 0.5}})
    shop.post("/nodes", nodes=orders(70, 72, labelled=False))
    visit(page, shop, "/alerts")
    expect(page.locator(".node")).to_contain_text("It raised an alert at")
    shop.post("/nodes", nodes=orders(72, 74, labelled=False))
    expect(page.locator(".rows a > bdi")).to_have_text(["order-73", "order-71"])
    assert shown_node(page) == "order-71"
    page.keyboard.press("1")
    expect(page.locator(".node h2")).to_have_text("order-73")
    assert labels(shop)["order-71"] == "ok"


def test_a_drifting_input_is_marked(page, service, graph):
    stream = Graph(service, graph)
    for start in range(0, 2_500, 250):
        nodes = orders(start, start + 250, labelled=False)
        stream.post("/nodes", nodes=[node | {"links": {}} for node in nodes] if start >= 2_000 else nodes)
    visit(page, stream)
    page.get_by_role("link", name="Inputs 1").click()
    rows = region(page, "Inputs").locator("tbody tr")
    expect(rows).to_contain_text(["card link drifting0.0%100.0%", "amount feature0.0%0.0%"])


def test_a_challenger_stands_beside_the_champion_and_is_promoted(page, shop):
    shop.expect(200, "PATCH", json={"challenger": {"ignore": ["amount"]}})
    processes.wait_until(lambda: shop.status()["challenger"]["relearning"] is None)
    shop.post("/nodes", nodes=orders(100, 120))
    visit(page, shop, "/models")
    ignores = page.locator("tr", has_text="Ignores").locator("td")
    expect(ignores).to_have_text(["Ignores", "–", "amount"])
    expect(page.locator("tr", has_text="Scored").locator("td")).to_have_text(
        ["Scored predictions", "20", "20"]
    )
    shop.post("/nodes", nodes=orders(120, 620))
    shop.post("/flush")
    losses = shop.status()["challenger"]["log_loss"]
    expect(page.locator("tr", has_text="Log loss").locator("td")).to_have_text(
        [re.compile("Log loss"), f"{losses['champion']:.4f}", f"{losses['challenger']:.4f}"]
    )
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Promote").click()
    expect(ignores).to_have_text(["Ignores", "amount", "–"])
    assert shop.status()["settings"]["ignore"] == ["amount"]


def test_held_nodes_get_a_notice_that_says_how_to_let_them_go(page, service, graph):
    old = Graph(service, graph)
    old.expect(201, "PUT", json={"retention": "180d"})
    old.post("/nodes", nodes=[{"id": i, "features": [i], "time": 1_600_000_000 + i} for i in range(2_000)])
    old.post("/nodes", nodes=[{"id": f"live-{i}", "features": [i]} for i in range(20)])
    visit(page, old)
    expect(page.locator("#held")).to_contain_text("2,000 of its nodes are held")
    service.http.post(page.locator("#held code").inner_text().removeprefix("POST "))
    expect(page.locator("#held")).to_be_hidden()


def test_the_read_key_gets_no_way_to_write_and_can_sign_out(page, locked, shop):
    visit(page, Graph(locked, shop.name), "/review")
    sign_in(page, "wrong")
    expect(page.get_by_text("doesn't accept that key")).to_be_visible()
    sign_in(page, "reader")
    assert shown_node(page) == ODD_ID
    expect(page.locator("main button")).to_have_text(["rRank again", "kPrevious", "jNext"])
    expect(page.locator("main input")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Key")).to_be_visible()
    expect(page.get_by_text("doesn't accept that key")).to_be_hidden()


def test_a_service_that_hangs_or_stops_is_reported_and_a_lost_label_too(page, locked, shop):
    page.clock.install(time=0)
    page.clock.pause_at(1_000)
    visit(page, Graph(locked, shop.name), "/inputs")
    sign_in(page, "writer")
    health = page.locator("#health")
    expect(region(page, "Inputs")).to_be_visible()
    locked.pause()
    page.clock.run_for(5_000)
    expect(health).to_have_text("Not updating")
    locked.resume()
    expect(health).to_have_text("Live")

    page.get_by_role("link", name="Review").click()
    assert shown_node(page) == ODD_ID
    locked.kill()
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text(f"The label of {ODD_ID} was not saved.")
    expect(health).to_have_text("Not updating")
    locked.start().ready()
    page.clock.resume()
    expect(health).to_have_text("Live")
    expect(page.locator("#notice")).to_contain_text("was not saved")
    assert (shown_node(page), labels(shop)[ODD_ID]) == (ODD_ID, None)


def test_an_empty_service_says_how_to_load_a_file_and_its_curl_line_works(page, tmp_path):
    with processes.Redis(tmp_path) as redis, processes.api(tmp_path, redis.url, environment=KEYS) as api:
        page.goto(api.url)
        sign_in(page, "reader")
        expect(page.locator("#load-file")).to_have_text(f"ocgl load orders.csv --graph shop --url {api.url}")
        line = page.locator("#first-request").inner_text()
        subprocess.run(f"OCGL_API_KEY=writer; {line} --fail --noproxy 127.0.0.1", shell=True, check=True)
        expect(page).to_have_url(f"{api.url}/#default")
        expect(page.locator("#problem")).to_contain_text("No worker is answering")


@pytest.mark.parametrize("key", [None, "reader"])
def test_docs_opens_without_the_internet_asks_for_any_key_and_sends_it(page, service, locked, shop, key):
    page.goto(f"{(locked if key else service).url}/docs")
    if key:
        sign_in(page, key)
    page.get_by_text("List the graphs").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(shop.name)
