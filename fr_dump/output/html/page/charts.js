// Charts over time, drawn by Chart.js.

const SERIES_COLOURS = ["compute", "communication", "data", "extra1", "extra2", "extra3"];

function chart(description, config, height = 220) {
  if (typeof Chart === "undefined") {
    return missing("This fr-dump was built without Chart.js 3 or later, so it draws no charts.");
  }
  Chart.defaults.color = themeColour("faint");
  Chart.defaults.borderColor = themeColour("grid");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  const canvas = el("canvas", { role: "img", "aria-label": description });
  const box = el("div.chart", { style: { height: `${height}px` } }, canvas);
  Object.assign(config.options, { animation: false, maintainAspectRatio: false });
  // It takes its size from the page, which it has yet to be put in.
  queueMicrotask(() => canvas.isConnected && new Chart(canvas, config));
  return box;
}

// Frees the charts that have left the page.
function tidyCharts() {
  if (typeof Chart === "undefined") return;
  for (const one of Object.values(Chart.instances)) {
    if (!one.canvas.isConnected) one.destroy();
  }
}

function timeAxis(begin, end) {
  const margin = Math.max(end - begin, 1) / 100;
  const callback = (ms, _, ticks) => offset(ms, ticks.length > 1 ? ticks[1].value - ticks[0].value : 1);
  return {
    type: "linear", min: begin - margin, max: end + margin,
    ticks: { callback, includeBounds: false, maxRotation: 0, autoSkipPadding: 16 },
  };
}

// Shades the explained range, and draws the trigger and a rule's limit as lines.
function incidentMarks(report, limitMs) {
  return {
    id: "incident",
    beforeDatasetsDraw({ ctx, chartArea: area, scales }) {
      const place = (ms) => Math.max(area.left, Math.min(area.right, scales.x.getPixelForValue(ms)));
      ctx.save();
      ctx.fillStyle = ctx.strokeStyle = themeColour("alarm");
      if (hasIncident(report)) {
        const left = place(report.focus.begin_ms);
        ctx.globalAlpha = 0.1;
        ctx.fillRect(left, area.top, place(report.focus.end_ms) - left, area.height);
        ctx.globalAlpha = 1;
      }
      const x = scales.x.getPixelForValue(0);
      if (hasTrigger(report) && x >= area.left && x <= area.right) {
        ctx.fillRect(x - 0.5, area.top, 1, area.height);
        ctx.textAlign = "right";
        ctx.fillText("trigger", Math.max(x + 2, area.left + 40), area.top - 5);
      }
      const y = scales.y.getPixelForValue(limitMs);
      if (limitMs > 0 && y >= area.top && y <= area.bottom) {
        ctx.setLineDash([4, 4]);
        ctx.beginPath();
        ctx.moveTo(area.left, y);
        ctx.lineTo(area.right, y);
        ctx.stroke();
        ctx.textAlign = "left";
        ctx.fillText(`limit ${duration(limitMs)}`, area.left + 4, y - 5);
      }
      ctx.restore();
    },
  };
}

function chartLegend(isShown) {
  return { display: isShown, position: "bottom", labels: { boxWidth: 10, boxHeight: 10 } };
}

// Each trend has a name and points, and may have a `scale` for its values. `show` formats a value.
function trendChart(report, process, trends, { show, isLine = false, limitMs, onPick, height, unit = 1, highlight }) {
  const datasets = trends.map((trend, index) => {
    const colour = themeColour(SERIES_COLOURS[index % SERIES_COLOURS.length]);
    const data = trend.points.map(([x, y, args]) => ({ x, y: (y * (trend.scale ?? 1)) / unit, args }));
    // A counter keeps its value until it is recorded again.
    if (isLine) data.push({ x: process.end_ms, y: (trend.last * (trend.scale ?? 1)) / unit });
    const radius = isLine ? 0 : data.length > 400 ? 1.5 : 3;
    const isMarked = (context) => Boolean(context.raw && highlight?.(context.raw));
    const paint = highlight ? (context) => (isMarked(context) ? themeColour("alarm") : colour) : colour;
    return {
      label: clipped(trend.name, 60), data, showLine: isLine, stepped: true, borderWidth: isLine ? 1.5 : 0,
      borderColor: colour, backgroundColor: paint, clip: false, pointHoverRadius: 6,
      pointRadius: (context) => (isMarked(context) ? 6 : radius),
    };
  });
  const label = ({ raw, dataset }) =>
    [`${dataset.label}: ${show(raw.y * unit)}`, raw.args, `at ${offset(raw.x, 1)}`].filter(Boolean);
  // A long start-up would squeeze the dots together.
  const begin = isLine ? process.begin_ms : Math.min(report.focus.begin_ms, ...trends.map((trend) => trend.points[0][0]));
  const pick = (_, [hit]) => hit && onPick?.(datasets[hit.datasetIndex].data[hit.index]);
  return chart(`${datasets.map((one) => one.label).join(", ")} over time`, {
    type: "scatter",
    data: { datasets },
    plugins: [incidentMarks(report, limitMs)],
    options: {
      layout: { padding: { top: 18, right: 8 } },
      interaction: { mode: "nearest", intersect: false },
      onClick: pick,
      scales: {
        x: timeAxis(Math.max(begin, process.begin_ms), process.end_ms),
        y: { beginAtZero: true, ticks: { maxTicksLimit: 6, callback: (value) => show(value * unit) } },
      },
      plugins: { legend: chartLegend(datasets.length > 1), tooltip: { displayColors: false, callbacks: { label } } },
    },
  }, height);
}

// Stacked bars of durations. Each of `parts` has a label, a colour and a value for each bar.
function barChart(description, labels, parts, onPick) {
  const datasets = parts.map((part) => ({
    label: part.label, data: part.values, backgroundColor: themeColour(part.colour),
    categoryPercentage: 1, barPercentage: labels.length > 100 ? 1 : 0.85, maxBarThickness: 64,
  }));
  const label = ({ raw, dataset }) => `${dataset.label}: ${duration(raw)}`;
  return chart(description, {
    type: "bar",
    data: { labels, datasets },
    options: {
      interaction: { mode: "index", intersect: false },
      onClick: (_, [hit]) => hit && onPick?.(hit.index),
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 24 } },
        y: { stacked: true, ticks: { maxTicksLimit: 6, callback: duration } },
      },
      plugins: { legend: chartLegend(true), tooltip: { callbacks: { label } } },
    },
  }, 240);
}
