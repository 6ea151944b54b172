// The form that asks for a key, in the console and at /docs.

import { h } from "../dom.js";
import { panel } from "../parts.js";
import { key } from "../service.js";

export function signIn() {
  function onsubmit(event) {
    event.preventDefault();
    key.set(event.target.elements.key.value.trim());
  }
  return panel("This service needs a key",
    h("p", {}, "The read key is enough to look; changes need the API key. ",
      "This tab keeps it until you close it or sign out."),
    h("form", { class: "field", onsubmit },
      h("input", {
        name: "key", type: "password", "aria-label": "Key",
        pattern: "[ -~]+", autocomplete: "off", autofocus: "", required: "",
      }),
      h("button", { class: "primary" }, "Sign in")),
    key.get() ? h("p", { class: "error", role: "alert" }, "The service doesn't accept that key.") : null);
}
