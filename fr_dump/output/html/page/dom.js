// Builds elements. Text only ever becomes text nodes, so nothing from a recording is markup.

// el("p.note", {title: "why"}, "text", child, [more, children]). Empty children are skipped.
function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (part instanceof Node || typeof part !== "object") node.append(part);
    else setProperties(node, part);
  }
  return node;
}

function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
}

// For our own sentences, in which `this` is code.
function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));
}

function note(...parts) {
  return el("p.note", parts);
}

// Stands in for a view that has no data.
function missing(text, ...more) {
  return el("p.missing", prose(text), more);
}

// Figures with their labels: [label, text, colour?].
function figures(...items) {
  const shown = items.filter(Boolean).map(([label, text, colour]) =>
    el("div", el("dt", colour && swatch(colour), label), el("dd", text)));
  return el("dl.figures", shown);
}

function swatch(colour) {
  return el("span.swatch", { style: { background: `var(--${colour})` } });
}

// One bar of parts: {label, ms, colour}.
function stackedBar(parts, whole = sum(parts.map((part) => part.ms))) {
  const pieces = parts.filter((part) => part.ms > 0).map((part) => el("span", {
    title: `${part.label}: ${duration(part.ms)}`,
    style: { width: `${(100 * part.ms) / whole}%`, background: `var(--${part.colour})` },
  }));
  return el("div.stacked", pieces);
}

// Buttons that choose what `render(index)` shows below them.
function tabs(labels, render, first = 0) {
  const body = el("div");
  const choose = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    body.replaceChildren(el("div", render(chosen)));
    tidyCharts();
  };
  const buttons = labels.map((label, index) =>
    el("button", { title: label, onclick: () => choose(index) }, label));
  body.append(el("div", render(first)));
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === first));
  return [labels.length > 1 && el("div.tabs", buttons), body];
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function showTip(event, ...lines) {
  const tip = document.querySelector(".tip") ?? document.body.appendChild(el("div.tip"));
  tip.replaceChildren(...lines.filter(Boolean).map((line) => el("div", line)));
  tip.hidden = false;
  const below = event.clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below ? event.clientY + 16 : event.clientY - tip.offsetHeight - 8}px`;
}

function hideTip() {
  document.querySelector(".tip")?.setAttribute("hidden", "");
}
