// Fetching runs from the server that the page came from.

const BASE = location.pathname.replace(/\/$/, "");
const ROOT = BASE.replace(/(\/token=[\w-]+)?\/shoal$/, "");
const MOST_FAILURE_BYTES = 300e6;

const get = (path, seconds = 10) => fetch(`${BASE}/${path}`, { signal: AbortSignal.timeout(1000 * seconds) });

async function fetchRuns() {
  const listing = await get("runs.json");
  const link = (path, text) => el("a", { href: path }, text);
  const dask = listing.headers.has("X-Shoal-Alone") ? [] : [link(`${ROOT}/status`, "Dask's pages")];
  const share = link(`${ROOT}/token=${listing.headers.get("X-Shoal-Token")}/shoal`, "Link to share");
  const runs = await listing.json();
  patch(document.getElementById("links"), [...dask, link(`${BASE}/runs.json`, "JSON"), link(`${BASE}/metrics`, "Metrics"), share]);
  return runs;
}

/** Return a run's details, which are those that we have if its summary is no newer. */
async function fetchDetails(summary, known) {
  if (known && ["id", "updated", "state", "silent_seconds"].every((key) => known[key] === summary[key])) return known;
  const details = await get(`runs/${summary.id}.json`);
  return details.ok ? details.json() : summary;
}

/** Add the next failures to a log. Return whether there were any. */
async function fetchFailures(log) {
  const answer = log.offset < MOST_FAILURE_BYTES && (await get(`runs/${log.run}/failures/${log.offset}.jsonl`));
  const content = answer.ok ? await answer.arrayBuffer() : new ArrayBuffer(0);
  for (const line of new TextDecoder().decode(content).split("\n").slice(0, -1)) log.add(JSON.parse(line));
  log.offset += content.byteLength;
  return content.byteLength > 0;
}

/** Wait until it is time to ask again.
 *
 * A hidden tab's timers are slowed, and it would miss the end of a run whose server then closes. So
 * it also leaves a request open, which the server answers at that end.
 */
function pause(run, wakeUp) {
  const wait = new AbortController();
  return new Promise((resolve) => {
    wakeUp(resolve);
    setTimeout(resolve, document.hidden ? 5000 : 700);
    const askForEnd = () => fetch(`${BASE}/runs/${run.id}/end`, { signal: wait.signal }).then(resolve, () => {});
    if (document.hidden && run?.state === "running") askForEnd();
  }).finally(() => wait.abort());
}
