// Polls the service, and shows one of three screens: the key form, the empty state or a graph.

import { byId, colourClasses, html, show } from "./elements.js";
import { clearNodes, lookUp, showUncertain } from "./nodes.js";
import { showOverview } from "./overview.js";
import { key, request } from "./service.js";

const POLL_MS = 1500;
let current = null; // the graph that is shown
let round = 0;
let timer;

function screen(name) {
  for (const id of ["locked", "empty", "graph"]) byId(id).hidden = id !== name;
}

function showEmpty() {
  const address = new URL(".", location).href.slice(0, -1);
  const header = key.get() ? '\n  -H "Authorization: Bearer $OCGL_API_KEY" \\' : "";
  show(byId("first-request"), `curl ${address}/v1/graphs/default/nodes \\${header}
  -d '{"nodes": [{"id": "a", "features": [0.2, 1.0], "label": "ok"}]}'`);
  show(byId("first-replay"), `ocgl replay synthetic --graph demo --url ${address}`);
  screen("empty");
}

async function refresh(outdated) {
  const { graphs } = await request("");
  if (outdated()) return;
  const graph = [location.hash.slice(1), current, graphs[0]].find((name) => graphs.includes(name));
  show(byId("graphs"), graphs.map((name) => html("a", { href: `#${name}`, "aria-current": name === graph }, name)));
  if (graph !== current) {
    current = graph;
    clearNodes();
    screen(null);
  }
  if (!graph) return showEmpty();
  const [status, history, uncertain] = await Promise.all(
    ["", "/history", "/uncertain?limit=8"].map((route) => request(`/${graph}${route}`)),
  );
  if (outdated()) return;
  screen("graph");
  colourClasses(status.classes);
  showOverview(graph, status, history);
  showUncertain(graph, uncertain.predictions);
}

async function poll() {
  clearTimeout(timer);
  const mine = ++round;
  const outdated = () => mine !== round;
  const error = await refresh(outdated).catch((failure) => failure);
  if (outdated()) return;
  const locked = error?.status === 401;
  byId("problem").hidden = !error || locked;
  show(byId("problem"), error?.message);
  show(byId("health"), locked ? "Locked" : error ? "Not updating" : "Live");
  byId("health").classList.toggle("live", !error);
  if (locked) {
    screen("locked");
    show(byId("wrong-key"), key.get() ? "The service doesn't accept that key." : "");
  } else if (!document.hidden) {
    timer = setTimeout(poll, POLL_MS);
  }
}

byId("locked").addEventListener("submit", (event) => {
  event.preventDefault();
  key.set(event.target.elements.key.value.trim());
  event.target.reset();
  poll();
});
byId("look-up").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUp(current, event.target.elements.node.value);
});
addEventListener("hashchange", poll);
document.addEventListener("visibilitychange", poll);
poll();
