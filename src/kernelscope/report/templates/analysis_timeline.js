// The timeline: the host's ranges, then each GPU's steps, idle gaps, streams and copies.
const RANGE_DEPTHS = 4;
const CAUSE_COLOURS = {
  launches: "#e8833a", host: "#b59a1c", synchronization: "#d1495b", data: "#8e6bd0", communication: "#2fa36b", copies: "#22a5b8",
};

// A weighted majority vote (Boyer-Moore) gives each pixel to the key that takes most of its time.
function vote(plot, { start, duration }, key, laneOf, lanes) {
  const leader = new Int32Array(lanes * plot.width).fill(-1);
  const lead = new Float64Array(leader.length), covered = new Float64Array(leader.length);
  for (let row = 0; row < start.length && start[row] <= plot.x.high; row++) {
    const from = Math.max(plot.toX(start[row]), plot.left), to = Math.min(plot.toX(start[row] + duration[row]), plot.right);
    for (let pixel = from | 0, lane = laneOf(row); pixel <= to && from <= to && lane < lanes; pixel++) {
      const at = lane * plot.width + pixel, share = Math.min(to, pixel + 1) - Math.max(from, pixel);
      const agrees = leader[at] >= 0 && key[leader[at]] === key[row];
      lead[at] += agrees ? share : -share;
      covered[at] += share;
      if (lead[at] < 0 || leader[at] < 0) [leader[at], lead[at]] = [row, Math.abs(lead[at])];
    }
  }
  const runs = [];
  for (let at = 0, length = 1; at < leader.length; at += length) {
    const row = leader[at];
    for (length = 1; leader[at + length] === row; length++);
    if (row >= 0) runs.push({ row, lane: (at / plot.width) | 0, from: at % plot.width, length, share: covered[at + (length >> 1)] });
  }
  return runs;
}

function drawRun(plot, { from, length }, middle, height, fill, text) {
  const { pen } = plot;
  pen.fillStyle = fill;
  pen.fillRect(from, middle - height / 2, length - (length > 3), height);
  pen.globalAlpha = 1;
  if (!text || length < 36 || height < 13) return;
  const fitting = Math.floor(text.length * (length - 10) / pen.measureText(text).width);
  [pen.fillStyle, pen.textAlign] = [themed("--ink"), "left"];
  pen.fillText(fitting < text.length ? `${text.slice(0, Math.max(fitting - 2, 1))}…` : text, from + 4, middle + 1, length - 8);
}

function fillOf({ kind, value, code }, row) {
  if (kind === "idle") return CAUSE_COLOURS[data.causes[value[row]]] ?? themed("--neutral");
  if (kind === "steps") return themed(value[row] ? "--neutral" : "--accent");
  return kind === "copies" ? CAUSE_COLOURS.copies : colour(code[row]);
}

function describeEvent({ kind, texts, code, value, duration }, row) {
  const bytes = kind === "copies" && value[row] >= 0 ? `, ${number(value[row] / 1024)} KiB` : "";
  return `${kind === "idle" ? `idle for ${time(duration[row])}: ${texts[code[row]]}` : `${texts[code[row]]}, ${time(duration[row])}`}${bytes}`;
}

// Gives each stream and track its first lane, and each lane its title.
function arrangeLanes(tracks) {
  const streams = data.lanes.map(([device, stream]) => ({ kind: "stream", device, title: stream === null ? "kernels" : `stream ${stream}`, lanes: 1 }));
  const order = ["ranges", "steps", "idle", "stream", "copies"], gpu = (one) => (one.kind === "ranges" ? -2 : one.device ?? -1);
  const titles = [];
  for (const one of [...tracks, ...streams].sort((a, b) => gpu(a) - gpu(b) || order.indexOf(a.kind) - order.indexOf(b.kind))) {
    one.lane = titles.length;
    titles.push(one.device === null ? one.title : `GPU ${one.device}, ${one.title}`, ...Array(one.lanes - 1).fill(""));
  }
  return { streams, titles };
}

async function makeTimeline() {
  // A mark is a dispatch's row, or an event's row after the `first` of its track.
  let marks = columns.start.length, [low, high] = [Infinity, -Infinity];
  const tracks = data.tracks;
  for (const track of tracks) {
    for (const [name, packed] of Object.entries(track.columns)) track[name] = await unpack(packed);
    track.lanes = track.kind === "ranges" ? Math.min(track.value.reduce((a, b) => Math.max(a, b)) + 1, RANGE_DEPTHS) : 1;
    [track.first, marks] = [marks, marks + track.start.length];
  }
  for (const { start, duration } of [columns, ...tracks.filter((track) => track.kind === "copies")]) {
    for (let row = 0; row < start.length; row++) [low, high] = [Math.min(low, start[row]), Math.max(high, start[row] + duration[row])];
  }
  if (!columns.start.length) [low, high] = [0, 1];
  const { streams, titles } = arrangeLanes(tracks), pitch = Math.max(Math.min(tracks.length ? 24 : 30, 1100 / titles.length), 2);
  const eventOf = (mark) => {
    const track = tracks.findLast((one) => one.first <= mark);
    return track && [track, mark - track.first];
  };

  function paint(plot) {
    const x = { low, high: Math.max(high, low + 1), label: (ns) => time(ns, 9), title: "time" };
    const y = { low: titles.length - 0.5, high: -0.5, ticks: pitch > 11 ? [...titles.keys()] : [], label: (at) => titles[at] };
    plot.frame(Math.ceil(54 + titles.length * pitch), x, y, Math.min(Math.max(...titles.map((title) => title.length)) * 6.5 + 20, 190));
    for (const run of vote(plot, columns, columns.rank, (row) => columns.lane[row], streams.length)) {
      const middle = plot.toY(streams[run.lane].lane), rank = columns.rank[run.row];
      plot.mark(run.row, run.from, middle, run.length);
      drawRun(plot, run, middle, pitch * (rank === kernel.rank ? 0.85 : 0.5), colour(rank));
    }
    for (const track of tracks) {
      for (const run of vote(plot, track, track.code, (row) => (track.kind === "ranges" ? track.value[row] : 0), track.lanes)) {
        const middle = plot.toY(track.lane + run.lane);
        plot.mark(track.first + run.row, run.from, middle, run.length);
        // A pixel that is mostly busy must not look idle.
        plot.pen.globalAlpha = 0.5 * (track.kind === "idle" ? Math.min(run.share + 0.1, 1) : 1) + (track.kind === "copies" ? 0.3 : 0);
        drawRun(plot, run, middle, pitch * 0.8, fillOf(track, run.row), track.texts[track.code[run.row]]);
      }
    }
  }

  const menu = byId("step"), stepped = tracks.find((track) => track.kind === "steps");
  function zoomTo(track, row) {
    const start = track.start[row], length = track.duration[row], margin = track.kind === "steps" ? 0 : length / 8;
    plot.zoom(start - margin, start + length + margin);
    byId("zoomed").textContent = `Zoomed to: ${describeEvent(track, row)}`;
    if (track === stepped) menu.value = row;
  }
  const plot = new Plot(byId("timeline"), {
    paint,
    describe: (mark) => (eventOf(mark) ? describeEvent(...eventOf(mark)) : describeDispatch(mark)),
    pick: (mark) => (eventOf(mark) ? zoomTo(...eventOf(mark)) : chooseKernel(columns.rank[mark])),
    zoomed: () => { menu.value = byId("zoomed").textContent = ""; },
  });

  if (stepped) {
    const steps = [...stepped.code.slice(0, 1000)].map((_, row) => make("option", { value: row }, describeEvent(stepped, row)));
    menu.append(make("option", { value: "" }, "all steps"), ...steps);
    menu.onchange = () => (menu.value ? zoomTo(stepped, Number(menu.value)) : plot.zoom(-Infinity, Infinity));
    menu.hidden = false;
  }
  for (const button of document.querySelectorAll("#idle button")) {
    const track = tracks.find((one) => one.kind === "idle" && String(one.device ?? "") === button.dataset.device);
    const cause = data.causes.indexOf(button.dataset.cause);
    let longest = -1;
    track?.duration.forEach((length, row) => {
      if (track.value[row] === cause && (longest < 0 || length > track.duration[longest])) longest = row;
    });
    button.closest("tr").querySelector(".swatch").style.background = CAUSE_COLOURS[button.dataset.cause] ?? "var(--neutral)";
    button.hidden = longest < 0;
    button.onclick = () => {
      zoomTo(track, longest);
      plot.canvas.focus({ preventScroll: true });
      plot.canvas.scrollIntoView({ block: "center" });
    };
  }
  return plot;
}
