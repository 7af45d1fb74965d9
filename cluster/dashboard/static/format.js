// Numbers and times as text.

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
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${brief(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Return a time of day, with its date unless that is today. */
function moment(seconds) {
  const date = new Date(1000 * seconds);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "medium", ...(!isToday && { dateStyle: "medium" }) });
}

const plural = (unit) => (unit === "batch" ? "batches" : `${unit}s`);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const outOf = (done, total, unit) => `${whole(done)} ${total === null ? "" : `of ${whole(total)} `}${(total ?? done) === 1 ? unit : plural(unit)}`;
