// The processes side by side, and one's collectives.

// `which` is "usual" or "incident".
function ranksSideBySide(report, which) {
  const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || a.pid - b.pid;
  const rows = [...report.ranks.rows].sort(byRank);
  // One without steps has all its time in one bar, which would dwarf the rest.
  const { unit } = report.ranks.rows.find((row) => row.unit) ?? rows[0];
  const isAlike = (row) => row.unit === unit && row[which].count > 0;
  const alike = rows.filter(isAlike);
  const times = alike.map((row) => row[which]);
  const isOfGpu = alike.some((row) => row.gpu_span_ms > 0);
  const mean = (label, key) => ({
    label, value: (row) => (isAlike(row) ? stepMean(row[which], key) : -1), show: (ms) => (ms < 0 ? "" : exactDuration(ms)),
  });
  return [
    stepBars("Mean step of each rank", alike.map(processName), times, isOfGpu),
    table({ rows, of: report.ranks.of }, [
      { label: "Process", isText: true, value: (row) => row.rank ?? Infinity, show: (_, row) => processName(row) },
      textColumn("Host", "host"),
      unit !== "" && { label: "Count", value: (row) => (isAlike(row) ? row[which].count : 0), show: count },
      mean(unit ? `Mean ${clipped(unit, 20)}` : "Recording"),
      ...stepPartsOf(times, isOfGpu).map((part) => mean(part.label, part.key)),
      which === "usual" && rows.some((row) => row.collective_count > 0) && countColumn("Collectives", "collective_count"),
      which === "usual" && rows.some((row) => row.gpu_span_ms > 0) && {
        label: "GPU busy", value: (row) => row.gpu_busy_ms / (row.gpu_span_ms || 1), show: (share) => percent(share, 1),
      },
      rows.some((row) => row.lost > 0) && countColumn("Lost events", "lost"),
    ], { first: 16 }),
  ];
}

function ranksView(report, process) {
  const collectives = process.collectives.rows.length > 0 &&
    [el("h3", `Collectives of ${processName(process)}`), transferTable(process.collectives, "Call")];
  if (report.ranks.of < 2) {
    return [missing("This report is of one process. To see ranks side by side, give `fr-dump` the folder " +
      "with all their dumps or traces."), collectives];
  }
  const hasBoth = report.ranks.rows.some((row) => row.incident.count > 0);
  const choices = hasBoth ? [["In the incident", "incident"], ["Usually", "usual"]] : [["Usually", "usual"]];
  return [
    tabs(choices.map(([label]) => label), (index) => ranksSideBySide(report, choices[index][1])),
    note("Ranks wait for the slowest inside their collectives, so a straggler is the one with the least communication."),
    collectives,
  ];
}
