// Chooses a run, and keeps the page up to date. A report has its runs inside it, and fetches nothing.

const EMBEDDED = JSON.parse(document.getElementById("data").textContent);
const BASE = location.pathname.replace(/\/$/, "");
const ROOT = BASE.replace(/(\/token=[\w-]+)?\/shoal$/, "");
const MOST_TABS = 50;
let shown = null;

function chosen(runs) {
  const named = runs.find((run) => run.id === location.hash.slice(1));
  return named ?? runs.findLast((run) => run.state === "running") ?? runs.at(-1);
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

function show(runs, run) {
  const tab = ({ id, name, state }) =>
    el("a", { href: `#${id}`, ...(id === run.id && { "aria-current": "page" }) }, stateOf(state, name));
  patch(document.getElementById("runs"), runs.slice(-MOST_TABS).reverse().map(tab));
  const nothing = wide(card("empty", "No run yet", null, el("p.soft", "Each run appears here as it starts.")));
  patch(document.getElementById("run"), run ? cardsOf(run) : [nothing]);
  const percent = run?.total && run.state === "running" ? `${Math.floor((100 * run.done) / run.total)}% ` : "";
  document.title = run ? `${percent}${run.name} · shoal` : "shoal";
}

async function update() {
  try {
    const listing = await fetch(`${BASE}/runs.json`);
    const runs = await listing.json();
    const summary = chosen(runs);
    if (summary && (shown?.id !== summary.id || shown.updated !== summary.updated || shown.state !== summary.state)) {
      const details = await fetch(`${BASE}/runs/${summary.id}.json`);
      shown = details.ok ? await details.json() : summary;
    }
    const link = (path, text) => el("a", { href: path }, text);
    const dask = listing.headers.has("X-Shoal-Alone") ? [] : [link(`${ROOT}/status`, "Dask's pages")];
    const share = link(`${ROOT}/token=${listing.headers.get("X-Shoal-Token")}/shoal`, "Link to share");
    patch(document.getElementById("links"), [...dask, link(`${BASE}/runs.json`, "JSON"), link(`${BASE}/metrics`, "Metrics"), share]);
    document.getElementById("offline").hidden = true;
    return [runs, summary && shown];
  } catch {
    document.getElementById("offline").hidden = false;
    return null;
  }
}

async function refresh() {
  const state = EMBEDDED ? [EMBEDDED, chosen(EMBEDDED)] : await update();
  if (state) show(...state);
}

async function follow() {
  await refresh();
  if (!EMBEDDED) setTimeout(follow, document.hidden ? 5000 : 700);
}

addEventListener("hashchange", refresh);
follow();
