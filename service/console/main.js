// The console's entry point. It polls the service and shows one of three screens: the form that asks for a key,
// the instructions for a service without graphs, or one graph.

import { byId, colourClasses, html, show } from "./elements.js";
import { clearNodes, lookUp, showUncertain } from "./nodes.js";
import { showOverview } from "./overview.js";
import { key, request } from "./service.js";

const POLL_MS = 1500; // often enough to look live; each poll costs the worker three queries
let current = null; // the graph that is shown
let latestPoll = 0; // counts the polls, so that the late answer to an earlier one can be ignored
let timer;

// Shows the screen with this id and hides the others. null hides all of them.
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

// Fetches and shows the graph that the URL's fragment names, or else the current or the first one.
// `outdated()` tells whether a newer poll has begun in the meantime.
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
    ["", "/history", "/review?limit=8"].map((route) => request(`/${graph}${route}`)),
  );
  if (outdated()) return;
  screen("graph");
  colourClasses(status.classes);
  showOverview(graph, status, history);
  showUncertain(graph, uncertain.nodes);
}

// Refreshes the page, shows any error, and schedules the next poll unless the tab is hidden or a key is needed.
async function poll() {
  clearTimeout(timer);
  const thisPoll = ++latestPoll;
  const outdated = () => thisPoll !== latestPoll;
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
