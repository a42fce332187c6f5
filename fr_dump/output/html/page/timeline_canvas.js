// Draws the visible part of the timeline, and finds what is at a point.

const AXIS_HEIGHT = 22;
const LABEL_HEIGHT = 20;
const ROW_HEIGHT = 17;

class TimelineCanvas {
  constructor(report, tracks) {
    this.report = report;
    this.tracks = tracks;
    this.node = el("canvas");
    this.begin = 0;
    this.end = 1;
    this.top = 0;
    this.width = 1;
  }

  // An open track has the rows that the view needs. A closed one draws the rest over its last.
  // Tracks that shrank during a drag or a zoom would move from under the pointer.
  layOut(mayShrink) {
    const isInView = (row) => row[firstFrom(row, this.begin)]?.start <= this.end;
    let y = AXIS_HEIGHT;
    for (const track of this.tracks) {
      track.depth = Math.max(mayShrink ? 1 : track.depth, track.rows.findLastIndex(isInView) + 1);
      track.y = y;
      track.lastRow = Math.min(track.depth, track.isOpen ? Infinity : track.closedDepth) - 1;
      track.height = LABEL_HEIGHT + ROW_HEIGHT * (track.lastRow + 1) + 3;
      y += track.height;
    }
    this.fullHeight = y;
  }

  x(ms) {
    return ((ms - this.begin) / (this.end - this.begin)) * this.width;
  }

  msAt(x) {
    return this.begin + (x / this.width) * (this.end - this.begin);
  }

  // The track there, with `isLabel`, or with the `slice` if there is one.
  at(x, canvasY) {
    const y = canvasY + this.top;
    const track = canvasY > AXIS_HEIGHT && this.tracks.find((one) => y >= one.y && y < one.y + one.height);
    if (!track) return {};
    const index = Math.floor((y - track.y - LABEL_HEIGHT) / ROW_HEIGHT);
    if (index < 0) return { track, isLabel: true };
    for (const slack of [0, 2]) {
      for (const row of index < track.lastRow ? [track.rows[index]] : track.rows.slice(track.lastRow).reverse()) {
        const slice = row[firstFrom(row, this.msAt(x - slack))];
        if (slice?.start <= this.msAt(x + slack)) return { track, slice };
      }
    }
    return { track };
  }

  draw(width, height) {
    Object.assign(this, { width, height, colours: new Map() });
    Object.assign(this.node, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this.node.style, { width: `${width}px`, height: `${height}px` });
    const context = (this.context = this.node.getContext("2d"));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    for (const track of this.tracks) {
      const y = track.y - this.top;
      if (y < height && y + track.height > 0) this.drawTrack(track, y);
    }
    this.drawAxis();
  }

  paint(colour) {
    if (!this.colours.has(colour)) this.colours.set(colour, themeColour(colour));
    this.context.fillStyle = this.colours.get(colour);
    return this.context;
  }

  drawTrack(track, y) {
    this.drawHoles(this.report.processes.rows[track.process], y, track.height);
    this.paint("grid").fillRect(0, y, this.width, 1);
    const arrow = track.rows.length < 2 ? "" : track.isOpen ? "▾ " : "▸ ";
    this.paint("faint").fillText(arrow + track.label, 6, y + LABEL_HEIGHT / 2 + 1);
    track.rows.forEach((row, index) => {
      const rowY = y + LABEL_HEIGHT + Math.min(index, track.lastRow) * ROW_HEIGHT;
      if (rowY < this.height && rowY + ROW_HEIGHT > 0) this.drawRow(row, rowY);
    });
  }

  // Without this, a stretch whose short ops are gone would look idle.
  drawHoles(process, y, height) {
    if (!process) return;
    let from = -Infinity;
    const whole = process.operators.has_detail ? process.whole.rows : [];
    for (const period of [...whole, { begin_ms: Infinity }]) {
      const left = Math.max(0, this.x(from));
      const right = Math.min(this.width, this.x(period.begin_ms));
      if (right > left) this.paint("hole").fillRect(left, y, right - left, height);
      from = period.end_ms;
    }
  }

  drawRow(row, y) {
    let drawnTo = -1;
    for (let i = firstFrom(row, this.begin); i < row.length && row[i].start <= this.end; i += 1) {
      const { kind, start, end } = row[i];
      const left = Math.max(this.x(start), 0);
      const width = Math.min(this.x(end), this.width) - left;
      if (left + width < drawnTo) continue;
      drawnTo = left + Math.max(width, 1);
      if (width > 3) this.paint("panel").fillRect(left - 1, y, width + 1, ROW_HEIGHT - 1);
      this.paint(kind.colour).fillRect(left, y, width > 3 ? width - 1 : Math.max(width, 1), ROW_HEIGHT - 1);
      if (width < 28) continue;
      const context = this.paint("on-colour");
      context.save();
      context.beginPath();
      context.rect(left, y, width - 3, ROW_HEIGHT);
      context.clip();
      const label = kind.category === "span" && row[i].args ? `${kind.name} ${row[i].args}` : kind.name;
      context.fillText(label.slice(0, width / 4), left + 3, y + ROW_HEIGHT / 2);
      context.restore();
    }
  }

  drawAxis() {
    this.paint("panel").fillRect(0, 0, this.width, AXIS_HEIGHT);
    const { subject, focus } = this.report;
    if (subject) {
      const left = Math.max(0, this.x(focus.begin_ms));
      const right = Math.min(this.width, this.x(focus.end_ms));
      if (right >= left) this.paint("alarm").fillRect(left, AXIS_HEIGHT - 3, Math.max(right - left, 1), 3);
    }
    const least = ((this.end - this.begin) * 100) / this.width;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
    const first = Math.ceil(this.begin / step);
    for (let i = 0; i <= this.width / 100; i += 1) {
      const ms = (first + i) * step;
      this.paint("faint").fillRect(this.x(ms), 4, 1, AXIS_HEIGHT - 7);
      this.context.fillText(offset(ms, step), this.x(ms) + 4, AXIS_HEIGHT / 2 - 1);
    }
    if (hasTrigger(this.report)) this.paint("alarm").fillRect(this.x(0) - 0.5, 0, 1, this.height);
  }
}
