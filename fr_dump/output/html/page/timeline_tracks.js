// Unpacks the timeline's slices, and gives each a row in its track.

const MOST_ROWS = 260;
const STATE_COLOURS = new Map([["holds the GIL", "extra1"], ["runs without the GIL", "compute"],
  ["GIL wait", "communication"], ["CPU wait", "alarm"], ["blocked", "idle"]]);

function trackLabel(track) {
  if (track.role === "stream") return `GPU ${track.device}, stream ${track.tid}`;
  if (track.role === "collectives") return "collectives";
  if (track.role === "gaps") return "gaps in the recording";
  const suffix = { steps: ": steps", overlapping: ": overlapping", state: ": state", stack: ": Python stack" };
  return `${track.thread ?? track.tid}${suffix[track.role] ?? ""}`;
}

function sliceColour(category, name) {
  if (category === "sample") return STATE_COLOURS.get(name) ?? "frame";
  if (category === "collective" || /^(void )?nccl|^gloo:/.test(name)) return "communication";
  if (["memcpy", "memset"].includes(category) || name.startsWith("enumerate(DataLoader)")) return "data";
  if (["gc", "compile", "gpu_pending", "mark"].includes(category)) return "alarm";
  const others = { op: "compute", kernel: "compute", cuda_call: "extra2", gap: "idle", python_call: "frame" };
  return others[category] ?? "extra3";
}

// Each row is in order, and its slices do not overlap.
function rowsOf(track, kinds, args, isSubject) {
  const rows = [];
  let subject = null;
  let startNs = 0;
  let hidden = 0;
  for (let i = 0; i < track.slices.length; i += 4) {
    startNs += track.slices[i];
    const slice = {
      start: startNs / 1e6, end: (startNs + track.slices[i + 1]) / 1e6,
      kind: kinds[track.slices[i + 2]], args: args[track.slices[i + 3]],
    };
    if (!subject && isSubject(slice)) {
      subject = slice;
      slice.kind = { ...slice.kind, colour: "alarm" };
      if (track.role === "overlapping") continue;
    }
    // Rounding can make neighbours overlap by a tick of the recorder's clock.
    let row = rows.find((slices) => slices.at(-1).end <= slice.start + 2e-5);
    const last = row?.at(-1);
    if (track.role === "state" && last?.kind === slice.kind && slice.start - last.end < 2e-5) {
      last.end = slice.end;
      continue;
    }
    if (!row && rows.length < MOST_ROWS) rows.push((row = []));
    if (row) row.push(slice);
    else hidden += 1;
  }
  // Among the many that overlap, it gets the first row to itself.
  if (subject && track.role === "overlapping") rows.unshift([subject]);
  return { rows, hidden };
}

function timelineTracks(report) {
  const { timeline, subject, focus } = report;
  const kinds = timeline.kinds.map(([category, name, unfinished]) =>
    ({ category, name, unfinished, colour: sliceColour(category, name) }));
  const tracks = timeline.tracks.rows.map((track) => {
    const process = report.processes.rows[track.process];
    const isShared = ["collectives", "stream", "gaps"].includes(track.role);
    const isMain = !isShared && track.tid === (track.process === 0 && subject ? subject.tid : process?.pid);
    const prefix = report.processes.of > 1 && process ? `${processName(process)} · ` : "";
    const isSubject = (slice) => isMain && track.process === 0 && hasIncident(report) && slice.kind.category !== "sample" &&
      Math.abs(slice.start - focus.begin_ms) + Math.abs(slice.end - focus.end_ms) < 1e-4;
    const { rows, hidden } = rowsOf(track, kinds, timeline.args, isSubject);
    const isDeep = track.role === "stack" ? !isMain || report.processes.of > 1
      : rows.length > 8 && (track.role === "overlapping" || !(isMain || isShared));
    return {
      label: prefix + trackLabel(track), rows, hidden, role: track.role, process: track.process, depth: 1,
      // Stacks are deep, so they come after what they would push out of sight.
      place: isMain ? (track.role === "stack" ? 2 : 0) : isShared ? 1 : 3,
      isOpen: !isDeep, closedDepth: track.role === "overlapping" && isDeep ? 6 : 1,
    };
  });
  return tracks.sort((a, b) => a.process - b.process || a.place - b.place);
}

// The index of the first slice of a row that ends at or after `ms`.
function firstFrom(row, ms) {
  let [low, high] = [0, row.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row[middle].end < ms) low = middle + 1;
    else high = middle;
  }
  return low;
}
