// What the GPUs did with their time, and the kernels.

function deviceBreakdown(device) {
  const communicationAlone = device.communication_ms - device.overlap_ms;
  const parts = [
    { label: "Compute", ms: device.compute_ms - device.overlap_ms, colour: "compute" },
    { label: "Overlap", ms: device.overlap_ms, colour: "extra2" },
    { label: "Communication", ms: communicationAlone, colour: "communication" },
    { label: "Memory", ms: device.busy_ms - device.compute_ms - communicationAlone, colour: "data" },
    { label: "Idle", ms: device.idle_ms, colour: "idle" },
  ];
  const share = (ms) => [exactDuration(ms), el("small", percent(ms, device.span_ms))];
  return el("div.device",
    el("h3", `GPU ${device.device}`),
    figures(["Span", exactDuration(device.span_ms)], ["Busy", share(device.busy_ms)],
      ["Compute", share(device.compute_ms), "compute"], ["Overlap", share(device.overlap_ms), "extra2"],
      ["Communication", share(device.communication_ms), "communication"],
      ["Memory", share(device.memory_ms), "data"], ["Idle", share(device.idle_ms), "idle"],
      device.unrecorded_ms > 0 && ["Not recorded", exactDuration(device.unrecorded_ms)]),
    stackedBar(parts));
}

function transferTable(rows, nameLabel) {
  return table(rows, [
    ...timingColumns(nameLabel), bytesColumn("Size", "bytes"),
    { label: "Rate", value: (row) => (row.total_ms ? (1e3 * row.bytes) / row.total_ms : 0), show: (rate) => `${bytes(rate)}/s` },
  ], { sortBy: "Total" });
}

function gpuErrors({ errors }) {
  return errors.rows.length > 0 && [el("h3", "Errors"), table(errors, [
    { label: "GPU", value: (row) => row.device, show: String },
    { label: "Xid", value: (row) => row.xid ?? 0, show: (xid) => (xid ? String(xid) : "") },
    textColumn("Error", "error"), textColumn("Usually at fault", "usually"), countColumn("Count"),
    { label: "Fatal", value: (row) => row.fatal, show: (fatal) => (fatal ? "yes" : "") },
  ])];
}

function hardwareCounters(report, process) {
  const trends = process.counters.rows.flatMap((counter) => {
    const [, device, name, unit] = counter.name.match(/^(GPU \d+) (.+) \((%|MiB\/s)\)$/) ?? [];
    return device ? [{ ...counter, device, name, unit }] : [];
  });
  const devices = [...new Set(trends.map((trend) => trend.device))];
  const chartOf = (device, unit) => {
    const some = trends.filter((trend) => trend.device === device && trend.unit === unit);
    const show = (value) => `${digits(value)}${unit === "%" ? "" : " "}${unit}`;
    return some.length > 0 && [
      figures(...some.map((trend) => [`${trend.name}, mean`, show(trend.sum / trend.count)])),
      trendChart(report, process, some, { show, isLine: true, height: 170 }),
    ];
  };
  return devices.length > 0 && [el("h3", "Hardware counters"),
    tabs(devices, (index) => ["%", "MiB/s"].map((unit) => chartOf(devices[index], unit))),
    note("These are of the whole device, with any other process that uses it.")];
}

function kernelsView(report, process) {
  const { gpu } = process;
  const gaps = gpu.gaps.rows.map((gap) =>
    note(`The GPU was not recorded for ${duration(gap.total_ms)}`, gap.name ? `: ${gap.name}.` : "."));
  if (gpu.kernel_count === 0 && gpu.transfers.rows.length === 0) {
    return [missing("No GPU work was recorded. contprof records it in any process that uses CUDA, unless `gpu=\"off\"`.",
      sourceStatus(process, "gpu")), gaps, gpuErrors(gpu), hardwareCounters(report, process)];
  }
  const namedMs = gpu.kernel_ms - gpu.whole_graph_ms;
  const computeMs = namedMs - gpu.communication_kernel_ms;
  return [
    gpuErrors(gpu),
    gpu.devices.rows.map(deviceBreakdown),
    gpu.devices.rows.length > 0 && note("The span runs from the first work to the last, less any time that was not ",
      "recorded. Work that runs side by side counts once. Overlap is communication during compute, and is part of both."),
    gaps,
    hardwareCounters(report, process),
    el("h3", "Kernels"),
    gpu.whole_graph_ms > 0 && note("Each launch of a graph counts as one compute kernel, and is left out of the Tensor ",
      "Core share. For the kernels inside, use ", el("code", "gpu=kernels"), "."),
    figures(["Kernels", count(gpu.kernel_count)], ["Kernel time", exactDuration(gpu.kernel_ms)],
      namedMs > 0 && ["Tensor Core share", percent(gpu.tensor_core_ms, namedMs)],
      gpu.communication_kernel_ms > 0 && ["Share without NCCL", percent(gpu.tensor_core_ms, computeMs)]),
    table(gpu.kernels, [
      ...timingColumns("Kernel", gpu.kernel_ms),
      { label: "Tensor Cores", hint: "Going by its name", value: (row) => row.tensor_cores, show: (uses) => (uses ? "yes" : "") },
    ], { sortBy: "Total" }),
    gpu.transfers.rows.length > 0 && [el("h3", "Copies and memsets"), transferTable(gpu.transfers, "Kind")],
    coverageNote(gpu, process, "kernels"),
  ];
}
