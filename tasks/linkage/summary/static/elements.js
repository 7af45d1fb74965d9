// The data, and the small pieces of the page. Values become text nodes, and are never parsed.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** Make an element from "tag.class.class" and its children. Empty ones are left out. */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), { className: classes.join(" ") });
  node.append(...children.flat().filter(Boolean));
  return node;
}

const count = (number) => Math.round(number).toLocaleString("en-US");
const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

function signed(weight, digits = 2) {
  const size = Math.abs(weight).toFixed(digits);
  return Number(size) ? `${weight < 0 ? "−" : "+"}${size}` : size;
}

/** Draw a value as a bar from zero, on a scale from `low` to `high`. */
function bar(value, low, high, isAgainst = value < 0) {
  const share = (length) => `${(100 * length) / (high - low)}%`;
  const fill = el(isAgainst ? "i.against" : "i");
  fill.style.left = share(Math.min(value, 0) - low);
  fill.style.width = share(Math.abs(value));
  const track = el("div.bar", fill);
  track.style.setProperty("--zero", share(-low));
  return track;
}

const headings = (...names) => el("thead", el("tr", names.map((name) => el(...name))));
const levelName = (level) => level.replace(">= ", "similar ≥ ").replace("<= ", "within ");
const recordName = (record) => (data.single ? "" : ["left ", "right "][record.table]) + record.id;
