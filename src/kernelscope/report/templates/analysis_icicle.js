// The icicle chart. Its boxes are buttons, of which one is a tab stop, and the arrows move among them.
const BOX_HEIGHT = 23, LEAST_BOX_SHARE = 0.003;

function makeIcicle() {
  const chart = byId("icicle");
  const build = ([name, total, count, children], parent) => {
    const node = { total, count, parent, rank: typeof name === "number" ? name : null, depth: parent ? parent.depth + 1 : 0 };
    return Object.assign(node, { name: node.rank === null ? name : data.names[name], children: children.map((child) => build(child, node)) });
  };
  let root, boxes;

  function describe({ name, total, count, rank }) {
    const what = rank === null ? name : `kernel ${rank}, ${name}`;
    return `${what}: ${time(total)}, ${number(100 * total / root.total)}% of all, in ${number(count)} dispatch${count === 1 ? "" : "es"}`;
  }

  function addBox(node, left, width) {
    const fill = node.rank === null ? "var(--neutral)" : colour(node.rank);
    const style = `left: ${100 * left}%; width: ${100 * width}%; top: ${node.depth * BOX_HEIGHT}px; --fill: ${fill}`;
    // A path's end says most, and a narrow box shows only the beginning.
    const text = node.name.replace(/^\S*\/(?=[^/]+:\d+ in )/, "");
    const box = make("button", { style, tabIndex: -1, title: describe(node), ariaLabel: describe(node) }, text);
    box.onclick = () => {
      if (node.rank === null) show(node).focus();
      else location.hash = `kernel-${node.rank}`;
    };
    box.onfocus = box.onpointerenter = () => { byId("box").textContent = describe(node); };
    box.onkeydown = (event) => {
      const level = [...boxes.keys()].filter((one) => one.depth === node.depth), at = level.indexOf(node);
      const moves = { ArrowUp: node.parent, ArrowDown: node.children.find((one) => boxes.has(one)), ArrowLeft: level[at - 1], ArrowRight: level[at + 1] };
      if (!(event.key in moves) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      const next = boxes.get(moves[event.key]) ?? box;
      [box.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
    };
    boxes.set(node, box);
  }

  function show(focus) {
    boxes = new Map();
    const above = (node) => node && (above(node.parent), addBox(node, 0, 1));
    const below = (node, left) => {
      const width = node.total / focus.total;
      if (width < LEAST_BOX_SHARE) return;
      addBox(node, left, width);
      for (const child of node.children) {
        below(child, left);
        left += child.total / focus.total;
      }
    };
    above(focus.parent);
    below(focus, 0);
    chart.style.height = `${(Math.max(...[...boxes.keys()].map((node) => node.depth)) + 1) * BOX_HEIGHT}px`;
    chart.replaceChildren(...boxes.values());
    byId("box").textContent = describe(focus);
    return Object.assign(boxes.get(focus), { tabIndex: 0 });
  }

  byId("tree").onchange = () => show(root = build(data.trees[byId("tree").value], null));
  byId("tree").onchange();
}
