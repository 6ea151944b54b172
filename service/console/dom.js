// Views describe their elements with `h`, and `show` changes the page to match. It keeps every element that is still
// wanted, so a refresh disturbs neither the focus, nor typed or selected text, nor a scrolled list.
//
// Text only ever becomes text nodes and attribute values, never markup, so an id or a label can't inject a script.

const SVG = "http://www.w3.org/2000/svg";
const descriptions = new WeakMap(); // what each element was last made to match

// Describes an element. A child is a description, a string, or a nested list of them; null and false are left out.
// Attributes that are null are left out too. `style` is an object, and `on...` is a listener.
export const h = (tag, attributes = {}, ...children) => ({ tag, attributes, children });

// An element is reused for a description with the same tag, class, and `key` or `href`. So states, such as being
// selected, belong in other attributes than the class.
const identity = ({ tag, attributes = {} } = {}) =>
  [tag, attributes.class, attributes.key ?? attributes.href].join(" ");

export function show(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child != null && child !== false);
  const spare = Map.groupBy(parent.childNodes, (node) => identity(descriptions.get(node)));
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    if (node === next) next = next.nextSibling;
    else move(parent, node, next);
    update(node, wanted[place]);
  });
}

// An element that is moved loses the focus, so it is given back.
function move(parent, node, next) {
  const focused = node.contains(document.activeElement) && document.activeElement;
  parent.insertBefore(node, next);
  if (focused) focused.focus({ preventScroll: true });
}

const create = (parent, { tag }) =>
  tag ? document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag) : new Text();

function update(node, description) {
  if (!description.tag) {
    if (node.data !== String(description)) node.data = description;
    return;
  }
  const { attributes, children } = description;
  const old = descriptions.get(node)?.attributes;
  descriptions.set(node, description);
  show(node, children); // first, since a <select> takes only the value of an option that it has
  for (const name of Object.keys({ ...old, ...attributes })) {
    const value = attributes[name] ?? null;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.entries(value).forEach((property) => node.style.setProperty(...property));
    else if (name === "value") node.value = value; // an unchanged value leaves the caret where it is
    else if (value === null) node.removeAttribute(name);
    else if (value !== old?.[name] && name !== "key") node.setAttribute(name, value);
  }
}
