const byId = (id) => document.getElementById(id);
const copyOf = (id) => byId(id)?.content.cloneNode(true);

// All text goes in as text nodes, so a kernel's name can never be markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function table(headings, rows) {
  const cell = (tag, content, column) => make(tag, { className: headings[column].startsWith(">") ? "number" : "" }, content);
  const head = make("tr", {}, ...headings.map((text, column) => cell("th", text.replace(/^>/, ""), column)));
  const body = rows.map((row) => make("tr", {}, ...row.map((content, column) => cell("td", content, column))));
  return make("table", {}, make("thead", {}, head), make("tbody", {}, ...body));
}

function activate(row, action) {
  row.tabIndex = 0;
  row.onclick = action;
  // A handler that returns false would cancel the key.
  row.onkeydown = (event) => { if (event.key === "Enter") action(); };
}

async function inflate(text) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function unpack({ rising, bytes }) {
  const planes = await inflate(bytes), size = rising ? 8 : 4, count = planes.length / size;
  const joined = new Uint8Array(planes.length);
  for (let place = 0; place < size; place++) {
    for (let at = 0; at < count; at++) joined[at * size + place] = planes[place * count + at];
  }
  const values = new (rising ? Float64Array : Float32Array)(joined.buffer);
  for (let at = 1; rising && at < count; at++) values[at] += values[at - 1];
  return values;
}

const data = JSON.parse(new TextDecoder().decode(await inflate(byId("data").textContent)));
const { analysis } = data, columns = {};
for (const [name, packed] of Object.entries(data.columns)) columns[name] = await unpack(packed);
const kernelRows = [...document.querySelectorAll("#kernels tbody tr")];
let kernel, listing, points = { rows: [], values: [] }, metric;

const format = (name, value) => (analysis.metrics[name].unit === "ns" ? time(value) : number(value));
const typical = (figure) => figure?.pooled ?? figure?.mean ?? null;

function withUnit(name, figure) {
  if (!figure?.count) return figure ? "idle" : "-";
  const { unit } = analysis.metrics[name];
  const shown = unit === "%" ? "%" : /^(cycles|GB\/s|bytes)|per /.test(unit) ? ` ${unit}` : "";
  return format(name, typical(figure)) + shown + (figure.pooled === null ? " (mean)" : "");
}

function describeDispatch(row) {
  const { id, group, duration, rank } = columns;
  return `dispatch ${id[row]}, group ${group[row]}, ${time(duration[row])}\n${data.names[rank[row]]}`;
}

function paintScatter(plot) {
  const { rows, values } = points, figure = kernel.metrics[metric];
  let first = Infinity, last = -Infinity;
  for (const row of rows) [first, last] = [Math.min(first, columns.id[row]), Math.max(last, columns.id[row])];
  const margin = (last - first) * 0.01 + 0.5, low = Math.min(figure?.min ?? 0, 0);
  const x = { low: first - margin, high: last + margin, whole: true, label: number, title: "dispatch id" };
  plot.frame(320, x, { low, high: (figure?.max || 1) * 1.08, label: (value) => format(metric, value) });
  const size = rows.length > 3000 ? 3 : 6;
  // Small groups claim their pixels first, so that a large one cannot hide them.
  for (const { number: group } of [...kernel.groups].reverse()) {
    plot.pen.fillStyle = colour(group - 1);
    for (let at = 0; at < rows.length; at++) {
      if (columns.group[rows[at]] !== group || Number.isNaN(values[at])) continue;
      const left = plot.toX(columns.id[rows[at]]), top = plot.toY(values[at]);
      if (plot.mark(at, left, top)) plot.pen.fillRect(left - size / 2, top - size / 2, size, size);
    }
  }
  for (const word of figure?.pooled === figure?.mean ? ["mean"] : ["pooled", "mean"]) {
    const value = figure?.[word] ?? null, style = { dashed: word === "mean", align: word === "mean" ? "right" : "left" };
    if (value !== null) plot.line([[plot.x.low, value], [plot.x.high, value]], `${word} ${format(metric, value)}`, style);
  }
}

// Every kernel against DRAM, then the chosen one against each level of memory.
function rooflineDots() {
  const dot = (owner, roof) => ({ owner, roof, x: owner.metrics[`${roof.name}_intensity`]?.pooled, y: owner.metrics.flop_rate?.pooled });
  const levels = analysis.roofs.filter((roof) => roof.unit === "GB/s");
  const others = levels.length ? analysis.kernels.filter((one) => one !== kernel).map((one) => dot(one, levels[0])) : [];
  return [...others, ...levels.map((roof) => dot(kernel, roof))].filter(({ x, y }) => x > 0 && y > 0);
}

function paintRoofline(plot) {
  const dots = rooflineDots(), rates = analysis.roofs.filter((roof) => roof.unit !== "GB/s");
  const levels = analysis.roofs.filter((roof) => roof.unit === "GB/s");
  const top = Math.max(...rates.map((roof) => roof.value), ...dots.map((dot) => dot.y), 1000);
  const x = { low: Math.min(0.02, ...dots.map((dot) => dot.x)) / 2, high: Math.max(1000, ...dots.map((dot) => dot.x)) * 4 };
  const y = { low: Math.min(20, ...dots.map((dot) => dot.y)) / 2, high: top * 2.5 };
  plot.frame(440, { ...x, log: true, label: number, title: "operations for each byte, against GFLOP/s" }, { ...y, log: true, label: number });
  const widest = Math.max(...levels.map((roof) => roof.value), 1);
  let indent = 0, last = 0;
  // A label that would cover the one before moves along its line.
  const draw = ({ title, value, unit, measured }, points, align) => {
    const text = `${title} ${number(value)} ${unit}, ${measured ? "measured" : "theoretical"}`;
    if (Math.abs(plot.toY(value) - plot.toY(last)) > 16) indent = 0;
    plot.line(points, text, { align, indent });
    [indent, last] = [indent + plot.pen.measureText(text).width + 16, value];
  };
  const rising = (a, b) => a.value - b.value;
  for (const roof of [...levels].sort(rising)) {
    const from = Math.max(x.low, y.low / roof.value);
    draw(roof, [[from, from * roof.value], [top / roof.value, top]], "left");
  }
  last = 0;
  for (const roof of rates.sort(rising)) draw(roof, [[roof.value / widest, roof.value], [x.high, roof.value]], "right");
  dots.forEach((dot, at) => {
    const left = plot.toX(dot.x), middle = plot.toY(dot.y), chosen = dot.owner === kernel;
    plot.mark(at, left, middle);
    plot.pen.fillStyle = themed(chosen ? "--bad" : "--neutral");
    plot.pen.beginPath();
    plot.pen.arc(left, middle, chosen ? 5 : 3, 0, 7);
    plot.pen.fill();
    plot.pen.textAlign = "center";
    if (chosen) plot.pen.fillText(dot.roof.title, left, middle + 14 + 12 * levels.indexOf(dot.roof));
  });
}

function showGroups() {
  const names = [...new Set(["duration", "l2_hit_rate", ...kernel.groups.flatMap((group) => group.differs_in)])]
    .filter((name) => kernel.metrics[name]);
  const rows = kernel.groups.map((group) => [
    make("span", {}, make("span", { className: "swatch", style: `background: ${colour(group.number - 1)}` }), group.number),
    number(group.dispatch_count), ...names.map((name) => withUnit(name, group.metrics[name])), group.description,
  ]);
  const titles = names.map((name) => `>${analysis.metrics[name].title}`);
  byId("groups").replaceChildren(table(["group", ">dispatches", ...titles, "which launches"], rows));
}

// A kernel whose own code is not at hand shows that of a winner that replaces it.
function usualListing() {
  const own = `kernel-${kernel.rank}`, winner = data.winners.findIndex((ranks) => ranks.includes(kernel.rank));
  return winner < 0 || byId(`assembly-${own}`)?.content.querySelector("#code") ? own : `winner-${winner}`;
}

function showListing(key) {
  listing = key;
  byId("assembly").replaceChildren(copyOf(`assembly-${key}`) ?? copyOf("assembly-other"));
  // Each address names the listing too, so that a reload finds the same line.
  for (const line of document.querySelectorAll("#code > div[id]")) line.id = `${key}-${line.id}`;
  for (const link of document.querySelectorAll('#assembly a[href^="#i"]')) link.hash = `${key}-${link.hash.slice(1)}`;
  const usual = usualListing(), textContent = `Go to ${usual.startsWith("winner") ? "its winner's" : "its"} assembly`;
  const hidden = !byId(`assembly-${usual}`)?.content.querySelector("#code");
  Object.assign(byId("to-assembly"), { hidden, textContent, hash: `${usual}-assembly` });
  if (data.encodings[key]) {
    byId("code").before(make("p", { className: "faint" }, "Choose an instruction's address to see its encoding."));
  }
  const hot = document.querySelector("#code .hot");
  if (hot) byId("code").scrollTop = hot.offsetTop - byId("code").offsetTop - 48;
}

function showEncoding(line) {
  const { refusal, words, forms } = data.encodings[listing];
  const [hex, form] = words?.[line.id.split("-i")[1]] ?? ["", refusal ?? "This line has no word."];
  const parts = [make("p", {}, hex && `0x${hex}  `, forms?.[form]?.syntax ?? form)];
  const bits = hex && BigInt(`0x${hex}`).toString(2).padStart(128, "0");
  for (const row of forms?.[form]?.rows ?? []) {
    parts.push(make("p", { className: "word" }, ...row.map(([label, start, length]) => make(
      "span",
      { className: /^(fixed|ignored)$/.test(label) ? "faint" : "", style: `grid-column: span ${length}`, title: `${label}: ${length} from bit ${start}` },
      make("b", {}, bits.slice(128 - start - length, 128 - start)), label,
    ))));
  }
  byId("encoding")?.remove();
  line.after(make("aside", { id: "encoding" }, ...parts));
}

// The address names a kernel or a winner, so reload, Back and a shared address lead to it.
async function followLink() {
  const [, kind, number, part] = location.hash.match(/^#(kernel|winner)-(\d+)(?:-(\w+))?$/) ?? [];
  const ranks = (kind === "winner" ? data.winners[number] : kind && [Number(number)]) ?? [analysis.kernels[0].rank];
  const before = listing;
  if (!ranks.includes(kernel?.rank)) await showKernel(ranks[0]);
  const wanted = kind === "winner" ? `winner-${number}` : usualListing();
  if (wanted !== listing) showListing(wanted);
  if (!kind) return;
  const line = byId(location.hash.slice(1)), section = byId(part === "assembly" ? part : "kernel");
  if (!line) {
    section.focus({ preventScroll: true });
    section.scrollIntoView();
    return;
  }
  // The line did not exist when the browser looked for it.
  if (listing !== before) location.replace(location.hash);
  if (data.encodings[listing]) showEncoding(line);
}

function chooseKernel(rank) {
  if (location.hash !== `#kernel-${rank}`) history.pushState(null, "", `#kernel-${rank}`);
  return showKernel(rank);
}

// A metric's share of its peak, in percent.
function ofPeak(name) {
  const { unit, peak } = analysis.metrics[name], pooled = kernel.metrics[name]?.pooled ?? null;
  return peak && unit !== "%" && pooled !== null ? 100 * pooled / peak : null;
}

function rooflineNote() {
  if (rooflineDots().some((dot) => dot.owner === kernel)) {
    return "Red is this kernel against each level of memory. Grey is each other kernel against DRAM.";
  }
  const bandwidths = Object.keys(kernel.metrics).filter((name) => analysis.metrics[name].unit === "GB/s" && ofPeak(name));
  const [busiest] = bandwidths.sort((a, b) => ofPeak(b) - ofPeak(a));
  const limit = busiest ? ` Nearest to its theoretical peak is the ${analysis.metrics[busiest].title}, at ${number(ofPeak(busiest))}%.` : "";
  return `This kernel has no point: it did no floating-point work, or the capture lacks the counters or the time.${limit}`;
}

function showChart() {
  const parts = [];
  let filled = 0;
  for (const box of analysis.memory_chart) {
    const lines = box.metrics.filter((name) => kernel.metrics[name]).map((name) =>
      make("p", {}, `${analysis.metrics[name].title} `, make("b", {}, withUnit(name, kernel.metrics[name])),
        ofPeak(name) === null ? "" : ` (${number(ofPeak(name))}%)`));
    filled += lines.length;
    const part = make("div", { className: box.column % 2 ? "link" : "unit" }, ...lines);
    if (box.column % 2 === 0) part.prepend(make("h3", {}, box.title));
    if (!box.metrics.length) part.style.visibility = "hidden";
    (parts[box.column] ??= make("div", {})).append(part);
  }
  byId("chart").replaceChildren(...parts);
  byId("chart-section").hidden = !filled;
}

function panelTable(panel, rows) {
  if (panel.per_channel) {
    const lines = kernel.channels[rows[0][1]].map((_, at) => [at, ...rows.map(([, name]) => number(kernel.channels[name][at]))]);
    return table(["channel", ...rows.map(([, name]) => `>${analysis.metrics[name].title} (${analysis.metrics[name].unit})`)], lines);
  }
  const result = table(["id", "metric", ">pooled", ">mean", ">std", ">min", ">max", "unit", ">of peak"], rows.map(([id, name]) => {
    const figure = kernel.metrics[name], { title, unit, mixed_replays: mixed } = analysis.metrics[name];
    const pooled = figure.pooled !== null ? format(name, figure.pooled) : figure.count ? "cannot pool" : "idle";
    const share = ofPeak(name) === null ? "" : `${number(ofPeak(name))}%`;
    const others = ["mean", "std", "min", "max"].map((key) => format(name, figure[key]));
    return [id, title + (mixed ? " *" : ""), pooled, ...others, unit === "ns" ? "" : unit, share];
  }));
  [...result.tBodies[0].rows].forEach((row, at) => activate(row, () => {
    showMetric(rows[at][1]);
    byId("scatter").scrollIntoView({ block: "center" });
  }));
  return result;
}

function showPanels() {
  const sections = [], choices = [];
  for (const panel of analysis.panels) {
    const rows = Object.entries(panel.rows).filter(([, name]) => (panel.per_channel ? kernel.channels : kernel.metrics)[name]);
    if (!rows.length) continue;
    const title = `${panel.id} ${panel.title}`, body = make("div", { className: "scroll" });
    const ontoggle = () => body.firstChild || body.append(panelTable(panel, rows));
    sections.push(make("details", { ontoggle, open: !sections.length }, make("summary", {}, title), body));
    const options = rows.map(([, value]) => make("option", { value }, analysis.metrics[value].title));
    if (!panel.per_channel) choices.push(make("optgroup", { label: title }, ...options));
  }
  const offered = new Set(analysis.panels.flatMap((panel) => Object.values(panel.rows)));
  const rest = Object.keys(kernel.metrics).filter((name) => !offered.has(name));
  byId("panels").replaceChildren(...sections);
  byId("metric").replaceChildren(...rest.map((value) => make("option", { value }, analysis.metrics[value].title)), ...choices);
}

async function showMetric(name) {
  const whole = name === "duration", values = whole ? columns.duration : await unpack(data.values[name]);
  points = { rows: [], values: [] };
  for (let at = 0; at < values.length; at++) {
    const row = whole ? at : columns.sample[at];
    if (columns.rank[row] !== kernel.rank) continue;
    points.rows.push(row);
    points.values.push(values[at]);
  }
  byId("metric").value = metric = name;
  const { unit, formula } = analysis.metrics[name], drawn = points.rows.length;
  const sampled = drawn < kernel.dispatch_count ? ` A sample of ${number(drawn)} dispatches is drawn; the figures use all.` : "";
  byId("formula").textContent = (whole ? "Coloured by group." : `${formula}${unit && `, in ${unit}`}. Coloured by group.`) + sampled;
  scatter.draw();
}

async function showKernel(rank) {
  kernel = analysis.kernels.find((one) => one.rank === rank) ?? kernel ?? analysis.kernels[0];
  kernelRows.forEach((row) => row.classList.toggle("chosen", Number(row.dataset.rank) === kernel.rank));
  byId("rank").textContent = kernel.rank;
  byId("name").textContent = kernel.display_name;
  byId("explanation").replaceChildren(...kernel.explanation.map((sentence) => make("p", {}, sentence)));
  showGroups();
  byId("calls").replaceChildren(copyOf(`calls-${kernel.rank}`) ?? "");
  showListing(usualListing());
  showChart();
  showPanels();
  byId("roofline-section").hidden = !analysis.roofs.length;
  byId("roofline-note").textContent = rooflineNote();
  byId("roofline").style.display = rooflineDots().length ? "" : "none";
  timeline.draw();
  roofline.draw();
  scatter.range = null;
  const name = [kernel.groups[0].differs_in[0], metric, "l2_hit_rate", ...Object.keys(kernel.metrics)].find((one) => kernel.metrics[one]);
  if (name) await showMetric(name);
}

document.querySelectorAll("#kernels th").forEach((heading, column, all) => {
  heading.onclick = () => {
    const rising = heading.ariaSort ? heading.ariaSort === "descending" : column === 0 || column === all.length - 1;
    all.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = rising ? "ascending" : "descending";
    const order = (a, b) => (a.dataset.key ? a.dataset.key - b.dataset.key : a.textContent.localeCompare(b.textContent));
    kernelRows.sort((a, b) => order(a.cells[column], b.cells[column]) * (rising ? 1 : -1));
    byId("kernels").tBodies[0].append(...kernelRows);
  };
});
byId("filter").oninput = ({ target }) => {
  for (const row of kernelRows) row.hidden = !row.lastElementChild.title.toLowerCase().includes(target.value.toLowerCase());
  byId("no-match").hidden = kernelRows.some((row) => !row.hidden);
};

let timeline, scatter, roofline;
if (kernelRows.length) {
  timeline = await makeTimeline();
  if (byId("icicle")) makeIcicle();
  scatter = new Plot(byId("scatter"), {
    paint: paintScatter,
    describe: (at) => `${format(metric, points.values[at])}\n${describeDispatch(points.rows[at])}`,
  });
  roofline = new Plot(byId("roofline"), {
    paint: paintRoofline,
    zoomable: false,
    pick: (at) => chooseKernel(rooflineDots()[at].owner.rank),
    describe: (at) => {
      const { owner, roof, x, y } = rooflineDots()[at];
      return `${number(y)} GFLOP/s at ${number(x)} operations a ${roof.title} byte\n${data.names[owner.rank]}`;
    },
  });
  for (const row of kernelRows) {
    row.querySelector(".swatch").style.background = colour(Number(row.dataset.rank));
    activate(row, () => chooseKernel(Number(row.dataset.rank)));
  }
  byId("metric").onchange = ({ target }) => showMetric(target.value);
  await followLink();
  addEventListener("hashchange", followLink);
  // A link to the present address fires no event.
  addEventListener("click", ({ target }) => target.hash === location.hash && followLink());
}
document.body.dataset.ready = "true";
