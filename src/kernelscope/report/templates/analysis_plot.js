// Plots on a canvas. Each mark is drawn once a pixel, so a million of them cost little more than the loop.
const PALETTE = ["#3b7dd8", "#e8833a", "#2fa36b", "#d1495b", "#8e6bd0", "#b59a1c", "#22a5b8", "#d667b0", "#7f8c3a", "#9a6b4f"];
const colour = (index) => PALETTE[index % PALETTE.length];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function number(value) {
  if (value === null || value === undefined || Number.isNaN(value)) return "-";
  const small = value !== 0 && Math.abs(value) < 0.1;
  const digits = small ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: Math.abs(value) >= 1000 ? 0 : 2 };
  return value.toLocaleString("en-US", digits);
}

function time(ns, digits = 3) {
  if (ns === null || Number.isNaN(ns)) return "-";
  const [unit, scale] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, size]) => Math.abs(ns) >= size) ?? ["ns", 1];
  return `${Number((ns / scale).toPrecision(digits))} ${unit}`;
}

function ticks({ low, high, log }, count) {
  const found = [];
  if (log) {
    for (let power = Math.ceil(Math.log10(low)); 10 ** power <= high; power++) found.push(10 ** power);
    return found;
  }
  const rough = (high - low) / count, decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  for (let at = Math.ceil(low / step); at * step <= high && found.length < 50; at++) found.push(at * step + 0);
  return found;
}

const DOUBLE_CLICK_MS = 400;
// The new range, in shares of the present one.
const ZOOM_KEYS = {
  "+": [0.25, 0.75], "=": [0.25, 0.75], "-": [-0.5, 1.5], 0: [-Infinity, Infinity], ArrowLeft: [-0.25, 0.75], ArrowRight: [0.25, 1.25],
};

// `paint(plot)` calls `frame`, then `mark` for each item. `describe(item)` gives the tip's text.
class Plot {
  constructor(canvas, { paint, describe, pick, zoomed, zoomable = true }) {
    Object.assign(this, { canvas, paint, zoomed, range: null });
    const [tip, band] = ["tip", "band"].map((id) => document.getElementById(id));
    let pressed = null, picking;
    const within = (pixel) => Math.min(Math.max(pixel, this.left), this.right);
    const release = () => { pressed = null; tip.hidden = band.hidden = true; };
    canvas.onpointerdown = ({ button, offsetX, pointerId }) => {
      if (button) return;
      pressed = offsetX;
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointerup = ({ offsetX, offsetY }) => {
      const from = pressed, item = this.itemAt(offsetX, offsetY);
      release();
      clearTimeout(picking);
      if (from === null) return;
      if (zoomable && Math.abs(offsetX - from) > 5) {
        this.zoom(...[from, offsetX].sort((a, b) => a - b).map((pixel) => this.valueAt(within(pixel))));
      } else if (item >= 0 && pick) {
        // Only a zoomed plot has a use for a double click, whose first half must not pick.
        if (this.range) picking = setTimeout(() => pick(item), DOUBLE_CLICK_MS);
        else pick(item);
      }
    };
    canvas.ondblclick = () => { clearTimeout(picking); this.zoom(-Infinity, Infinity); };
    canvas.onpointercancel = canvas.onpointerleave = release;
    canvas.onpointermove = (event) => {
      const item = this.itemAt(event.offsetX, event.offsetY), dragging = zoomable && pressed !== null;
      const ends = [pressed, event.offsetX].map(within), box = canvas.getBoundingClientRect();
      [band.hidden, tip.hidden] = [!dragging, item < 0 && !dragging];
      if (tip.hidden) return;
      band.style.cssText = `left: ${box.left + Math.min(...ends)}px; width: ${Math.abs(ends[1] - ends[0])}px; top: ${box.top}px; height: ${box.height}px`;
      tip.textContent = dragging ? ends.map((x) => this.x.label(this.valueAt(x))).join(" to ") : describe(item);
      tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
      tip.style.top = `${event.clientY + 14}px`;
    };
    if (zoomable) {
      canvas.tabIndex = 0;
      canvas.onkeydown = (event) => {
        if (event.ctrlKey || event.metaKey || event.altKey || !ZOOM_KEYS[event.key]) return;
        event.preventDefault();
        const { low, high } = this.x, [from, to] = ZOOM_KEYS[event.key];
        this.zoom(low + (high - low) * from, low + (high - low) * to);
      };
    }
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  // A range that passes an end of the axis slides back, so panning keeps its width.
  zoom(low, high) {
    const width = high - low;
    if (width < 2) return;
    low = Math.max(Math.min(low, this.whole.high - width), this.whole.low);
    this.range = width < this.whole.high - this.whole.low ? { low, high: low + width } : null;
    this.zoomed?.();
    this.draw();
  }

  draw() { if (this.canvas.clientWidth) this.paint(this); }

  frame(height, x, y, left = 84) {
    const { canvas } = this, width = canvas.clientWidth, pen = canvas.getContext("2d");
    this.whole = x;
    x = { ...x, ...this.range };
    canvas.dataset.range = `${x.low} ${x.high}`;
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    const scale = ({ low, high, log }, from, to) => log
      ? (value) => from + (to - from) * Math.log(value / low) / Math.log(high / low)
      : (value) => from + (to - from) * (value - low) / (high - low);
    const right = width - 30, bottom = height - 42;
    Object.assign(this, { pen, x, width, height, left, right, items: new Int32Array(width * height).fill(-1) });
    [this.toX, this.toY] = [scale(x, left, right), scale(y, bottom, 12)];
    [pen.font, pen.textBaseline, pen.textAlign] = ["12px system-ui, sans-serif", "middle", "center"];
    const [rule, faint] = [themed("--rule"), themed("--faint")];
    const write = (text, ...place) => { pen.fillStyle = faint; pen.fillText(text, ...place); };
    const line = (...box) => { pen.fillStyle = rule; pen.fillRect(...box); };
    for (const at of ticks(x, width / 140).filter((value) => !x.whole || Number.isInteger(value))) {
      line(this.toX(at), 12, 1, bottom - 12);
      write(x.label(at), this.toX(at), bottom + 12);
    }
    write(x.title, (left + right) / 2, height - 12);
    pen.textAlign = "right";
    for (const at of y.ticks ?? ticks(y, 5)) {
      line(left, this.toY(at), right - left, 1);
      write(y.label(at), left - 8, this.toY(at), left - 10);
    }
    pen.beginPath();
    pen.rect(left, 0, right - left + 4, bottom + 4);
    pen.clip();
  }

  // Tells whether the pixel was free, and so whether the item needs drawing.
  mark(item, x, y, length = 1) {
    const row = (y | 0) * this.width, from = Math.max(x, this.left) | 0, to = Math.min(x + length, this.right + 1) | 0;
    if (!(to > from) || this.items[row + to - 1] !== -1) return false;
    this.items.fill(item, row + from, row + to);
    return true;
  }

  itemAt(x, y) {
    let best = -1, nearest = Infinity;
    for (let dy = -10; dy <= 10 && this.items; dy++) {
      for (let dx = -5; dx <= 5; dx++) {
        const item = this.items[(Math.round(y) + dy) * this.width + Math.round(x) + dx];
        if (item >= 0 && dx * dx + dy * dy < nearest) [best, nearest] = [item, dx * dx + dy * dy];
      }
    }
    return best;
  }

  valueAt(pixel) { return this.x.low + (this.x.high - this.x.low) * (pixel - this.left) / (this.right - this.left); }

  line(points, text, { dashed = false, align = "right", indent = 0 } = {}) {
    const { pen } = this, places = points.map(([x, y]) => [this.toX(x), this.toY(y)]);
    pen.strokeStyle = pen.fillStyle = themed("--faint");
    pen.setLineDash(dashed ? [5, 4] : []);
    pen.beginPath();
    places.forEach((place) => pen.lineTo(...place));
    pen.stroke();
    const [x, y] = align === "right" ? places.at(-1) : places[0];
    pen.save();
    pen.translate(x, y);
    pen.rotate(Math.atan2(places[1][1] - places[0][1], places[1][0] - places[0][0]));
    pen.textAlign = align;
    pen.fillText(text, align === "right" ? -4 - indent : 16 + indent, y < 22 ? 9 : -8);
    pen.restore();
  }
}
