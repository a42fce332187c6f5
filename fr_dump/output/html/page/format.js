// Numbers and names for people.

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function count(number) {
  return number.toLocaleString("en-US");
}

function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

// Three significant digits, or more if the whole part has more.
function digits(number) {
  const size = Math.abs(number);
  if (size >= 1e15) return number.toExponential(2);
  return size >= 100 ? count(Math.round(number)) : String(Number(number.toPrecision(3)));
}

function duration(ms) {
  const size = Math.abs(ms);
  if (!(size >= 5e-7)) return "0";
  if (size >= 999.5) return `${digits(ms / 1e3)} s`;
  if (size >= 0.9995) return `${digits(ms)} ms`;
  return size >= 0.0009995 ? `${digits(ms * 1e3)} µs` : `${digits(ms * 1e6)} ns`;
}

// A duration that gives its microseconds under the pointer.
function exactDuration(ms) {
  return el("span", { title: `${count(Math.round(ms * 1e3))} µs` }, duration(ms));
}

function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.05) return "<0.1%";
  return `${share > 0 && (share < 9.95 || (share > 99 && share < 99.95)) ? share.toFixed(1) : Math.round(share)}%`;
}

function bytes(number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(number), 1)) / 10), 4);
  return `${digits(number / 1024 ** power)} ${units[power]}`;
}

// A time on an axis whose ticks are `stepMs` apart.
function offset(ms, stepMs) {
  const [unit, scale] = stepMs >= 100 || Math.abs(ms) >= 1e4 ? ["s", 1e3] : ["ms", 1];
  const decimals = Math.max(0, Math.min(9, -Math.floor(Math.log10(stepMs / scale) + 1e-9)));
  const text = (ms / scale).toFixed(decimals);
  return Number(text) === 0 ? "0" : `${text.replace("-", "−")} ${unit}`;
}

function clipped(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

function processName(process) {
  if (process.rank !== undefined) return `rank ${process.rank}`;
  return `${process.role || process.program || "process"} ${process.pid}`;
}

// Nothing unless a budget left gaps.
function budgetSentence(table) {
  return table.recorded_share < 1 &&
    prose(`To stay within \`max_overhead\`, ops were recorded for ${percent(table.recorded_share, 1)} of the time. `);
}

// What time the ops or kernels of a table are from.
function coverageNote(table, process, what) {
  const longOnly = `${what} of ${duration(process.threshold_ms || 1)} or more`;
  const mend = process.buffer_for_window > process.buffer
    ? prose(` \`buffer="${Math.ceil(process.buffer_for_window / 2 ** 20)}MiB"\` would hold the whole window.`)
    : null;
  if (!table.has_detail) {
    return note(`The detail of this time is gone, so these are only ${longOnly}.`, mend);
  }
  if (table.covered_ms >= table.window_ms * 0.9999) {
    return note(`Covers all ${duration(table.window_ms)} of the recording.`);
  }
  if (table.recorded_share < 1) {
    return note(`Covers ${duration(table.covered_ms)} of the recording's ${duration(table.window_ms)}. `,
      budgetSentence(table), "Counts and totals are of the covered time alone.", mend);
  }
  const isLast = process.whole.of === 1 && process.whole.rows[0].end_ms === process.end_ms;
  return note(`Covers ${isLast ? "the last " : ""}${duration(table.covered_ms)} of the recording's `,
    `${duration(table.window_ms)}. The rest has only ${longOnly}, and is left out.`, mend);
}
