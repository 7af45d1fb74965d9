// The stages, each on a row below its inputs, with lines that lead from those to it.

let chosenStage = null;
actions.chooseStage = (place) => (chosenStage = Number(place));

/** Give each stage a lane, which its results keep until their last reader. Return each row's lines. */
function rails(stages) {
  const lastReader = new Map(stages.flatMap((stage, row) => stage.inputs.map((input) => [input, row])));
  const lanes = [];
  return stages.map((stage, row) => {
    const incoming = stage.inputs.map((input) => lanes.indexOf(input));
    for (const lane of incoming) if (lastReader.get(lanes[lane]) === row) lanes[lane] = null;
    const passing = lanes.flatMap((owner, lane) => (owner === null ? [] : [lane]));
    const own = [...lanes, null].indexOf(null);
    lanes[own] = lastReader.has(row) ? row : null;
    return { own, incoming, passing, goesOn: lastReader.has(row) };
  });
}

function rail({ own, incoming, passing, goesOn }, count) {
  const x = (lane) => lane + 0.5;
  const line = (d) => el("path", { d });
  const above = [...passing.map((lane) => `M${x(lane)} 0V2`), ...incoming.map((lane) => `M${x(lane)} 0C${x(lane)} 2 ${x(own)} 0.6 ${x(own)} 2`)];
  const below = [...passing, ...(goesOn ? [own] : [])].map((lane) => `M${x(lane)} 0V2`);
  const part = (lines) => el("svg", { viewBox: `0 0 ${count} 2`, preserveAspectRatio: "none", "aria-hidden": "true" }, lines.map(line));
  return el("div.rail", part(above), part(below), el("i", { style: `left:${(100 * x(own)) / count}%` }));
}

function stageCounts(stage) {
  const share = (count) => count / (stage.total || Infinity);
  const made = stage.done - stage.skipped;
  const others = ["resumed", "failed", "skipped"].filter((key) => stage[key]).map((key) => el(`span.${key}`, `, ${whole(stage[key])} ${key}`));
  return [
    bar([share(stage.resumed), "resumed"], [share(made - stage.resumed)], [share(stage.failed), "bad"], [share(stage.skipped), "skipped"]),
    el("span.soft", outOf(made, stage.total, stage.unit), others),
  ];
}

function stepsOf({ steps }) {
  const total = steps.reduce((sum, step) => sum + step.seconds, 0);
  const slowest = Math.max(...steps.map((step) => step.seconds));
  const row = ({ name, seconds }) => el(seconds === slowest ? "li.slowest" : "li",
    keepingEnd("span", name), bar([seconds / total, seconds === slowest ? "warn" : ""]),
    el("span.number", `${Math.round((100 * seconds) / total)}%, ${duration(seconds)}`));
  return total > 0 && el("ol.steps", { "aria-label": "The work of each step" }, steps.map(row));
}

function stagesView({ stages, state }) {
  if (stages.length < 2 && !stages[0]?.steps.length) return null;
  const lines = rails(stages);
  const lanes = 1 + Math.max(...lines.flatMap((line) => [line.own, ...line.passing, ...line.incoming]));
  const fact = (label, value, aside) => el("div.fact", { "data-label": label }, value || "–", aside && el("span.soft", aside));
  const row = (stage, place) => {
    const hasStarted = stage.seconds > 0;
    const isOnDriver = stage.kind.startsWith("then") || !stage.unit;
    const mean = hasStarted && stage.busy_seconds > 0 && Math.max(0.01, stage.busy_seconds / stage.seconds).toPrecision(2);
    const after = stage.inputs.map((input) => stages[input].name).join(", ");
    const tone = stage.state === "finished" && stage.failed ? (stage.done > stage.skipped ? "partly" : "failed") : stage.state;
    const notes = [!["map", "tasks"].includes(stage.kind) && `${stage.kind}()`, stage.rounds > 1 && `${whole(stage.rounds)} rounds`];
    return el(`li.stage.${tone.replace(" ", "")}${stage.holds_up ? ".holds-up" : ""}`, { title: after && `After ${after}` },
      rail(lines[place], lanes),
      el("div.facts",
        el("div.name",
          stage.spread.length ? button("link", "chooseStage", place, { title: "Show the spread of its times" }, stage.name) : el("b", stage.name),
          stage.holds_up && el("mark", state === "running" ? "holds the rest up" : "held the rest up"),
          el("span.soft", [stage.state, ...notes].filter(Boolean).join(", "))),
        el("div.done", stage.unit && (stage.total || stage.done) ? stageCounts(stage) : []),
        fact("Time", hasStarted && duration(stage.seconds), stage.median_seconds && `median ${duration(stage.median_seconds)}`),
        fact("Results", stage.bytes > 0 && bytes(stage.bytes)),
        isOnDriver
          ? fact("Workers", "the driver")
          : fact("Workers", mean && `${brief(Number(mean))} on average`, stage.state === "running" && `${whole(stage.running)} now`),
        stepsOf(stage)));
  };
  const head = el("div.stage.head", el("div"), el("div.facts", ["Stage", "Done", "Time", "Results", "Workers"].map((text) => el("div", text))));
  const style = `--rail:${Math.min(16 * lanes, 80)}px`;
  return wide(card("stages", "Stages", null, el("div", { style }, head, el("ol", stages.map(row)))));
}
