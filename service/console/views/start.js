// The ways to get a first graph, or another one.

import { h } from "../dom.js";
import { panel } from "../parts.js";
import { curl, key, serviceUrl } from "../service.js";
import { state } from "../state.js";

export function start() {
  const url = `--url ${serviceUrl()}`;
  const node = '{"nodes": [{"id": "a", "features": {"amount": 12.5}, "label": "ok"}]}';
  return panel(state.names.length ? "Load a file" : "No graphs yet",
    h("p", {}, "Load a CSV, Excel, Parquet or JSON Lines file with a row for each node. It needs a column ",
      h("code", {}, "id"), ", and may have a column ", h("code", {}, "label"), ". Its graph will then appear here."),
    h("pre", { id: "load-file" }, `ocgl load orders.csv --graph shop ${url}`),
    h("p", {}, "Add ", h("code", {}, "--link card"),
      " for each column whose values join rows, such as a card or a seller. With ",
      h("code", {}, "--dry-run"), " it only shows how each column is read. ",
      key.get() ? ["It takes the key from ", h("code", {}, "OCGL_API_KEY"), "."] : null),
    h("h3", {}, "No file at hand? Make up a shop's orders"),
    h("pre", {}, `ocgl sample | ocgl load - --graph shop --link card --link device \\\n  ${url}`),
    h("h3", {}, "Or send nodes through ", h("a", { href: "docs" }, "the API")),
    h("pre", { id: "first-request" }, curl("POST", "v1/graphs/default/nodes", node)));
}
