// What surrounds every view: the header with its tabs, the graph's warnings, and the outcome of the latest write.

import { h } from "./dom.js";
import { count } from "./format.js";
import { undo } from "./labelling.js";
import { button, link, select } from "./parts.js";
import { key } from "./service.js";
import { go, state } from "./state.js";

export function frame(tabs, place, content) {
  const { graph, problem } = state;
  return [
    h("header", {},
      h("h1", {}, h("img", { src: "console/icon.svg", alt: "ocgl", width: 26, height: 26 })),
      state.names?.length ? graphChoice(place) : null,
      graph?.status && [tabBar(tabs, place, graph.status), lookUp()],
      session()),
    h("main", {},
      problem && h("p", { class: "notice bad", id: "problem", role: "alert" },
        problem, " What you see may be out of date. This page keeps trying to refresh it."),
      graph?.status && warnings(graph),
      content),
    h("div", { id: "notice", role: "status" }, graph?.notice && notice(graph), graph && ignored(graph.ignored.count)),
  ];
}

function graphChoice({ graph, view }) {
  const options = [...new Set([...state.names, graph || state.names[0]])].map((name) => [name, name]);
  const open = (name) => go({ graph: name, view: !name ? "start" : ["node", "start"].includes(view) ? "" : view });
  return h("div", { class: "graphs" }, select("Graph", [...options, ["", "Load a file…"]], graph, open));
}

const tabBar = (tabs, place, status) =>
  h("nav", { class: "tabs", "aria-label": "Views" }, [...tabs].map(([view, { title, badge }]) =>
    link({ view }, [title, badge?.(status)], view === place.view)));

function lookUp() {
  function onsubmit(event) {
    event.preventDefault();
    const input = event.target.elements.node;
    go({ view: "node", id: input.value });
    input.value = "";
    input.blur();
  }
  return h("form", { id: "look-up", role: "search", onsubmit },
    h("input", { name: "node", "aria-label": "Node id", placeholder: "Find an id", autocomplete: "off", required: "" }),
    h("kbd", {}, "/"));
}

function session() {
  const { locked, problem, access, names } = state;
  const health = locked ? "Locked" : problem ? "Not updating" : names ? "Live" : "Connecting";
  return h("div", { class: "session" },
    access?.write === false && h("span", {}, "Read only"),
    h("span", { id: "health", role: "status", "data-live": health === "Live" }, health),
    key.get() && !locked ? button("Sign out", () => key.set("")) : null);
}

function warnings({ name, status: { error, held, relearning } }) {
  return [
    error && h("p", { class: "notice bad", key: "error", role: "alert" },
      `${error} Writes are kept; change the graph's settings to learn again.`),
    held > 0 && h("p", { class: "notice", key: "held", id: "held", role: "status" },
      "A jump of the clock or an import would have expired much of this graph, ",
      `so ${count(held)} of its nodes are held. `,
      "Check the times that you send, and the retention. To let them go, send ",
      h("code", {}, `POST /v1/graphs/${name}/resume`)),
    relearning != null && h("p", { class: "notice", key: "relearning" },
      "A new model is being learned while the old one answers. ",
      h("progress", { "aria-label": "Relearning", value: relearning })),
  ];
}

function notice(graph) {
  const { text, failed } = graph.notice;
  return h("p", { "data-failed": Boolean(failed) }, h("span", {}, text),
    !failed && graph.undo.at(-1)?.text === text && button("Undo", () => undo(graph), "u"));
}

const ignored = (presses) => presses > 0 && h("p", { key: "ignored", "data-failed": true },
  `Ignored ${presses} ${presses > 1 ? "presses" : "press"}: a change was being saved, or no node was shown yet.`);
