// What the recording holds and has lost, and what the page leaves out.

// Why a source was off, as a sentence.
function sourceStatus(process, name) {
  const source = process.sources.rows.find((row) => row.name === name);
  return source && source.status !== "on" && ` Here, ${name} is ${source.status.replace(/\.?$/, ".")}`;
}

function recordingView(report, process) {
  const { operators, lost } = process;
  const { processes } = report;
  return [
    figures(["Held", duration(operators.window_ms)],
      ["Held in detail", duration(operators.has_detail ? operators.covered_ms : 0)],
      process.buffer > 0 && ["Buffer", bytes(process.buffer)],
      process.buffer_for_window > process.buffer && ["Buffer for the whole window", bytes(process.buffer_for_window)]),
    process.warnings.rows.map((warning) => el("p.warning", `Warning: ${warning.text}`)),
    lost.rows.length === 0 ? el("p", "Nothing was lost.")
      : table(lost, [textColumn("Loss"), textColumn("Meaning", "meaning"), countColumn("Count")], { first: 40 }),
    operators.recorded_share < 1 && note(budgetSentence(operators)),
    process.left_out.rows.map((row) => note(`Left out: ${row.text}`)),
    process.names_moved_to_detail > 0 &&
      note("Some spans were so frequent that the short ones are held only for the time that is held in detail."),
    process.sources.rows.length > 0 &&
      table(process.sources, [textColumn("Source"), textColumn("Status", "status")], { first: 40 }),
    process.clock_note && note(`Times are ${process.clock_note}.`),
    processes.of > processes.rows.length && note(`Of ${count(processes.of)} processes, this page has the views of `,
      `${processes.rows.length}. For another's, make a report from its file.`),
    report.is_squeezed && note("To stay under 5 MB, this page has fewer rows and slices and shorter names than usual."),
    note(`Made by ${report.made_by} from `, el("code", process.file), `, of pid ${process.pid}`,
      process.host && ` on ${process.host}`, "."),
  ];
}
