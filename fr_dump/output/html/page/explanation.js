// The top of the page: what happened, and why.

// A stream or an imported trace has none, and its times count from its end.
function hasTrigger(report) {
  return !["stream", "import"].includes(report.trigger.kind);
}

function hasIncident(report) {
  return Boolean(report.subject) && report.explanation.verdict !== "healthy";
}

function explanationView(report) {
  const { explanation, trigger } = report;
  const process = report.processes.rows[0];
  const { findings } = explanation;
  const lost = sum(report.ranks.rows.map((row) => row.lost));
  const facts = [
    [process.program, process.host && `on ${process.host}`].filter(Boolean).join(" "),
    process.rank === undefined ? `pid ${process.pid}` : `rank ${process.rank}`,
    report.processes.of > 1 && `${count(report.processes.of)} processes`,
    trigger.time,
  ];
  return [
    el("p.facts", facts.filter(Boolean).join(" · ")),
    el(explanation.verdict === "slow" ? "h1" : "h1.sentence", explanation.summary || "Nothing stands out."),
    hasTrigger(report) && note(`Trigger: ${trigger.kind}`, trigger.reason && ` (${trigger.reason})`),
    ["slow", "slowdown"].includes(explanation.verdict) && explanation.subject && excessBar(explanation, findings),
    el("ol.findings", findings.map((finding, index) => findingCard(finding, index, explanation))),
    report.finding_count > findings.length &&
      note(prose(`${count(report.finding_count - findings.length)} more findings are in \`fr-dump --explain --json\`.`)),
    explanation.notes.map((line) => el("p.note.sentence", line)),
    process.left_out.rows.map((row) => note(`Left out of the recording: ${row.text}`)),
    process.warnings.rows.map((warning) => el("p.warning", `Warning: ${warning.text}`)),
    lost > 0 && note(`The recorder counted ${counted(lost, "lost event")}. `,
      el("a", { href: "#recording" }, "See which.")),
  ];
}

function findingColour(finding, index) {
  return finding.cause === "unknown" ? "unrecorded" : ["alarm", "data", "communication", "extra1", "extra2"][index % 5];
}

function excessBar(explanation, findings) {
  const parts = findings.map((finding, index) =>
    ({ label: finding.cause, ms: finding.ms, colour: findingColour(finding, index) }));
  const usual = { label: "usual", ms: explanation.usual_ms ?? 0, colour: "idle" };
  const all = [usual, ...parts].filter((part) => part.ms > 0);
  return [
    stackedBar(all, Math.max(explanation.subject.ms, sum(all.map((part) => part.ms)))),
    el("p.legend", all.map((part) => el("span", swatch(part.colour), `${part.label} ${duration(part.ms)}`))),
  ];
}

function codeLine(at) {
  const place = at.file ? ` ${at.file}${at.line ? `:${at.line}` : ""}` : "";
  return el("code", el("b", at.function), place);
}

function findingCard(finding, index, explanation) {
  const where = finding.where ?? {};
  const places = [
    where.function !== undefined && el("div", "in ", codeLine(where)),
    (where.callers ?? []).map((caller) => el("div", "from ", codeLine(caller))),
    where.via && el("div", "while it waited in ", codeLine(where.via)),
    where.op && el("div", "op ", el("code", where.op)),
  ];
  return el("li", { style: { borderLeftColor: `var(--${findingColour(finding, index)})` } },
    el("div.amount", finding.ms > 0 && duration(finding.ms)),
    el("div.body",
      el("p", el("span.tag", finding.cause),
        finding.rank !== null && el("span.tag", `rank ${finding.rank}`),
        finding.summary !== explanation.summary && finding.summary),
      el("div.places", places),
      el("ul", finding.evidence.split("\n").filter(Boolean).map((line) => el("li", line))),
      finding.advice && el("p.sentence", finding.advice)));
}
