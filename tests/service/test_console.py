import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import processes

MARKUP = "<img src=x onerror=alert(1)>"
ODD_ID = f"../{MARKUP}&id=#?"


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


@pytest.fixture
def shop(service, graph):
    """Two classes with a card each, and one unlabelled node halfway between them."""
    rng, path = np.random.default_rng(0), f"/v1/graphs/{graph}"
    service.http.put(path, json={"retention": "180d", "default_label": {"label": MARKUP, "after": "60d"}})
    nodes = [
        {
            "id": f"order-{i}",
            "features": (rng.normal(size=2) + 6 * (i % 2)).tolist(),
            "neighbors": [f"card-{i % 2}"],
            "label": ["ok", MARKUP][i % 2],
        }
        for i in range(60)
    ]
    odd = {"id": ODD_ID, "features": [3, 3], "neighbors": ["card-0", "card-1"]}
    for part in (nodes[:40], nodes[40:], [odd, {"id": "plain", "features": [0, 0], "neighbors": ["card-0"]}]):
        service.http.post(f"{path}/nodes", json={"nodes": part}).raise_for_status()
    return path


def test_a_node_is_looked_up_and_labelled_and_markup_stays_text(page, service, graph, shop):
    page.goto(f"{service.url}/#{graph}")
    expect(page.locator("#tiles")).to_contain_text("100.0% of all 20")
    expect(page.locator("#facts")).to_contain_text(f"Nodes expire after 180dDefault label {MARKUP} after 60d")
    expect(page.locator("#classes .chip")).to_have_text(["ok", MARKUP])
    expect(page.locator("#history polyline")).to_have_count(1)
    expect(page.locator("#uncertain .link")).to_have_text([ODD_ID, "plain"])

    page.get_by_label("Node id").fill(ODD_ID)
    page.get_by_role("button", name="Look up").click()
    node = page.locator("#node")
    expect(node.locator("h3")).to_have_text(ODD_ID)
    expect(node.locator(".drawing circle")).to_have_count(1 + 2 + 2 * 3)
    expect(node.locator(".probabilities .bar")).to_have_count(2)
    expect(node.locator(".explanation")).to_contain_text("Neighbours' labels")

    row = page.locator("#uncertain li").first
    row.locator("input").fill("<script>alert(2)</script>")
    row.get_by_role("button", name="Label", exact=True).click()
    expect(node).to_contain_text("labelled <script>alert(2)</script>")
    expect(page.locator("#uncertain .link")).to_have_text(["plain"])
    labelled = service.http.get(f"{shop}/nodes", params={"label": "<script>alert(2)</script>"}).json()
    assert [one["id"] for one in labelled["nodes"]] == [ODD_ID]
    assert page.locator("main img, main script").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    node.locator(".drawing circle").nth(1).click()
    expect(node.locator("h3")).to_contain_text("card-")
    page.get_by_label("Node id").fill("absent")
    page.keyboard.press("Enter")
    expect(node).to_have_text("There is no node 'absent' in this graph.")


def test_it_asks_for_the_key_and_its_first_curl_line_works(page, tmp_path):
    keys = {"OCGL_API_KEY": "writer", "OCGL_READ_KEY": "reader"}
    with processes.Redis(tmp_path) as redis, processes.api(tmp_path, redis.url, environment=keys) as api:
        page.goto(api.url)
        for key, shown in (("wrong", "doesn't accept that key"), ("reader", "No graphs yet")):
            page.get_by_label("Key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text(shown)).to_be_visible()
        line = page.locator("#first-request").inner_text()
        subprocess.run(f"OCGL_API_KEY=writer; {line} --fail --noproxy 127.0.0.1", shell=True, check=True)
        expect(page.locator("#graphs")).to_have_text("default")
        expect(page.locator("#problem")).to_contain_text("No worker is answering")


def test_held_nodes_get_a_notice_that_says_how_to_let_them_go(page, service, graph):
    path = f"/v1/graphs/{graph}"
    service.http.put(path, json={"retention": "180d"})
    history = [{"id": i, "features": [i], "time": 1_600_000_000 + i} for i in range(2_000)]
    service.http.post(f"{path}/nodes", json={"nodes": history})
    page.goto(f"{service.url}/#{graph}")
    expect(page.locator("#facts")).to_contain_text("180d")
    expect(page.locator("#held")).to_be_hidden()
    service.http.post(
        f"{path}/nodes", json={"nodes": [{"id": f"live-{i}", "features": [i]} for i in range(20)]}
    )
    expect(page.locator("#held")).to_contain_text("2,000 of its nodes are held")
    service.http.post(page.locator("#held code").inner_text().removeprefix("POST "))
    expect(page.locator("#held")).to_be_hidden()
