// The parts that views are made of. Text enters the page only as text nodes, never as markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

/** Make an element from "tag.class.class", its attributes if any, and its children. */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (value !== false) node.setAttribute(key, value);
    }
  }
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

/** Change only what differs, so that open tracebacks, selections and scrolling survive. */
function patch(parent, children) {
  const keyOf = (node) => node.id || node.dataset?.key;
  children.forEach((child, index) => {
    const present = parent.childNodes[index];
    const old = keyOf(child) ? [...parent.childNodes].find((node) => keyOf(node) === keyOf(child)) : present;
    if (!old || old.nodeName !== child.nodeName || keyOf(old) !== keyOf(child)) {
      parent.insertBefore(child, present ?? null);
      return;
    }
    if (old !== present) parent.insertBefore(old, present);
    if (child.nodeType === Node.TEXT_NODE) {
      if (old.data !== child.data) old.data = child.data;
      return;
    }
    for (const { name } of [...old.attributes]) {
      if (name !== "open" && !child.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of child.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patch(old, [...child.childNodes]);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function card(id, title, aside, ...content) {
  const heading = title && el("h2", title, aside && el("small", aside));
  return el("section", { id }, heading, ...content);
}

function wide(section) {
  section.classList.add("wide");
  return section;
}

/** Columns are [heading, the cells' class, a function of the row]. */
function table(rows, columns) {
  const head = el("tr", columns.map(([title, kind]) => el(`th.${kind}`, title)));
  const body = rows.map((row) => el("tr", columns.map(([, kind, cell]) => el(`td.${kind}`, cell(row)))));
  return el("div.scroll", el("table", el("thead", head), el("tbody", body)));
}

const stateOf = (kind, text = kind) => el(`span.state.${kind.replace(/\W/g, "")}`, text);

/** Return one line of text that gives way in its middle, since a path's end says the most. */
function keepingEnd(tag, text) {
  const letters = [...(text.length > 800 ? `${text.slice(0, 400)} … ${text.slice(-400)}` : text).replace(/\s+/g, " ")];
  const cut = Math.max(0, letters.length - 24);
  const ends = [letters.slice(0, cut), letters.slice(cut)].map((part) => part.length > 0 && el("span", part.join("")));
  return el(`${tag}.ends`, { title: letters.join("") }, ends);
}

/** What each control does, by name. `patch` keeps old elements, so none has a listener of its own. */
const actions = {};

function button(name, action, value, ...content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  return el(`button.${name}`, { type: "button", "data-action": action, value, ...attributes }, ...content);
}

function labelled(label, text) {
  return text && [el("p.label", label), el("pre", text)];
}
