// Shapes stretch with their card. Labels are HTML, so that they keep their size.

const axis = (direction, labels) => el(`div.axis.${direction}`, labels.map((text) => el("span", text)));

function canvas(width, height, label, shapes) {
  const attributes = { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" };
  return el("svg", { ...attributes, role: "img", "aria-label": label }, shapes);
}

function chart(label, shapes, upLabels, alongLabels) {
  const rules = el("path.rule", { d: "M0 0H100M0 50H100" });
  const drawing = canvas(100, 100, label, [rules, ...shapes]);
  return el("div.chart", axis("up", upLabels), drawing, axis("along", alongLabels));
}

/** Return the next round number whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

/** Draw [x, y] points. An area starts at zero, and a bare line fills the height. */
function lineChart(label, points, { area, formatX }) {
  const ys = points.map(([, y]) => y);
  const [left, right] = [points[0][0], points.at(-1)[0]];
  const low = area ? 0 : Math.min(...ys);
  const high = area ? roundUp(Math.max(...ys)) : Math.max(...ys);
  const place = ([x, y]) =>
    `${(100 * (x - left)) / (right - left || 1)} ${100 - (100 * (y - low)) / (high - low || 1)}`;
  const line = `M${points.map(place).join("L")}`;
  const shapes = [area && el("path.area", { d: `${line}V100H0Z` }), el("path.line", { d: line })];
  const along = area ? [left, (left + right) / 2, right] : [left, right];
  return chart(label, shapes, [high, (high + low) / 2, low].map(brief), along.map(formatX));
}

function histogram(label, bins) {
  const padding = Math.max(0, Math.ceil((9 - bins.length) / 2));
  const count = bins.length + 2 * padding;
  const high = 2 * Math.ceil(roundUp(Math.max(...bins.map((bin) => bin[2]))) / 2);
  const columns = bins.map(([from, to, number], index) => {
    const height = number ? Math.max(2, (100 * number) / high) : 0; // One slow item must show.
    const box = { x: (100 * (index + padding + 0.06)) / count, width: 88 / count, y: 100 - height, height };
    return el("rect.column", box, el("title", `${duration(from)} to ${duration(to)}: ${whole(number)}`));
  });
  const widening = (bins[0][1] / bins[0][0]) ** padding;
  const [first, last] = [bins[0][0] / widening, bins.at(-1)[1] * widening];
  const along = [first, Math.sqrt(first * last), last].map((x) => duration(Number(x.toPrecision(2))));
  return chart(label, columns, [high, high / 2, 0].map(brief), along);
}

/** Draw a strip for each lane, from its digits: 0 is idle, and 9 is busy throughout. */
function strips(lanes, step, seconds) {
  const rows = lanes.flatMap(({ name, busy }) => {
    const shapes = [...busy.matchAll(/([1-9])\1*/g)].map((run) =>
      el("rect.column", { x: run.index, width: run[0].length, height: 1, opacity: run[1] / 9, "shape-rendering": "crispEdges" }));
    return [el("span", { title: name }, name), canvas(seconds / step || 1, 1, `When ${name} was busy`, shapes)];
  });
  return el("div.chart.lanes", rows, axis("along", [0, seconds / 2, seconds].map(duration)));
}

/** Draw shares of a whole, each as [fraction, class]. */
function bar(...shares) {
  const part = ([share, kind = ""]) => el(`div.${kind}`, { style: `width:${share > 0 ? Math.max(0.4, 100 * share) : 0}%` });
  return el("div.bar", shares.map(part));
}
