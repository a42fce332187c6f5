// The flame graph: where the slow span's samples fell, against its healthy peers'.

const FLAME_ROW_HEIGHT = 19;

function flameTree({ rows }) {
  const nodes = rows.map((row) => ({ healthy_ms: 0, ...row, children: [] }));
  for (const node of nodes.slice(1)) {
    node.caller = nodes[node.parent];
    node.caller.children.push(node);
  }
  return nodes[0];
}

// `key` names the time that gives the widths.
function flameGraph(root, key, compares) {
  const sheet = el("div");
  const mostChange = Math.max(Math.abs(root.ms - root.healthy_ms), root[key] / 10);

  const frame = (node, depth, left, width) => {
    const change = compares ? node.ms - node.healthy_ms : 0;
    const strength = Math.round(85 * Math.min(1, Math.sqrt(Math.abs(change) / mostChange)));
    const base = compares ? "var(--unchanged)" : "var(--frame)";
    const label = node === root ? `all: ${duration(root[key])}` : node.label;
    const tip = compares
      ? `slow ${duration(node.ms)} · healthy ${duration(node.healthy_ms)} · ${change < 0 ? "−" : "+"}${duration(Math.abs(change))}`
      : `${duration(node.ms)} · ${percent(node.ms, root.ms)}`;
    const box = el("div.frame", {
      style: { top: `${depth * FLAME_ROW_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` },
      onclick: () => zoomTo(node),
      onpointermove: (event) => showTip(event, el("b", label), tip),
      onpointerleave: hideTip,
    }, width > 0.015 && label);
    box.style.background = `color-mix(in srgb, var(--${change > 0 ? "alarm" : "compute"}) ${strength}%, ${base})`;
    return box;
  };

  function zoomTo(chosen) {
    const callers = [];
    for (let node = chosen.caller; node; node = node.caller) callers.unshift(node);
    const frames = callers.map((node, depth) => frame(node, depth, 0, 1));
    let deepest = 0;
    const place = (node, depth, left) => {
      const width = node[key] / chosen[key];
      if (!(width >= 0.001)) return;
      deepest = Math.max(deepest, depth);
      frames.push(frame(node, depth, left, width));
      for (const child of [...node.children].sort((a, b) => b[key] - a[key])) {
        place(child, depth + 1, left);
        left += child[key] / chosen[key];
      }
    };
    place(chosen, callers.length, 0);
    sheet.style.height = `${(deepest + 1) * FLAME_ROW_HEIGHT}px`;
    sheet.replaceChildren(...frames);
    hideTip();
  }

  zoomTo(root);
  return el("div.flame", sheet);
}

// Without samples, the timeline's ranges make a tree of the same form.
function flameOfSlices(tracks, slow, peers) {
  const rows = [{ parent: 0, label: "", ms: 0, healthy_ms: 0 }];
  const children = new Map();
  const within = (slice, period) =>
    Math.max(0, Math.min(slice.end, period.end_ms) - Math.max(slice.start, period.begin_ms));
  const childOf = (parent, label) => {
    const key = `${parent} ${label}`;
    if (!children.has(key)) children.set(key, rows.push({ parent, label, ms: 0, healthy_ms: 0 }) - 1);
    return children.get(key);
  };
  for (const track of tracks) {
    const top = childOf(0, track.label);
    const nodes = new Map();
    track.rows.forEach((row, depth) => {
      const above = track.rows[depth - 1];
      for (const slice of row) {
        const caller = above?.[firstFrom(above, (slice.start + slice.end) / 2)];
        const parent = caller?.start <= slice.start ? nodes.get(caller) : top;
        nodes.set(slice, childOf(parent, slice.kind.name));
        const healthy = sum(peers.map((peer) => within(slice, peer))) / (peers.length || 1);
        for (const index of parent === top ? [nodes.get(slice), top, 0] : [nodes.get(slice)]) {
          rows[index].ms += within(slice, slow);
          rows[index].healthy_ms += healthy;
        }
      }
    });
  }
  return { rows, of: rows.length };
}

function flamesWithoutSamples(report, process, page) {
  const index = report.processes.rows.indexOf(process);
  const tracks = (page.timeline?.canvas.tracks ?? []).filter((track) =>
    track.process === index && ["thread", "stack", "stream"].includes(track.role) &&
    track.rows[0].some((slice) => slice.kind.category !== "imported"));
  // The peers would lack more of their short slices than the slow span does.
  const isWhole = report.timeline.count === report.timeline.of;
  const peers = (isWhole && report.subject?.peers.rows) || [];
  const none = { rows: [{ ms: 0 }] };
  return {
    own: report.subject ? flameOfSlices(tracks, report.focus, peers) : none,
    others: none,
    all: flameOfSlices(tracks, process, []),
    peer_count: peers.length,
  };
}

function flameView(report, process, page) {
  const hasSamples = process.flames.all.rows[0].ms > 0;
  const { own, others, all, peer_count: peers } = hasSamples ? process.flames : flamesWithoutSamples(report, process, page);
  const choices = [
    [report.explanation.verdict === "healthy" ? "Slowest" : "Slow", own, "ms"],
    peers > 0 && ["Healthy", own, "healthy_ms"],
    ["Other threads meanwhile", others, "ms"],
    ["Whole recording", all, "ms"],
  ].filter((choice) => choice && choice[1].rows[0][choice[2]] > 0);
  const noSamples = !hasSamples && missing(
    choices.length > 0 ? "There are no Python stacks, so this is of the timeline's ranges. " : "There are no Python stacks. ",
    prose("contprof samples them unless `sample_hz=0`."), sourceStatus(process, "python"));
  if (choices.length === 0) return noSamples;
  const name = () => el("b", clipped(report.subject.name, 80));
  const meaning = (tree) => {
    if (tree === all) return "All of the recording, by thread.";
    if (peers === 0) return ["The time of the slow ", name(), ", with no healthy one to compare."];
    return ["Red frames took longer during the slow ", name(), ` than during ${peers > 1 ? `the mean of ${count(peers)} healthy ones` : "a healthy one"}, and blue frames less.`];
  };
  return [noSamples, tabs(choices.map(([label]) => label), (index) => {
    const [, tree, key] = choices[index];
    return [
      flameGraph(flameTree(tree), key, peers > 0 && tree !== all),
      note(meaning(tree), " Callers are above. Click a frame to widen it.",
        tree.of > tree.rows.length && ` The ${count(tree.of - tree.rows.length)} narrowest frames are left out.`),
    ];
  })];
}
