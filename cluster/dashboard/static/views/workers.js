// Workers, and the batch jobs that hold them.

function workersView({ workers, state }) {
  const fullness = (worker) => (worker.memory_limit ? worker.memory / worker.memory_limit : 0);
  const aside = `with their child processes${state === "running" ? "" : ", as last seen"}`;
  return workers.length > 0 && wide(card("workers", "Workers", aside, table(workers, [
    ["Worker", "", (worker) => stateOf(worker.status, worker.name + (worker.status === "running" ? "" : `, ${worker.status.replace("_", " ")}`))],
    ["Cores in use", "number", (worker) => `${worker.cpu.toFixed(1)} of ${worker.slots}`],
    ["", "meter", (worker) => bar([Math.min(1, worker.cpu / worker.slots)])],
    ["Memory", "number", (worker) => bytes(worker.memory) + (worker.memory_limit ? ` of ${bytes(worker.memory_limit)}` : "")],
    ["", "meter", (worker) => bar([Math.min(1, fullness(worker)), fullness(worker) > 0.8 ? "warn" : ""])],
  ])));
}

function jobsView({ jobs }) {
  return jobs.length > 0 && wide(card("jobs", "Batch jobs", null, table(jobs, [
    ["Job", "", (job) => (job.group ? `${job.id} (${job.group})` : job.id)],
    ["State", "", (job) => stateOf(job.phase, job.state)],
    ["Reason", "prose", (job) => job.reason],
    ["Waited", "number", (job) => clock(job.waited)],
    ["Time left", "number", (job) => job.seconds_left !== null && clock(Math.max(0, job.seconds_left))],
  ])));
}
