// The processes side by side, and one's collectives.

function ranksView(report, process) {
  const collectives = process.collectives.rows.length > 0 &&
    [el("h3", `Collectives of ${processName(process)}`), transferTable(process.collectives, "Call")];
  if (report.ranks.of < 2) {
    return [missing("This report is of one process. To see ranks side by side, give `fr-dump` the folder " +
      "with all their dumps or traces."), collectives];
  }
  const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || a.pid - b.pid;
  const rows = [...report.ranks.rows].sort(byRank);
  // One without steps has all its time in one bar, which would dwarf the rest.
  const { unit } = report.ranks.rows.find((row) => row.unit) ?? rows[0];
  const alike = rows.filter((row) => row.unit === unit);
  const mean = (label, key) => ({
    label, value: (row) => (row.unit === unit ? stepMean(row, key) : -1), show: (ms) => (ms < 0 ? "" : exactDuration(ms)),
  });
  return [
    stepBars("Mean step of each rank", alike.map(processName), alike),
    table({ rows, of: report.ranks.of }, [
      { label: "Process", isText: true, value: (row) => row.rank ?? Infinity, show: (_, row) => processName(row) },
      textColumn("Host", "host"),
      unit !== "" && { label: "Count", value: (row) => (row.unit === unit ? row.count : 0), show: count },
      mean(unit ? `Mean ${clipped(unit, 20)}` : "Recording"),
      ...stepPartsOf(alike).map((part) => mean(part.label, part.key)),
      rows.some((row) => row.collective_count > 0) && countColumn("Collectives", "collective_count"),
      rows.some((row) => row.gpu_span_ms > 0) && {
        label: "GPU busy", value: (row) => row.gpu_busy_ms / (row.gpu_span_ms || 1), show: (share) => percent(share, 1),
      },
      rows.some((row) => row.lost > 0) && countColumn("Lost events", "lost"),
    ], { first: 16 }),
    note("Ranks wait for the slowest inside their collectives, so a straggler is the one with the least communication."),
    collectives,
  ];
}
