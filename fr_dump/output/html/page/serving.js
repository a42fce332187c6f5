// A request's life in an inference server, beside the engine's queue, batch and cache.

const LIFE_PHASES = {
  proxy: ["Before the server", "idle"],
  tokenise: ["Tokenising", "data"],
  sent: ["Sent to the engine", "idle"],
  grammar: ["Grammar", "extra1"],
  remote_kv: ["Waiting for its KV cache", "communication"],
  queued: ["Queued", "communication"],
  prefill: ["Prefill", "extra2"],
  decode: ["Decode", "compute"],
  preempted: ["Preempted", "alarm"],
  recompute: ["Computed again", "extra3"],
  paused: ["Paused", "unrecorded"],
  sending: ["Sending", "extra3"],
  unknown: ["Not recorded", "unrecorded"],
};

const ENGINE_COUNTERS = [
  ["queue_depth", "Queue depth", count],
  ["running_requests", "Batch size", count],
  ["kv_cache_usage", "KV-cache use", (share) => `${Math.round(100 * share)}%`],
];

function engineOf(report) {
  return report.processes.rows.find((process) =>
    process.engine && process.counters.rows.some((counter) => counter.name === "queue_depth"));
}

function lifeBar(life) {
  const parts = life.map(({ phase, ms }) => ({ label: LIFE_PHASES[phase][0], colour: LIFE_PHASES[phase][1], ms }));
  const totals = new Map();
  for (const { label, colour, ms } of parts) totals.set(label, [colour, ms + (totals.get(label)?.[1] ?? 0)]);
  return [
    figures(...[...totals].map(([label, [colour, ms]]) => [label, duration(ms), colour])),
    stackedBar(parts),
    note("The phases that the request went through in the explained time, from left to right."),
  ];
}

function servingView(report) {
  const engine = engineOf(report);
  const charts = ENGINE_COUNTERS.map(([name, title, show]) => {
    const counter = engine?.counters.rows.find((row) => row.name === name);
    if (!counter) return null;
    const since = { ...engine, begin_ms: counter.points[0][0] };
    return [el("h3", title), trendChart(report, since, [{ ...counter, name: title }], { show, isLine: true, height: 130 })];
  });
  return [report.explanation.life && lifeBar(report.explanation.life), charts];
}
