// What has happened over time, how long units took, and the workload's own figures.

function throughputView({ timeline, unit, seconds }) {
  // Averaged over a few steps, since chunks end in bursts.
  const rates = timeline.rates.slice(0, Math.max(2, Math.round(seconds / timeline.step)));
  const points = rates.map((_, index) => {
    const near = rates.slice(Math.max(0, index - 2), index + 3);
    return [(index * seconds) / Math.max(1, rates.length - 1), near.reduce((a, b) => a + b) / near.length];
  });
  const drawing = lineChart("Throughput over time", points, { area: true, formatX: duration });
  return card("throughput", "Throughput", `${plural(unit)} a second`, drawing);
}

/** Stages' times have nothing to do with each other, so it shows one: the chosen, or the slowest. */
function spreadView(run) {
  const timed = run.stages.filter((stage) => stage.spread.length);
  const stage = timed.length > 1 && (timed.find((x) => x === run.stages[chosenStage]) ?? timed.find((x) => x.holds_up) ?? timed[0]);
  const { spread, unit, median_seconds: median } = stage || run;
  const content = spread.length ? histogram("The spread of times", spread) : el("p.soft", "None has ended yet.");
  const title = `Time for each ${unit}${stage ? ` of ${stage.name}` : ""}`;
  return card("spread", title, median && `median about ${duration(median)}`, content);
}

function figuresView({ figures }) {
  const drawn = figures.filter((figure) => figure.points?.length > 1);
  const listed = figures.filter((figure) => !drawn.includes(figure));
  const name = (figure) => figure.name.replaceAll("_", " ");
  const cards = drawn.map((figure, index) =>
    card(`figure-${index}`, name(figure), `now ${brief(figure.value)}`,
      lineChart(name(figure), figure.points, { formatX: whole })));
  if (listed.length) {
    cards.push(card("figures", "The workload's figures", null, table(listed, [
      ["Figure", "text", name],
      ["Value", "number", (figure) => (figure.rate === undefined ? brief : whole)(figure.value)],
      ["A second", "number", (figure) => figure.rate !== undefined && brief(figure.rate)],
    ])));
  }
  if (cards.length % 2) wide(cards.at(-1));
  return cards;
}

function timelineView({ timeline, seconds }) {
  return timeline.lanes.length > 0 &&
    wide(card("timeline", "Timeline", "when each worker was busy", strips(timeline.lanes, timeline.step, seconds)));
}
