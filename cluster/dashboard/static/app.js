// Chooses a run, and keeps the page up to date. A report has its runs inside it, and fetches nothing.

const EMBEDDED = JSON.parse(document.getElementById("data").textContent);
const IS_REPORT = EMBEDDED !== null;
const VIEWS = [findingsView, stagesView, failuresView, runningView, throughputView, spreadView, timelineView, figuresView, slowestView, workersView, jobsView];

let runs = EMBEDDED ?? [];
let shown = null;
/** Opened with no run in its address, the page goes on to each new run, until its reader steps in. */
let isFollowing = !location.hash;
let wakeUp = () => {};

const namedRun = () => location.hash.slice(1);

function choose() {
  const named = runs.find((run) => run.id === namedRun());
  if (!isFollowing || named?.state === "running") return named;
  const latest = runs.findLast((run) => run.state === "running") ?? runs.at(-1);
  if (latest && latest !== named) history.replaceState(null, "", `#${latest.id}`);
  return latest;
}

function adopt(run) {
  if (run && run.id !== shown?.id) {
    browseFailures(new FailureLog(run.id, run.failure_log));
    chosenStage = null;
  }
  shown = run;
}

function draw() {
  const cards = shown ? [summaryView, ...(shown.timeline ? VIEWS : [])].flatMap((view) => view(shown)) : [noRunView(!isFollowing && namedRun())];
  patch(document.getElementById("run"), cards.filter(Boolean));
  patch(document.getElementById("runs"), runs.length > 1 || !shown ? runsView(runs, shown?.id) : []);
  const state = shown && (shown.state === "running" ? percent(shown) : `${stateInWords(shown)[1]}:`);
  document.title = shown ? `${state} ${shown.name} · shoal` : "shoal";
}

function sayIfOffline(seconds) {
  const banner = document.getElementById("offline");
  const hasEnded = shown && shown.state !== "running";
  banner.hidden = seconds === null;
  banner.className = hasEnded ? "calm" : "";
  banner.textContent = hasEnded
    ? "The server has closed. This is how the run ended."
    : `The server has not answered for ${clock(seconds)}, and this is what it last said. If it is in the driver's process, the driver has stopped or gone silent.`;
}

/** Return whether there is more to fetch at once. */
async function update() {
  runs = await fetchRuns();
  const summary = choose();
  adopt(summary && (await fetchDetails(summary, shown)));
  return shown?.failed > failureLog.entries.length && fetchFailures(failureLog);
}

async function follow() {
  for (let answered = Date.now(); ; ) {
    const named = namedRun();
    const hasMore = await update().catch(() => null);
    if (hasMore !== null) answered = Date.now();
    sayIfOffline(hasMore === null ? (Date.now() - answered) / 1000 : null);
    draw();
    if (!hasMore && named === namedRun()) await pause(shown, (resolve) => (wakeUp = resolve));
  }
}

function showReport() {
  adopt(choose());
  draw();
}

for (const kind of ["click", "input"]) {
  addEventListener(kind, ({ target }) => {
    const control = target.closest(kind === "click" ? "button[data-action]" : "input[data-action]");
    if (target.closest("#runs a, #run details, #run [data-action]")) isFollowing = false;
    if (!control) return;
    actions[control.dataset.action](control.value, control);
    draw();
  });
}
addEventListener("hashchange", () => {
  isFollowing = !namedRun();
  (IS_REPORT ? showReport : wakeUp)();
});
addEventListener("visibilitychange", () => wakeUp());
(IS_REPORT ? showReport : follow)();
