// How long each request or step took, over the window.

function latencyView(report, process, page) {
  const trends = process.latencies.rows;
  if (trends.length === 0) {
    return missing("Nothing was timed. Put a request in `with contprof.span(\"request\"):`, or call " +
      "`contprof.step()` in a loop. Optimizer steps and served requests are timed by themselves.");
  }
  const render = (index) => {
    const trend = trends[index];
    const isExplained = process === report.processes.rows[0] && trend.name === report.subject?.name;
    const { begin_ms: begin, end_ms: end } = report.focus;
    const isSlowOne = ({ x, y }) => Math.abs(x - end) < 0.01 && Math.abs(y - (end - begin)) < 0.01;
    // It can be missing: a step that never ended, or one of too many.
    const lacksIt = isExplained && !trend.points.some(([x, y]) => isSlowOne({ x, y }));
    const points = lacksIt ? [...trend.points, [end, end - begin, report.subject.args]] : trend.points;
    return [
      figures(["Count", count(trend.count)], ["Median", duration(trend.median)],
        ["99th percentile", duration(trend.p99)], ["Longest", duration(trend.max)]),
      trendChart(report, process, [{ name: trend.name, points }], {
        show: duration,
        limitMs: isExplained ? report.subject.limit_ms : 0,
        highlight: isExplained && hasIncident(report) ? isSlowOne : undefined,
        onPick: ({ x, y }) => page.showInTimeline(x - y, x),
      }),
      note("Each dot is one ", el("b", clipped(trend.name, 80)), ", at its end. Click one to see it in the timeline.",
        trend.points.length < trend.count &&
          ` Of ${count(trend.count)}, only the fastest and slowest of each stretch of time are drawn.`,
        trend.count > 8192 && " The percentiles are of a sample."),
    ];
  };
  return [
    tabs(trends.map((trend) => clipped(trend.name, 40)), render),
    process.ranges.rows.length > 1 && el("details", el("summary", "All spans, steps and annotations"),
      table(process.ranges, timingColumns("Name"), { sortBy: "Total" })),
  ];
}
