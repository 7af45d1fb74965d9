// Numbers as text, and elements. Text enters the page only as text nodes, never as markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

/** Make an element from "tag.class.class", its attributes if any, and its children. */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const whole = (value) => Math.round(value).toLocaleString("en-US");

function brief(value) {
  if (value === null) return "not finite";
  if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(2);
  const notation = Math.abs(value) >= 1e5 ? "compact" : "standard";
  return value.toLocaleString("en-US", { notation, maximumSignificantDigits: 3 });
}

function clock(seconds) {
  const total = Math.round(seconds);
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(total % 60)}` : `${minutes}:${two(total % 60)}`;
}

function duration(seconds) {
  if (seconds >= 100) return clock(seconds);
  if (seconds >= 1 || seconds === 0) return `${brief(seconds)} s`;
  return seconds >= 1e-3 ? `${brief(seconds * 1e3)} ms` : `${brief(seconds * 1e6)} µs`;
}

function bytes(count) {
  return count >= 2 ** 30 ? `${brief(count / 2 ** 30)} GiB` : `${whole(count / 2 ** 20)} MiB`;
}

const plural = (unit) => (unit === "batch" ? "batches" : `${unit}s`);
