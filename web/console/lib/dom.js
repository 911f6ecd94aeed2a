// Views are values, which `render` brings the document in line with. It touches only what differs, so an update keeps
// the focus, the selection and typed text. A string only ever becomes a text node or an attribute's value.

/** @typedef {Tag | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{ [index: number]: Child, length: number, flat: unknown }} Children */
/** @typedef {Record<string, any>} Properties Attributes, and also `key`, `style`, `value` and handlers like `onclick` */

export class Tag {
  /** @param {string} selector @param {Properties} properties @param {(Tag | string)[]} children */
  constructor(selector, properties, children) {
    this.selector = selector;
    this.properties = properties;
    this.children = children;
  }
}

/** @param {unknown[]} children */
function flatten(children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Tag ? child : String(child)));
}

/**
 * @param {string} selector As in `a.button.danger`
 * @param {Properties | Child} [first]
 * @param {Child[]} rest
 */
export function h(selector, first, ...rest) {
  return first?.constructor === Object
    ? new Tag(selector, /** @type {Properties} */ (first), flatten(rest))
    : new Tag(selector, {}, flatten([first, rest]));
}

/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/** Names siblings so that each keeps its name when others come and go. */
function namer() {
  const seen = new Map();
  return (/** @type {Tag | string | undefined} */ view) => {
    const name = view instanceof Tag ? `${view.selector} ${view.properties.key}` : "";
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${name} ${seen.get(name)}`;
  };
}

/** @param {Element} parent @param {Child} content */
export function render(parent, content) {
  const [oldName, newName] = [namer(), namer()];
  const old = new Map([...parent.childNodes].map((node) => [oldName(drawn.get(node)), node]));
  const nodes = flatten([content]).map((view) => {
    const name = newName(view);
    const node = old.get(name) ?? create(parent, view);
    old.delete(name);
    if (view instanceof Tag) update(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
    return node;
  });
  old.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    // An element that is moved loses the focus, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Element} parent @param {Tag | string} view */
function create(parent, view) {
  if (!(view instanceof Tag)) return document.createTextNode(view);
  const [name, ...classes] = view.selector.split(".");
  const namespace = name === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = document.createElementNS(namespace, name);
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** @param {HTMLElement} element @param {Tag} view */
function update(element, view) {
  const before = drawn.get(element);
  if (before === view) return;
  drawn.set(element, view);
  render(element, view.children);
  for (const name in { ...before?.properties, ...view.properties }) {
    const [was, value] = [before?.properties[name], view.properties[name]];
    if (name === "key" || value === was) continue;
    if (name === "style") {
      for (const key in { ...was, ...value }) element.style.setProperty(key, value?.[key] ?? null);
    } else if (name.startsWith("on") || name === "value") {
      const isBeingTyped = name === "value" && element.matches("input:focus");
      if (!isBeingTyped) Reflect.set(element, name, value);
    } else if (value === false || value === null || value === undefined) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value);
    }
  }
}
