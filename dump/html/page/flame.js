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
      style: { top: `${depth * FLAME_ROW_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%`, background: base },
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

function flameView(report, process) {
  const { own, others, peer_count: peers } = process.flames;
  const isOfSpan = Boolean(report.subject) && process === report.processes.rows[0];
  const compares = isOfSpan && peers > 0;
  const choices = [
    [isOfSpan ? "Slow" : "All time", own, "ms"],
    compares && ["Healthy", own, "healthy_ms"],
    [isOfSpan ? "Other threads meanwhile" : "On a CPU", others, "ms"],
  ].filter((choice) => choice && choice[1].rows[0][choice[2]] > 0);
  if (choices.length === 0) {
    return missing(`No Python stack was sampled${isOfSpan ? " in this time" : ""}. contprof takes \`sample_hz\` ` +
      "samples a second, 100 unless it is told otherwise. A `torch.profiler` trace has none.", sourceStatus(process, "python"));
  }
  const name = isOfSpan && el("b", clipped(report.subject.name, 80));
  const meaning = compares
    ? ["Red frames took longer in the slow ", name, ` than in the mean of ${count(peers)} healthy ones, and blue frames less.`]
    : isOfSpan ? ["The samples taken during this ", name, ". There is no healthy one to compare it with."]
      : "All samples of the recording, by thread.";
  return tabs(choices.map(([label]) => label), (index) => {
    const [, tree, key] = choices[index];
    return [
      flameGraph(flameTree(tree), key, compares),
      note(meaning, " Callers are above. Click a frame to widen it.",
        tree.of > tree.rows.length && ` The ${count(tree.of - tree.rows.length)} narrowest frames are left out.`),
    ];
  });
}
