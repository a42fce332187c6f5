// The timeline's frame: zooming, panning, and saying what it lacks.

const SHORTEST_VIEW_MS = 0.001;

class Timeline {
  constructor(report) {
    this.report = report;
    this.canvas = new TimelineCanvas(report, timelineTracks(report));
    const periods = [report.focus, ...report.processes.rows];
    this.whole = [Math.min(...periods.map((one) => one.begin_ms)), Math.max(...periods.map((one) => one.end_ms))];
    this.sheet = el("div", this.canvas.node);
    this.frame = el("div.timeline", { tabindex: 0, role: "img", "aria-label": "Timeline" }, this.sheet);
    this.status = el("output");
    this.leftOut = el("p.note");
    this.listen();
    this.showIncident();
  }

  view() {
    const button = (label, onclick, title = label) => el("button", { onclick, "aria-label": title }, label);
    return [
      el("div.tabs",
        button("+", () => this.zoom(0.5), "Zoom in"), button("−", () => this.zoom(2), "Zoom out"),
        this.report.subject && button(this.report.explanation.verdict === "healthy" ? "Slowest" : "Incident", () => this.showIncident()),
        button("All", () => this.show(...this.whole)), this.status),
      this.frame,
      this.canvas.tracks.some((track) => track.role === "state") &&
        el("p.legend", "A thread's state:", [...STATE_COLOURS].map(([name, colour]) => el("span", swatch(colour), name))),
      note("Drag to pan. Zoom with Ctrl and the wheel, by pinching, with W and S, or by double-clicking a ",
        "slice. Click a track's name to fold or unfold it. Times count from ",
        hasTrigger(this.report) ? "the trigger, the red line." : "the recording's end."),
      this.leftOut,
    ];
  }

  showIncident() {
    this.showAround(this.report.focus.begin_ms, this.report.focus.end_ms);
  }

  showAround(begin, end) {
    const margin = (end - begin) / 8;
    this.show(begin - margin, end + margin, true);
  }

  show(begin, end, isJump = false) {
    const { begin_ms: focusBegin, end_ms: focusEnd } = this.report.focus;
    const margin = Math.max((this.whole[1] - this.whole[0]) / 50, (focusEnd - focusBegin) / 8, SHORTEST_VIEW_MS);
    const [first, last] = [this.whole[0] - margin, this.whole[1] + margin];
    const length = Math.min(Math.max(end - begin, SHORTEST_VIEW_MS), last - first);
    this.canvas.begin = Math.max(first, Math.min((begin + end - length) / 2, last - length));
    this.canvas.end = this.canvas.begin + length;
    this.canvas.layOut(isJump);
    this.draw();
  }

  zoom(factor, x = this.canvas.width / 2) {
    const { begin, end } = this.canvas;
    const ms = this.canvas.msAt(x);
    const allowed = Math.max(factor, SHORTEST_VIEW_MS / (end - begin));
    this.show(ms - (ms - begin) * allowed, ms + (end - ms) * allowed);
  }

  pan(pixels) {
    const ms = this.canvas.msAt(pixels) - this.canvas.begin;
    this.show(this.canvas.begin + ms, this.canvas.end + ms);
  }

  draw() {
    const { canvas, frame } = this;
    this.sheet.style.height = `${canvas.fullHeight}px`;
    canvas.top = frame.scrollTop;
    if (frame.clientWidth > 0) canvas.draw(frame.clientWidth, Math.min(frame.clientHeight, canvas.fullHeight));
    Object.assign(frame.dataset, { beginMs: canvas.begin, endMs: canvas.end });
    this.status.textContent = `${duration(canvas.end - canvas.begin)} in view`;
    this.leftOut.replaceChildren(el("span", this.whatIsLeftOut()));
  }

  whatIsLeftOut() {
    const { timeline, focus, processes } = this.report;
    const shown = timeline.count - sum(this.canvas.tracks.map((track) => track.hidden));
    const distance = Math.max(0, focus.begin_ms - this.canvas.begin, this.canvas.end - focus.end_ms);
    const shortest = timeline.weight_left_out * (focus.end_ms - focus.begin_ms + distance);
    const tracksLeftOut = timeline.tracks.of - timeline.tracks.rows.length;
    const isPartial = processes.rows.some(({ operators }) =>
      !operators.has_detail || operators.covered_ms < operators.window_ms * 0.9999);
    return [
      isPartial && "Where the background is grey, the recording lacks the short ops and kernels. ",
      shown < timeline.of && [
        `The page holds ${count(shown)} of ${count(timeline.of)} slices. `,
        shortest > 0 && `In this view it may lack those under ${duration(shortest / timeline.favour)}, ` +
          `and on other threads those under ${duration(shortest)}. `,
        tracksLeftOut > 0 && `At least ${counted(tracksLeftOut, "track")} did not fit. `,
      ],
      processes.of > processes.rows.length && `It has ${processes.rows.length} of ${count(processes.of)} processes. `,
      (shown < timeline.of || processes.of > processes.rows.length) && prose("`fr-dump --to perfetto` gives everything."),
    ];
  }

  listen() {
    const { node } = this.canvas;
    new ResizeObserver(() => this.draw()).observe(this.frame);
    this.frame.onscroll = () => this.draw();
    this.frame.onkeydown = (event) => this.onKey(event);
    node.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    node.onpointerdown = (event) => {
      this.drag = { x: event.clientX, y: event.clientY, moved: 0 };
      node.setPointerCapture(event.pointerId);
    };
    node.onpointermove = (event) => (this.drag ? this.onDrag(event) : this.onHover(event));
    node.onpointerup = (event) => {
      if (this.drag?.moved < 4) this.onClick(event);
      this.drag = null;
    };
    node.onpointercancel = () => (this.drag = null);
    node.onpointerleave = hideTip;
    node.ondblclick = (event) => {
      const { slice } = this.canvas.at(event.offsetX, event.offsetY);
      if (slice) this.showAround(slice.start, slice.end);
    };
  }

  onKey(event) {
    const zoom = { w: 0.7, "+": 0.7, "=": 0.7, s: 1 / 0.7, "-": 1 / 0.7 }[event.key];
    const pan = { a: -80, ArrowLeft: -80, d: 80, ArrowRight: 80 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(zoom || pan)) return;
    event.preventDefault();
    if (zoom) this.zoom(zoom, this.pointerX);
    else this.pan(pan);
  }

  // A plain turn of the wheel is left to scroll. A pinch on a touchpad arrives with Ctrl.
  onWheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    hideTip();
    if (zooms) this.zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), event.offsetX);
    else this.pan(event.deltaX);
  }

  onDrag(event) {
    const [dx, dy] = [this.drag.x - event.clientX, this.drag.y - event.clientY];
    this.drag = { x: event.clientX, y: event.clientY, moved: this.drag.moved + Math.hypot(dx, dy) };
    hideTip();
    this.frame.scrollTop += dy;
    this.pan(dx);
  }

  onClick(event) {
    const { track, isLabel } = this.canvas.at(event.offsetX, event.offsetY);
    if (!isLabel) return this.onHover(event);
    track.isOpen = !track.isOpen;
    this.canvas.layOut();
    this.draw();
  }

  onHover(event) {
    this.pointerX = event.offsetX;
    const { slice, isLabel } = this.canvas.at(event.offsetX, event.offsetY);
    this.canvas.node.style.cursor = isLabel ? "pointer" : "grab";
    if (!slice) return hideTip();
    const { name, category, unfinished } = slice.kind;
    const time = `${duration(slice.end - slice.start)}${unfinished ? " and unfinished" : ""}`;
    showTip(event, el("b", name), `${category} · ${time} · from ${offset(slice.start, 0.001)}`, slice.args);
  }
}

function timelineView(report, page) {
  if (report.timeline.count === 0) {
    return missing("The recording has no ops, spans or samples. Start contprof before the work, " +
      "or run it under `contprof run`.");
  }
  page.timeline ??= new Timeline(report);
  return page.timeline.view();
}
