// torch's ops, by name and by input shape.

function operatorTable(operators, rows, isByShape) {
  const hasGpu = rows.rows.some((row) => row.gpu_ms > 0);
  return table(rows, [
    textColumn("Op"),
    isByShape && { ...textColumn("Input shapes", "shapes"), show: (shapes, row) => [shapes, el("small", row.types)] },
    countColumn("Calls"),
    timeColumn(hasGpu ? "Self CPU" : "Self", "self_ms", { whole: operators.self_ms, hint: "On the CPU, without the ops inside it" }),
    timeColumn(hasGpu ? "Total CPU" : "Total", "total_ms", { hint: "On the CPU, with the ops inside it" }),
    meanColumn(),
    timeColumn("Longest", "max_ms"),
    hasGpu && timeColumn("GPU", "gpu_ms", { hint: "The GPU work that it launched itself" }),
    hasGpu && {
      label: "Tensor Cores", hint: "Their share of its GPU time",
      value: (row) => (row.gpu_ms ? row.tensor_core_ms / row.gpu_ms : 0),
      show: (share) => (share ? percent(share, 1) : ""),
    },
  ], { sortBy: hasGpu ? "GPU" : "Self" });
}

function operatorsView(report, process) {
  const { operators } = process;
  if (operators.count === 0 && operators.recorded_share < 1) {
    return missing("No torch op was recorded. ", budgetSentence(operators));
  }
  if (operators.count === 0) {
    return missing("No torch op was recorded. contprof records them in any process that has " +
      "imported torch.", sourceStatus(process, "torch"));
  }
  const byShape = () => (operators.by_shape.rows.length > 0
    ? operatorTable(operators, operators.by_shape, true)
    : missing("Shapes were not recorded. Use `contprof.start(shapes=True)` or `CONTPROF_SHAPES=1`, " +
      "or `record_shapes=True` in `torch.profiler`."));
  return [
    figures(["Calls", count(operators.count)], ["Time in ops", exactDuration(operators.self_ms)]),
    tabs(["By name", "By input shape"], (index) =>
      (index ? byShape() : operatorTable(operators, operators.by_name, false))),
    coverageNote(operators, process, "ops"),
  ];
}
