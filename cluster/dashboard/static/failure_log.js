// A run's failures, from batches in which each text stands once. See monitor/failures.py.

class FailureLog {
  /** Each is [its batch, its row]. */
  entries = [];
  /** The bytes that have been fetched. */
  offset = 0;
  #found = { query: "", searched: 0, byCause: new Map(), count: 0 };

  constructor(run, batches = []) {
    this.run = run;
    batches.forEach((batch) => this.add(batch));
  }

  add(batch) {
    for (const row of batch.rows) this.entries.push([batch, row]);
  }

  static decoded([{ fields, texts }, row]) {
    const text = (place) => (Array.isArray(place) ? place.map(text).join("\n") : texts[place]);
    return Object.fromEntries(fields.map((field, column) => [field, text(row[column])]));
  }

  /** Return the entries that have a text, by cause, and their count. Only new ones are searched. */
  search(text) {
    const query = text.trim().toLowerCase();
    if (query !== this.#found.query) this.#found = { query, searched: 0, byCause: new Map(), count: 0 };
    const found = this.#found;
    let last, matches;
    for (const entry of this.entries.slice(found.searched)) {
      const [batch, row] = entry;
      if (query && batch !== last) [last, matches] = [batch, batch.texts.map((each) => each.toLowerCase().includes(query))];
      const has = (place) => (Array.isArray(place) ? place.some(has) : matches[place]);
      if (query && !has(row)) continue;
      const cause = batch.texts[row[0]];
      if (!found.byCause.has(cause)) found.byCause.set(cause, []);
      found.byCause.get(cause).push(entry);
      found.count += 1;
    }
    found.searched = this.entries.length;
    return found;
  }
}

/** An apostrophe stops a spreadsheet from running text as a formula. `read_table` removes it. */
function csvLine(cells) {
  const isFormula = (text) => /^'*[ \n]*[=+\-@\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text);
  return `${cells.map((text) => `"${isFormula(text) ? "'" : ""}${text.replaceAll('"', '""')}"`).join(",")}\n`;
}

function downloadFailures(entries, name, format) {
  const line = (failure) => (format === "csv" ? csvLine(Object.values(failure)) : `${JSON.stringify(failure)}\n`);
  const header = format === "csv" ? [csvLine(entries[0][0].fields)] : [];
  const href = URL.createObjectURL(new Blob([...header, ...entries.map((entry) => line(FailureLog.decoded(entry)))]));
  el("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
