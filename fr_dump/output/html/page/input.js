// The waits for a DataLoader.

function inputView(report, process, page) {
  const { input, steps } = process;
  if (input.count === 0) {
    return missing("No wait for a batch was recorded. contprof records those for a `torch.utils.data.DataLoader`. " +
      "Time another loader with `contprof.span(\"load\")`.");
  }
  const copies = process.gpu.transfers.rows.filter((row) => row.name.includes("HtoD"));
  const pageable = copies.filter((row) => row.name.includes("Pageable"));
  const total = (rows) => sum(rows.map((row) => row.total_ms));
  const share = percent(steps.usual.loader_ms, stepTotal(steps.usual));
  return [
    figures(["Batches", count(input.count)], ["Median wait", duration(input.median)],
      ["Longest wait", duration(input.max)], ["All waits", exactDuration(input.sum)],
      [steps.unit ? `Share of a usual ${clipped(steps.unit, 30)}` : "Share of the recording", share],
      copies.length > 0 && ["Copies to the GPU",
        [duration(total(copies)), el("small", `${percent(total(pageable), total(copies))} from pageable memory`)]]),
    trendChart(report, process, [input], { show: duration, height: 190, onPick: ({ x, y }) => page.showInTimeline(x - y, x) }),
    note(input.in_process_ms > input.sum / 2
      ? prose("The DataLoader has `num_workers=0`, so each wait is the whole time to load a batch. ")
      : "The DataLoader has workers, so a wait means that they fell behind, or that an epoch began. ",
    steps.is_of_gpu && "The share leaves out waits during which the GPU had work. ",
    input.points.length < input.count && "Only the shortest and longest of each stretch of time are drawn."),
  ];
}
