// The console's entry point. It polls the service, draws the view that the address names, and passes keys to it.
//
// A view is an object with a `title` and `draw(graph, place)`. It may have `load(graph, place)`, which fetches what it
// needs beside the status, and `keys(graph, place)`, which returns a function for each of its keys.

import { h, show } from "./dom.js";
import { frame } from "./frame.js";
import { undo } from "./labelling.js";
import { blank, link, panel } from "./parts.js";
import { request, route } from "./service.js";
import { adjust, changed, here, ignore, newGraph, state } from "./state.js";
import { inputs } from "./views/inputs.js";
import { models } from "./views/models.js";
import { node } from "./views/node.js";
import { overview } from "./views/overview.js";
import { quality } from "./views/quality.js";
import { alerts, review } from "./views/queues.js";
import { signIn } from "./views/sign-in.js";
import { start } from "./views/start.js";

const POLL_MS = 1500; // often enough to look live
const SLOW_MS = 3000; // with the pause between polls, a service that hangs is reported within five seconds
const LABEL_KEY = /^[1-9c]$/;
const TABS = new Map(Object.entries({ "": overview, review, alerts, quality, inputs, models }));
const VIEWS = new Map([...TABS, ["node", node]]);

let latestPoll = 0; // counts the polls, so that the late outcome of an earlier one can be ignored
let timer;
let drawn; // the address that the page shows

function content(place) {
  const { locked, names, graph } = state;
  if (locked) return signIn();
  if (!names) return null;
  if (!graph) return start();
  if (!names.includes(graph.name)) {
    return panel("No such graph", h("p", {}, `There is no graph named “${graph.name}”. It may have been deleted.`),
      link({ graph: "", view: "start" }, "Load a file"));
  }
  if (!VIEWS.has(place.view)) return panel("No such page", `The console has no page named “${place.view}”.`);
  return graph.status ? VIEWS.get(place.view).draw(graph, place) : blank("Loading…");
}

function draw() {
  const place = here();
  drawn = location.hash;
  document.title = [place.id ?? VIEWS.get(place.view)?.title, place.graph, "ocgl"].filter(Boolean).join(" · ");
  show(document.getElementById("page"), frame(TABS, place, content(place)));
}

async function loadStatus(graph) {
  state.access ??= await request("console/access");
  state.names = (await request("v1/graphs")).graphs;
  if (!location.hash && state.names.length) adjust({ graph: state.names[0] });
  if (!graph) return;
  if (!state.names.includes(graph.name)) {
    Object.assign(graph, newGraph(graph.name), { notice: graph.notice?.failed ? graph.notice : null });
    return;
  }
  const status = await request(route(graph, ""));
  if (status.applied !== graph.status?.applied) graph.version++;
  graph.status = status;
  changed();
}

async function loadView() {
  const place = here();
  if (state.graph?.status) await VIEWS.get(place.view)?.load?.(state.graph, place);
}

function report(error) {
  state.locked = error?.status === 401;
  state.problem = error && !state.locked ? error.message : null;
  changed();
}

// Refreshes the page, and schedules the next poll unless the tab is hidden or a key is needed.
async function poll() {
  clearTimeout(timer);
  const thisPoll = ++latestPoll;
  timer = setTimeout(report, SLOW_MS, new Error("The service is slow to answer."));
  const error = await loadStatus(state.graph).then(loadView).then(() => null, (failure) => failure);
  if (thisPoll !== latestPoll) return;
  clearTimeout(timer);
  report(error);
  if (!state.locked && !document.hidden) timer = setTimeout(poll, POLL_MS);
}

let shown = {}; // the place that was last navigated to

function navigate() {
  const place = here();
  const sameGraph = place.graph === shown.graph && location.hash;
  if (!sameGraph) state.graph = place.graph ? newGraph(place.graph) : null;
  else if (state.graph && place.view !== shown.view) state.graph.notice = null;
  draw();
  if (["graph", "view", "node", "id"].some((name) => place[name] !== shown[name])) {
    document.querySelector(".rows [aria-current]")?.scrollIntoView({ block: "nearest" });
    scrollTo(0, 0);
  }
  shown = place;
  if (sameGraph) loadView().catch(report);
  else poll();
}

function press(event) {
  const { graph } = state;
  const typing = event.target.matches("input:not([type=range])");
  if (typing && event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !graph?.status) return;
  const place = here();
  const viewKeys = VIEWS.get(place.view)?.keys?.(graph, place);
  const keys = {
    "/": () => document.querySelector("#look-up input").focus(),
    u: () => undo(graph),
    ...viewKeys,
  };
  // Such a key is never kept for later, since it would then label a node that the analyst hasn't seen.
  if (viewKeys && state.access.write && LABEL_KEY.test(event.key) && (!keys.c || drawn !== location.hash)) {
    if (!event.repeat) ignore(graph);
    return;
  }
  if (!keys[event.key]) return;
  event.preventDefault();
  if (!event.repeat || "jk".includes(event.key)) keys[event.key](); // a key that is held down labels only once
}

addEventListener("statechange", draw);
addEventListener("written", poll);
addEventListener("hashchange", navigate);
addEventListener("keydown", press);
document.addEventListener("visibilitychange", poll);
navigate();
