// Gives a node its label, by a key, a button or a search among the classes, and takes labels back.

import { h } from "./dom.js";
import { percent } from "./format.js";
import { button, chip } from "./parts.js";
import { route } from "./service.js";
import { changed, go, here, href, ignore, state, write } from "./state.js";

const SOURCE = "console"; // of every label that is given here
const FIXED_KEYS = 9; // up to this many classes keep one key each, which the fingers can learn
const LIKELY_KEYS = 5; // among more classes, a node's likeliest get keys
const WAIT = { timeout: 3 }; // seconds for the worker; the write is on disk before that

function save(graph, node, label, onSaved) {
  const { id } = node;
  const place = here();
  const body = { labels: [{ id, label }], source: SOURCE, create: false };
  write(graph, `The label of ${id}`, [route(graph, "/labels", WAIT), body], ({ unknown }) => {
    if (unknown?.length) throw new Error("That node no longer exists.");
    // The service remembers one earlier label of a node, and a repeat leaves that as it is.
    const repeat = node.label === label && node.label_source !== "default";
    const text = label == null ? `${id} has no label now.` : `${id} ${repeat ? "stays" : "is now"} labelled ${label}.`;
    graph.undo = [...graph.undo.filter((step) => repeat || step.id !== id), { id, place, repeat, text }];
    if (label == null) graph.given.delete(id);
    else graph.given.set(id, label);
    Object.assign(node, { label, label_source: repeat ? node.label_source : SOURCE });
    if (href(here()) === href(place)) onSaved?.();
    return text;
  });
}

// Gives the node that was labelled last the label that it had before, and shows that node again. It waits for a
// write that is under way. If that fails it does nothing, since it would take back another label than was meant.
export async function undo(graph) {
  while (graph.writing) {
    await new Promise((resolve) => addEventListener("written", resolve, { once: true }));
    if (graph.notice?.failed) return ignore(graph);
  }
  const step = graph.undo.at(-1);
  if (!step) {
    graph.notice = { text: "There is no label left to undo." };
    return changed();
  }
  const { id, place, repeat } = step;
  function done(text) {
    graph.undo.pop();
    graph.given.delete(id);
    if (graph === state.graph) go(place);
    return text;
  }
  if (repeat) {
    graph.notice = { text: done(`The label of ${id} was not changed.`) };
    return changed();
  }
  write(graph, "The undo", [route(graph, "/labels/revert", WAIT), { source: SOURCE, ids: [id] }], ({ reverted }) =>
    done(reverted === 0 ? `${id} has been changed by someone else, and stays so.` : `Took back the label of ${id}.`));
}

// Returns the picker's state for a node. Its likeliest classes are fixed when it is first shown, so that a refresh
// doesn't change what a key means.
function pickerOf(graph, { node, prediction }) {
  if (graph.picker.id !== node.id) graph.picker = { id: node.id, text: "", place: 0, open: false };
  graph.picker.likely ??= prediction?.top?.slice(0, LIKELY_KEYS).map(({ label }) => label);
  return graph.picker;
}

function keyedClasses(graph, details) {
  const { classes } = graph.status;
  if (classes.length <= FIXED_KEYS) return classes;
  return (pickerOf(graph, details).likely ?? []).filter((label) => classes.includes(label));
}

// Returns the keys that label the node of `details`, as `loadNode` gives them. `onSaved` is called once it is saved.
export function labelKeys(graph, details, onSaved) {
  if (!details || !state.access.write) return {};
  const digits = keyedClasses(graph, details).map((label, place) =>
    [place + 1, () => save(graph, details.node, label, onSaved)]);
  return { ...Object.fromEntries(digits), c: () => document.querySelector(".search input").focus() };
}

export function labelBar(graph, details, onSaved) {
  if (!state.access.write) return null;
  const give = (label) => save(graph, details.node, label, onSaved);
  const probability = (label) => details.prediction?.top?.find((one) => one.label === label)?.probability;
  return h("div", { class: "labelling", role: "group", "aria-label": "Give a label", "aria-busy": graph.writing },
    keyedClasses(graph, details).map((label, place) =>
      button([chip(label), probability(label) != null && h("small", {}, percent(probability(label)))],
        () => give(label), String(place + 1))),
    search(graph, pickerOf(graph, details), give),
    details.node.label != null && button("Remove the label", () => give(null)));
}

const folded = (label) => String(label).normalize("NFKC").trim().toLowerCase();
const spaced = (label) => ` ${folded(label).replace(/[^\p{L}\p{M}\p{N}]+/gu, " ")}`; // a space before each word

// Returns the classes that hold every word of the text, first those that start with it. The text itself is offered as a
// new class, unless it differs from a class only in case. Enter picks the first option, so a class that holds the text
// only inside a word, as "libdevel" holds "devel", comes after that offer.
function matches(classes, text) {
  const typed = folded(text);
  const words = typed.split(/\s+/);
  const starts = (label) => folded(label).startsWith(typed);
  const found = classes
    .filter((label) => words.every((word) => folded(label).includes(word)))
    .sort((a, b) => starts(b) - starts(a) || String(a).localeCompare(String(b)))
    .map((label) => ({ label, inside: !words.every((word) => spaced(label).includes(spaced(word))) }));
  const isNew = typed && !classes.some((label) => folded(label) === typed);
  const offer = isNew ? [{ label: text.trim(), isNew }] : [];
  return [...found.filter(({ inside }) => !inside), ...offer, ...found.filter(({ inside }) => inside)];
}

function search(graph, picker, give) {
  const options = picker.open ? matches(graph.status.classes, picker.text) : [];
  function set(changes) {
    Object.assign(picker, changes);
    changed();
  }
  function pick({ label, isNew }) {
    if (isNew && !confirm(`“${label}” is not a class of this graph yet. Create it?`)) return;
    document.activeElement.blur();
    set({ text: "" });
    give(label);
  }
  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && !event.isComposing && options[picker.place]) pick(options[picker.place]);
    if (!step) return;
    event.preventDefault();
    set({ place: Math.min(Math.max(picker.place + step, 0), options.length - 1) });
    document.querySelector("#classes [aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }
  const keepFocus = (event) => event.preventDefault(); // or the list would close before a click on it ends
  // Enter picks nothing until the user has typed something or moved to a class.
  const typed = ({ target: { value } }) => set({ text: value, place: folded(value) ? 0 : -1, open: true });
  return h("div", { class: "search", key: picker.id },
    h("input", {
      role: "combobox", "aria-label": "Class", "aria-controls": "classes", "aria-expanded": picker.open,
      "aria-activedescendant": options[picker.place] && `class-${picker.place}`,
      placeholder: "Find or add a class", autocomplete: "off", autocapitalize: "off", value: picker.text,
      oninput: typed, onfocus: typed, onkeydown, onblur: () => queueMicrotask(() => set({ open: false })),
    }),
    h("kbd", {}, "c"),
    options.length > 0 && h("ul", { id: "classes", role: "listbox", tabindex: -1, onmousedown: keepFocus },
      options.map((option, place) =>
        h("li", { id: `class-${place}`, role: "option", "aria-selected": place === picker.place,
          onclick: () => pick(option) },
          option.isNew ? `New class “${option.label}”…` : chip(option.label)))));
}
