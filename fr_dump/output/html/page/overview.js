// Where a step's time goes, and what would shorten it.

const STEP_PARTS = [
  { key: "compute_ms", label: "Compute", colour: "compute" },
  { key: "communication_ms", label: "Communication", colour: "communication" },
  { key: "data_ms", label: "Data", colour: "data" },
  { key: "idle_ms", label: "Idle", colour: "idle" },
  { key: "unrecorded_ms", label: "Not recorded", colour: "unrecorded" },
];

function stepTotal(time) {
  return sum(STEP_PARTS.map((part) => time[part.key]));
}

function stepMean(time, key) {
  return (key ? time[key] : stepTotal(time)) / Math.max(time.count, 1);
}

// The parts that any of these times has. The first four always count.
function stepPartsOf(times, isOfGpu) {
  return STEP_PARTS.filter((part, index) => index < 4 || times.some((time) => time[part.key] > 0))
    .map((part) => (part.key === "idle_ms" && !isOfGpu ? { ...part, label: "Idle or Python" } : part));
}

function stepBars(description, labels, times, isOfGpu, onPick) {
  const parts = stepPartsOf(times, isOfGpu).map((part) =>
    ({ ...part, values: times.map((time) => stepMean(time, part.key)) }));
  return barChart(description, labels, parts, onPick);
}

function stepFigures(label, time, isOfGpu) {
  const parts = stepPartsOf([time], isOfGpu).map((part) => ({ ...part, ms: stepMean(time, part.key) }));
  const share = (part) => [duration(part.ms), el("small", percent(part.ms, stepMean(time)))];
  return [
    figures([label, duration(stepMean(time))], ...parts.map((part) => [part.label, share(part), part.colour])),
    stackedBar(parts),
  ];
}

function overviewView(report, process, page) {
  const { unit, usual, incident, all, is_of_gpu: isOfGpu, is_usual_scaled: isScaled } = process.steps;
  const bars = process.steps.bars.rows;
  const howToGetSteps = "For time by step, call `contprof.step()` in the loop, or put work that has its thread to " +
    "itself in a `contprof.span`. Optimizer steps count by themselves.";
  if (!unit && usual.idle_ms + usual.unrecorded_ms >= stepTotal(usual)) {
    return missing(`There are no steps. ${howToGetSteps}`);
  }
  const hasBoth = incident.count > 0 && incident.count < all.count;
  const name = clipped(unit, 30);
  const spacing = bars.length > 1 ? (bars.at(-1).at_ms - bars[0].at_ms) / Math.min(bars.length, 40) : 0;
  const showBar = (index) => page.showInTimeline(bars[index].at_ms, bars[index].at_ms + stepTotal(bars[index]));
  return [
    stepFigures(unit ? `${hasBoth ? "Usual" : "Mean"} ${name}` : "Recording", usual, isOfGpu),
    hasBoth && stepFigures("In the incident", incident, isOfGpu),
    bars.length > 1 && stepBars("Time of each step", bars.map((bar) => offset(bar.at_ms, spacing || 1)), bars, isOfGpu, showBar),
    note(unit ? ["Of ", el("b", clipped(unit, 80)), `, which ran ${counted(all.count, "time")} on one thread. `]
      : prose(`This is the whole recording. ${howToGetSteps} `),
    usual.count < all.count &&
      `The mean is of ${count(usual.count)}, without the incident${isScaled ? "" : " and any that were recorded only in part"}. `,
    isScaled && prose("Its parts are scaled up from the time that `max_overhead` did not leave out. "),
    bars[0]?.count > 1 && `Each bar is the mean of ${bars[0].count}. `,
    isOfGpu
      ? "Compute is kernels. Communication and data (a DataLoader, copies) count only while no kernel " +
        "computes. Idle is the rest, in which the GPU waits for the CPU."
      : "Compute is torch's ops. Data is waiting for a DataLoader. Communication counts only while no op " +
        "runs. The rest is Python code, and any other waiting."),
  ];
}

function recommendationsView(report, process) {
  const { rows } = process.recommendations;
  if (rows.length === 0) {
    return missing("In a usual step, nothing stands out in what was recorded of loading, communication, the GPU, garbage " +
      "collection and recompiling.");
  }
  return el("ol.advice", rows.map((row) => el("li", el("b", row.advice), el("div", row.evidence))));
}
