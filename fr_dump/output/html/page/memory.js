// Memory over time and by op, and the other counters.

function memoryTrends(process) {
  return process.counters.rows.flatMap((counter) => {
    if (counter.name === "rss_bytes") return [{ ...counter, name: "Resident (RSS)", place: "Process" }];
    const [, place, what] = counter.name.match(/^(CPU|GPU \d+) (allocated_bytes|reserved_bytes|memory used \(MiB\))$/) ?? [];
    if (!place) return [];
    const name = { allocated_bytes: "Allocated by torch", reserved_bytes: "Reserved by torch" }[what];
    return [{ ...counter, place, name: name ?? "Used on the device", scale: name ? 1 : 2 ** 20 }];
  });
}

function memoryChart(report, process, trends) {
  const peak = (trend) => trend.max * (trend.scale ?? 1);
  const growth = (trend) => (trend.last - trend.first) * (trend.scale ?? 1);
  const change = (trend) => el("small", `${growth(trend) < 0 ? "−" : "+"}${bytes(Math.abs(growth(trend)))} over the window`);
  // Ticks are round in this unit.
  const unit = Math.max(...trends.map(peak)) >= 2 ** 31 ? 2 ** 30 : 2 ** 20;
  return [
    figures(...trends.map((trend) => [`${trend.name}, peak`, [bytes(peak(trend)), change(trend)]])),
    trendChart(report, process, trends, { show: bytes, isLine: true, unit, height: 190 }),
  ];
}

// It reaches back further than the window, in ever longer periods.
function historyView(report, process) {
  const { history, use, holders, sampled } = process.memory;
  const rows = history.rows;
  const last = rows.at(-1);
  const trend = (name, key, of = rows) => ({ name, points: of.map((row) => [row.ms, row[key]]), last: last[key] });
  const underLimit = rows.filter((row) => row.limit === last.limit);
  const trends = [trend("Own memory", "own")];
  if (rows.some((row) => row.workers > 0)) trends.push(trend("Workers", "workers"));
  // A limit that is far away would flatten the rest.
  if (last.used > last.limit / 2) trends.push(trend("Counted against the limit", "used", underLimit), trend("Limit", "limit", underLimit));
  const stepTimes = rows.flatMap((row, index) => {
    const before = rows[index - 1];
    return before && row.steps > before.steps + 1 ? [[row.ms, (row.ms - before.ms) / (row.steps - before.steps)]] : [];
  });
  const whole = { begin_ms: rows[0].ms, end_ms: last.ms };
  const unit = Math.max(...trends.map((one) => one.last)) >= 2 ** 31 ? 2 ** 30 : 2 ** 20;
  return [
    note(`At the end, ${use} was in use.`),
    trendChart(report, whole, trends, { show: bytes, isLine: true, unit, height: 190 }),
    holders && [el("h3", "Still held"),
      table(holders, [textColumn("Allocated in"), { label: "What", value: (row) => row.what, isText: true },
        bytesColumn("Size", "bytes")], { sortBy: "Size" }),
      note(`These are estimates for what was allocated in the ${duration(sampled.end_ms - sampled.begin_ms)} of sampling.`)],
    stepTimes.length > 1 && el("details", el("summary", "Mean step time over the same period"),
      trendChart(report, whole, [{ name: "Step", points: stepTimes, last: stepTimes.at(-1)[1] }], { show: duration, isLine: true, height: 150 })),
    el("h3", "In the window"),
  ];
}

function memoryView(report, process) {
  const trends = memoryTrends(process);
  const places = [...new Set(trends.map((trend) => trend.place))];
  const ops = process.operators.by_name.rows.filter((row) => row.allocated_bytes || row.freed_bytes);
  const net = { label: "Net", value: (row) => row.allocated_bytes - row.freed_bytes, show: bytes };
  return [
    process.memory && historyView(report, process),
    places.length === 0
      ? missing("Memory was not recorded. contprof records a process's resident memory, and the CUDA " +
        "allocator's once torch uses a GPU. `torch.profiler` needs `profile_memory=True`.")
      : tabs(places, (index) => memoryChart(report, process, trends.filter((trend) => trend.place === places[index]))),
    ops.length === 0
      ? missing("For memory by op, use `contprof.start(memory_by_op=True)`.")
      : [el("h3", "By op"), table({ rows: ops }, [textColumn("Op"), countColumn("Calls"),
        bytesColumn("Allocated", "allocated_bytes"), bytesColumn("Freed", "freed_bytes"), net], { sortBy: "Allocated" }),
      coverageNote(process.operators, process, "ops")],
  ];
}

function countersView(report, process) {
  const { rows, of } = process.counters;
  if (rows.length === 0) return missing("There are none. Add your own with `contprof.counter(\"queue_depth\", 7)`.");
  const isUnderMemory = (counter) => memoryTrends({ counters: { rows: [counter] } }).length > 0;
  const changing = rows.filter((counter) => counter.min < counter.max && !isUnderMemory(counter));
  const show = (counter) => (counter.name.endsWith("_bytes") ? bytes : digits);
  const column = (label, key) => ({ label, value: (row) => row[key], show: (value, row) => show(row)(value) });
  return [
    changing.length > 0 && tabs(changing.map((counter) => clipped(counter.name, 40)), (index) => [
      changing.length === 1 && el("h3", changing[0].name),
      trendChart(report, process, [changing[index]], { show: show(changing[index]), isLine: true, height: 170 }),
    ]),
    el("details", changing.length === 0 && { open: "" }, el("summary", "All counters"),
      table({ rows }, [textColumn("Counter"), column("First", "first"), column("Last", "last"),
        column("Lowest", "min"), column("Highest", "max")])),
    of > rows.length && note("There are more counters than this page holds."),
  ];
}
