// All that the console knows: its address, which says what is shown, and `state`, which holds the rest.
// Whoever changes `state` calls `changed`, and the page is drawn again.

import { queryString, request } from "./service.js";

const KEPT_REPLIES = 100; // for one graph, so that Back is instant and a day's work takes no more memory
const REPORTED_MS = 5000; // ignored presses are reported until a write this much later, so that the report is seen

export const state = {
  access: null, // {write}, once the service has accepted the key
  locked: false, // whether it has refused the key
  names: null, // of the service's graphs
  problem: null, // why the page is not up to date
  graph: null, // the one that the address names; see `newGraph`
};

// Each request holds on to the object that it began with, so a late reply can't land in another graph.
export const newGraph = (name) => ({
  name,
  status: null,
  version: 0, // rises whenever the graph is known to have changed
  replies: new Map(), // see `keepFresh`
  counts: [], // of the arrivals and writes at the latest polls
  given: new Map(), // the label that this tab has given to each id
  undo: [], // those labels, the latest last
  picker: {}, // the keys and the search of the node that can be labelled
  writing: false,
  notice: null, // {text, failed} about the latest write
  ignored: { count: 0, at: 0 }, // the presses that came too early, and when the last did
});

export const changed = () => dispatchEvent(new Event("statechange"));

// The address is #GRAPH/VIEW?NAME=VALUE. A *place* is the same as an object: {graph, view, NAME: VALUE}.
export function here() {
  const [, graph, view, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)(.*)$/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), graph, view };
}

export const href = ({ graph = here().graph, view = "", ...parameters }) =>
  `#${graph}${view && `/${view}`}${queryString(parameters)}`;

export const go = (place) => location.assign(href(place));

// Changes some of the present place, without a step for the Back button.
export const adjust = (changes) => location.replace(href({ ...here(), ...changes }));

// Returns {value} once `keepFresh` has loaded it under this name, or {error} if the service refused it.
export const loaded = (graph, name) => graph.replies.get(name) ?? {};

// Loads a value with `load`, unless neither the graph nor `variant` has changed since the last time.
export function keepFresh(graph, name, load, variant = "") {
  const entry = graph.replies.get(name) ?? { begun: 0, ended: 0 };
  graph.replies.delete(name); // the map stays in the order of use
  graph.replies.set(name, entry);
  if (graph.replies.size > KEPT_REPLIES) graph.replies.delete(graph.replies.keys().next().value);

  async function reload() {
    const number = ++entry.begun;
    const outcome = await load().then((value) => ({ value, error: null }), (error) => {
      if ([404, 422].includes(error.status)) return { value: null, error: error.message };
      entry.stamp = null;
      throw error;
    });
    if (number > entry.ended) Object.assign(entry, outcome, { ended: number });
    changed();
  }
  const stamp = `${graph.version} ${variant}`;
  if (entry.stamp !== stamp) Object.assign(entry, { stamp, loading: reload() });
  return entry.loading;
}

// Counts a key or a click that can't be acted on, which the page then reports.
export function ignore(graph) {
  graph.ignored = { count: graph.ignored.count + 1, at: Date.now() };
  changed();
}

// Sends a write, unless one is under way, and says how it went. `done` gets the reply, and returns a sentence or
// throws. `what` names the change for a failure, as in "The label".
export async function write(graph, what, [path, body, method], done) {
  if (graph.writing) return ignore(graph);
  if (Date.now() - graph.ignored.at > REPORTED_MS) graph.ignored.count = 0;
  graph.writing = true;
  changed();
  try {
    const reply = await request(path, body, method);
    graph.notice = { text: [done(reply), reply.warning].join(" ").trim() };
  } catch (error) {
    const outcome = error.timedOut ? "may not have been saved" : "was not saved";
    // The service says that a first write creates a missing graph, which none of the console's writes does.
    const cause = error.message.startsWith("There is no graph") ? "This graph no longer exists." : error.message;
    graph.notice = { text: `${what} ${outcome}. ${cause}`, failed: true };
  }
  graph.writing = false;
  graph.version++;
  dispatchEvent(new Event("written"));
  changed();
}
