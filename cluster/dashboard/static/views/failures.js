// Every failure, by cause. Only a page of causes, and of each one's failures, is ever drawn.

const CAUSES_A_PAGE = 10;
const FAILURES_A_PAGE = 10;
let failureLog = new FailureLog(null);
/** What is searched for, the page of causes, and the page of each cause that is open. */
let browsing = {};

function browseFailures(log) {
  failureLog = log;
  browsing = { query: "", page: 0, open: new Map() };
}

Object.assign(actions, {
  search: (query) => Object.assign(browsing, { query, page: 0, open: new Map([...browsing.open.keys()].map((cause) => [cause, 0])) }),
  toggleCause: (cause) => browsing.open.delete(cause) || browsing.open.set(cause, 0),
  turnPage(page, control) {
    const cause = control.closest(".cause")?.dataset.key;
    if (cause === undefined) browsing.page = Number(page);
    else browsing.open.set(cause, Number(page));
  },
  download: (format) => downloadFailures([...failureLog.search(browsing.query).byCause.values()].flat(), `failures-${failureLog.run}`, format),
});

const withoutType = (message) => message.replace(/^\w+: /, "");

function pager(page, count, size, what) {
  const last = Math.ceil(count / size) - 1;
  const to = (target, text) => button("", "turnPage", target, { disabled: (target === page || target < 0 || target > last) && "" }, text);
  const range = `${what} ${whole(page * size + 1)} to ${whole(Math.min(count, (page + 1) * size))} of ${whole(count)}`;
  return last > 0 && el("div.pager", to(0, "First"), to(page - 1, "Previous"), to(page + 1, "Next"), to(last, "Last"), el("span.soft", range));
}

function failureRow(entry, namesStage) {
  const failure = FailureLog.decoded(entry);
  const place = `${capitalized(failure.unit)} ${failure.position}`;
  return el("details.failure", { "data-key": `${failure.stage} ${place}` },
    el("summary.row",
      el("span.place", namesStage ? `${place} of ${failure.stage}` : place),
      keepingEnd("code", failure.item),
      keepingEnd("span.soft", withoutType(failure.message))),
    el("div.inside",
      labelled(`The ${failure.unit}`, failure.item),
      labelled("It came from", failure.source),
      labelled(failure.attempts > 1 ? `The last of ${failure.attempts} attempts` : "Its error", failure.traceback || failure.message),
      labelled("Its last output", failure.output)));
}

function failuresView(run) {
  if (!run.failed) return null;
  const { byCause, count } = failureLog.search(browsing.query);
  const causes = [...byCause].sort(([, a], [, b]) => b.length - a.length);
  const group = ([cause, entries]) => {
    const page = browsing.open.get(cause);
    const shown = page === undefined ? [] : entries.slice(page * FAILURES_A_PAGE, (page + 1) * FAILURES_A_PAGE);
    return el("div.cause", { "data-key": cause },
      button("heading", "toggleCause", cause, { "aria-expanded": String(shown.length > 0) },
        el("b", whole(entries.length)), el("span", cause), keepingEnd("span.soft", withoutType(FailureLog.decoded(entries[0]).message))),
      shown.length > 0 && el("div.inside",
        shown.map((entry) => failureRow(entry, run.stages.length > 1)), pager(page, entries.length, FAILURES_A_PAGE, "Failures")));
  };
  const held = failureLog.entries.length;
  const notes = [
    browsing.query.trim() ? `${whole(count)} of ${whole(held)} match` : "by cause",
    held < run.failed && `${whole(held)} of ${whole(run.failed)} are here`,
  ];
  const download = (format, text) => button("", "download", format, { disabled: !count && "" }, text);
  const box = { type: "search", id: `search-${run.id}`, "data-action": "search", placeholder: "Search items, errors, tracebacks and output" };
  return wide(card("failures", "Failures", notes.filter(Boolean).join("; "),
    el("div.tools", el("input", { ...box, "aria-label": box.placeholder }), download("csv", "Download CSV"), download("jsonl", "JSON Lines")),
    causes.slice(browsing.page * CAUSES_A_PAGE, (browsing.page + 1) * CAUSES_A_PAGE).map(group),
    pager(browsing.page, causes.length, CAUSES_A_PAGE, "Causes"),
    // A server keeps the commonest causes for longer than the failures themselves.
    !held && run.failures.map((x) => el("p.cause", el("b", whole(x.count)), ` of ${x.cause}, such as `, el("code", x.item)))));
}
