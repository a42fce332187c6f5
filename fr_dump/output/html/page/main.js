// Puts the page together.

function main() {
  const report = JSON.parse(document.getElementById("report-data").textContent);
  const processes = report.processes.rows;
  const page = {
    process: processes[0],
    showInTimeline(begin, end) {
      this.timeline?.showAround(begin, end);
      document.getElementById("timeline").scrollIntoView();
    },
  };
  const views = [
    ["latency", "Latency", latencyView],
    ["timeline", "Timeline", () => timelineView(report, page)],
    ["flame", "Flame graph", flameView],
    ["overview", "Step time", overviewView],
    ["recommendations", "Recommendations", recommendationsView],
    ["operators", "Operators", operatorsView],
    ["kernels", "GPU kernels", kernelsView],
    ["memory", "Memory", memoryView],
    ["input", "Input pipeline", inputView],
    ["ranks", "Ranks", ranksView],
    ["counters", "Counters", countersView],
    ["recording", "Recording", recordingView],
  ];
  const [first] = report.explanation.findings;
  const leading = first?.bytes ? "memory" : { memory: "memory", nonfinite: "counters" }[first?.cause];
  if (report.explanation.life || engineOf(report)) views.unshift(["serving", "Request and engine", servingView]);
  if (leading) views.unshift(...views.splice(views.findIndex(([id]) => id === leading), 1));

  // A fault in one view should not cost the others.
  const contentOf = (view) => {
    try {
      return view(report, page.process, page);
    } catch (error) {
      console.error(error);
      return el("p.warning", `This view could not be drawn: ${error.message}`);
    }
  };
  const section = ([id, title, view]) => {
    const isOfOne = report.processes.of > 1 && !["serving", "timeline", "ranks"].includes(id);
    const heading = el("h2", title, isOfOne && el("small", processName(page.process)));
    const content = [contentOf(view)].flat(Infinity).filter(Boolean);
    const isEmpty = content.every((part) => part.classList?.contains("missing"));
    return el("section", { id }, isEmpty ? el("details.empty", el("summary", heading), content) : [heading, content]);
  };
  const render = () => {
    document.querySelector("main").replaceChildren(
      el("section", { id: "explanation" }, contentOf(explanationView)), ...views.map(section));
    tidyCharts();
    page.timeline?.draw();
  };

  const choose = (event) => {
    page.process = processes[event.target.selectedIndex];
    render();
  };
  document.querySelector("nav").append(el("div",
    processes.length > 1 && el("select", { onchange: choose, "aria-label": "Process" },
      processes.map((process) => el("option", clipped(processName(process), 40)))),
    el("a", { href: "#explanation" }, el("b", "contprof")),
    views.map(([id, title]) => el("a", { href: `#${id}` }, title))));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  render();
}
