// The graph page: drawing, folding, and the way from place to place.
// A node on the page is known by its path: the group and node numbers that lead to it.

const byId = (id) => document.getElementById(id);
const { origin: producer, instructions, groups, findings } = JSON.parse(byId("data").textContent);
const [canvas, scene] = [byId("canvas"), byId("scene")];
const [NODES_AT_FIRST, NODES_A_LEVEL] = [30, 3000];

const state = { root: 0, open: new Set(), selected: null, found: new Set(), dragged: 0 };
let boxes = new Map(); // of the nodes on the page, by path
let extent;

for (const op of instructions) op.users = [];
instructions.forEach((op, i) => new Set(op.operands).forEach((x) => instructions[x].users.push(i)));
for (const group of groups) group.callers = [];
instructions.forEach((op, i) => op.calls.forEach(([, g]) => groups[g].callers.push(i)));
groups.forEach((group, g) => group.nodes.forEach((node, n) => {
  if ("op" in node) Object.assign(instructions[node.op], { home: [g, n], node });
  for (const inner of node.opens) groups[inner].home ??= [g, n];
}));

// An instruction's node, and the nodes that hold it.
function holders(number) {
  const nodes = [];
  for (let home = instructions[number].home; home; home = groups[home[0]].home) nodes.push(groups[home[0]].nodes[home[1]]);
  return nodes;
}

// A node's share of the cost. The callers of one computation divide that computation's among them.
function weigh(node) {
  const inside = (group) => (group.share ??= group.nodes.reduce((sum, each) => sum + weigh(each), 0)) / (group.callers.length || 1);
  return (node.share ??= node.opens.reduce((sum, g) => sum + inside(groups[g]), instructions[node.op]?.share ?? 0));
}
for (const group of groups) group.nodes.forEach(weigh);
const blocked = new Set(findings.obstacles.flatMap(({ op }) => (op === null ? [] : holders(op))));
const heat = (share) => `hsl(${55 * (1 - Math.sqrt(share))} 95% ${65 - 20 * Math.sqrt(share)}%)`;

// Text reaches the page only here, and only as text.
function add(parent, tag, attributes = {}, text = "") {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

// Drawing

function drawGroup(parent, measured, left, top) {
  const layer = add(parent, "g", { transform: `translate(${left},${top})` });
  for (const box of measured.nodes) box.edges = [];
  for (const edge of measured.group.edges) {
    const { points, label } = route(edge, measured);
    const drawn = add(layer, "g", { class: edge.route ? "edge" : "edge far" });
    add(drawn, "path", { d: curve(points) });
    add(drawn, "text", { x: label[0] + 5, y: label[1] }, edge.text);
    for (const n of [edge.tail, edge.head]) measured.nodes[n].edges.push(drawn);
  }
  for (const box of measured.nodes) drawNode(parent, box, left, top);
}

function drawNode(parent, box, left, top) {
  const { node, path, inner, size: [width, height] } = box;
  const [x, y] = [left + box.centre[0] - width / 2, top + box.centre[1] - height / 2];
  const drawn = add(parent, "g", { class: `node ${node.kind}${inner ? " open" : ""}`, "data-path": path });
  boxes.set(path, Object.assign(box, { x, y, drawn }));
  add(drawn, "rect", { x, y, width, height, rx: node.values ? 10 : 7 });
  drawn.classList.toggle("blocked", blocked.has(node) && !inner);
  if (node.share >= 0.001 && !inner) {
    add(drawn, "path", { class: "cost", d: `M${x + 7},${y + height - 2}h${width - 14}`, stroke: heat(node.share) });
  }
  if (inner) {
    const heading = add(drawn, "text", { class: "title", x: x + 34, y: y + 20 }, node.title);
    add(heading, "tspan", { class: "subtitle", dx: 8 }, node.subtitle);
    let column = x + PADDING + (width - box.width) / 2;
    for (const each of inner) {
      if ("op" in node) {
        const name = each.group.name.slice(0, each.size[0] / 6);
        add(drawn, "text", { class: "caption", x: column, y: y + HEADER + 6 }, name);
      }
      drawGroup(parent, each, column, y + box.top);
      column += each.size[0] + PADDING;
    }
  } else {
    const centre = x + width / 2 + (node.opens.length ? 11 : 0);
    add(drawn, "text", { class: "title", x: centre, y: y + (node.values ? 10 : 13) }, node.title);
    add(drawn, "text", { class: "subtitle", x: centre, y: y + 28 }, node.subtitle);
  }
  if (node.opens.length) {
    const button = add(drawn, "g", { class: "toggle", transform: `translate(${x + 18},${y + 20})` });
    add(button, "circle", { r: 8 });
    add(button, "path", { d: inner ? "M-4,0H4" : "M-4,0H4M0,-4V4" });
  }
}

function draw() {
  const measured = measure(groups, state.open, state.root, "");
  boxes = new Map();
  extent = { x: 0, y: 0, path: "", size: measured.size };
  scene.replaceChildren();
  drawGroup(scene, measured, 0, 0);
  byId("computation").value = state.root;
  byId("caller").hidden = state.caller === undefined;
  byId("caller").textContent = `Back to ${instructions[state.caller]?.name}`;
  highlight();
}

function highlight() {
  for (const drawn of scene.querySelectorAll(".selected")) drawn.classList.remove("selected");
  for (const { node, drawn, inner } of boxes.values()) {
    drawn.classList.toggle("found", state.found.has(node) && !inner);
  }
  const box = boxes.get(state.selected);
  if (box) for (const drawn of [box.drawn, ...box.edges]) drawn.classList.add("selected");
}

// Folding

function nearestDrawn(path) {
  while (path && !boxes.has(path)) path = path.slice(0, path.lastIndexOf("/"));
  return path || null;
}

function toggle(path) {
  keeping(boxes.get(path), () => state.open.delete(path) || state.open.add(path));
}

// Unfold what is on the page by one level, as far as `budget` nodes go. Says whether any did.
function unfold(budget, wanted) {
  const before = state.open.size;
  let count = boxes.size;
  for (const { node, path, inner } of boxes.values()) {
    if (inner || !node.opens.length || !wanted(node)) continue;
    count += node.opens.reduce((sum, g) => sum + groups[g].nodes.length, 0);
    if (count > budget) break;
    state.open.add(path);
  }
  draw();
  return state.open.size > before;
}

// Going from place to place. The browser's history holds each, for Back and for a reload.

let pending;
const place = () => ({ ...state, open: [...state.open], found: null, view: { ...view }, count: instructions.length });

function remember() {
  clearTimeout(pending); // a browser takes only so many changes in a second
  pending = setTimeout(() => history.replaceState(place(), ""), 100);
}

function leave() {
  history.replaceState(place(), "");
  history.pushState(place(), "");
}

function restore(saved) {
  Object.assign(state, { root: saved.root, caller: saved.caller, open: new Set(saved.open) });
  draw();
  select(saved.selected);
  move(saved.view.x, saved.view.y, saved.view.zoom);
}

function start(root, caller) {
  Object.assign(state, { root, caller, open: new Set() });
  draw();
  while (unfold(NODES_AT_FIRST, (node) => node.kind === "group"));
  select(null);
  show(extent);
}

function enter(root, caller = groups[root].callers[0]) {
  leave();
  start(root, caller);
}

// Unfold the way to an instruction. A computation that is shared is entered where the selection is.
function reveal(number) {
  leave();
  const selected = (state.selected ?? "").split("/").slice(1);
  let steps = [];
  for (let home = instructions[number].home; home; home = groups[home[0]].home) {
    steps.unshift(home.join("."));
    const known = selected.findIndex((step) => parseInt(step) === home[0]);
    if (known >= 0 && boxes.has(state.selected)) steps = [...selected.slice(0, known), ...steps];
    if (parseInt(steps[0]) === state.root) break;
  }
  if (state.root !== parseInt(steps[0])) state.caller = groups[parseInt(steps[0])].callers[0];
  state.root = parseInt(steps[0]);
  const paths = steps.map((_, i) => `/${steps.slice(0, i + 1).join("/")}`);
  for (const path of paths.slice(0, -1)) state.open.add(path);
  draw();
  select(paths.at(-1));
  show(boxes.get(state.selected));
}

function select(path) {
  state.selected = nearestDrawn(path);
  highlight();
  describe(boxes.get(state.selected)?.node);
  remember();
}

// Events

watchPointers();
canvas.onclick = (event) => {
  if (state.dragged > 4) return;
  const path = event.target.closest(".node")?.dataset.path ?? null;
  select(path);
  const doubled = event.detail === 2 && boxes.get(path)?.node.opens.length;
  if (event.target.closest(".toggle") ? event.detail < 2 : doubled) toggle(path);
};
window.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").select();
};
window.onpopstate = (event) => event.state && restore(event.state);
window.onbeforeunload = () => history.replaceState(place(), "");
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") nextMatch(event.shiftKey ? -1 : 1);
};
byId("computation").onchange = (event) => enter(Number(event.target.value));
byId("caller").onclick = () => reveal(state.caller);
byId("verdict").onclick = () => select(null);
byId("fit").onclick = () => fit(extent);
byId("unfold").onclick = () => {
  const wanted = (node) => node.kind !== "reduction"; // "reduce add" says it all
  keeping(focus(), () => unfold(boxes.size + NODES_A_LEVEL, wanted));
  if (fitting(extent) >= READABLE) fit(extent);
};
byId("fold").onclick = () => {
  keeping(focus(), () => state.open.clear());
  select(state.selected);
  if (fitting(extent) >= READABLE) fit(extent);
};

const obstacles = findings.obstacles.length;
byId("verdict").textContent = obstacles ? `Does not convert: ${obstacles} ${obstacles > 1 ? "obstacles" : "obstacle"}` : "Converts";
byId("verdict").classList.toggle("obstacle", obstacles > 0);
byId("origin").textContent = [producer, `${instructions.length.toLocaleString("en")} instructions`]
  .filter(Boolean).join(" · ");
groups.forEach((group, g) => {
  if (group.kind === "computation") add(byId("computation"), "option", { value: g }, group.name);
});
if (history.state?.count === instructions.length) restore(history.state); // the file may be a new one
else start(0);
