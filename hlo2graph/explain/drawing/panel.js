// The side panel: the whole program's findings, the selection's details, and the search.

const RESULTS_LISTED = 200;
const found = { matches: [], at: -1 };

function link(parent, title, remark, go) {
  const button = add(parent, "button", { class: "link" }, `${title} `);
  add(button, "span", {}, remark);
  button.onclick = go;
  return button;
}

function linkTo(parent, { op, group }, remark) {
  if (op === undefined) {
    const { name, count } = groups[group];
    return link(parent, name, remark ?? `computation of ${count}`, () => enter(group));
  }
  const { name, opcode, shape } = instructions[op];
  return link(parent, name, remark ?? `${name.startsWith(opcode) ? "" : opcode} ${shape.slice(0, 60)}`, () => reveal(op));
}

function links(parent, targets) {
  for (const target of targets.slice(0, RESULTS_LISTED)) linkTo(parent, target);
  if (targets.length > RESULTS_LISTED) add(parent, "p", {}, `and ${targets.length - RESULTS_LISTED} more`);
}

const section = (title, items) => items.length && add(byId("details"), "h3", {}, title);
const field = (title, text) => section(title, text) && add(byId("details"), "div", { class: "value" }, text);
const list = (title, numbers) => section(title, numbers) && links(byId("details"), numbers.map((op) => ({ op })));

function describe(node) {
  const panel = byId("details");
  panel.replaceChildren();
  if (!node) describeProgram(panel);
  else if (node.values) list("Values that cross this border", node.values);
  else if ("op" in node) describeInstruction(panel, instructions[node.op], node);
  else {
    const group = groups[node.opens[0]];
    add(panel, "h2", {}, group.name);
    add(panel, "p", {}, `${group.kind} of ${group.count} instructions, ${percent(node.share)} of the ${findings.measure}`);
    list("Holds", group.nodes.filter((each) => "op" in each).map((each) => each.op));
  }
}

const percent = (share) => (share && share < 0.001 ? "under 0.1%" : `${(100 * share).toFixed(1)}%`);

function describeObstacle(panel, { reason, fix, count }) {
  add(panel, "p", { class: "obstacle" }, count > 1 ? `${reason} (${count} instructions)` : reason);
  if (fix) add(panel, "p", {}, `Fix: ${fix}`);
}

function describeProgram(panel) {
  list("Called from", groups[state.root].callers);
  section("What stands in the way", findings.obstacles);
  for (const obstacle of findings.obstacles) {
    describeObstacle(panel, obstacle);
    if (obstacle.op !== null) linkTo(panel, obstacle);
  }
  section(`Heaviest, by ${findings.measure}`, findings.heaviest);
  for (const op of findings.heaviest) {
    const { share, shape } = instructions[op];
    linkTo(panel, { op }, `${percent(share)} ${shape.slice(0, 40)}`).style.borderLeft = `6px solid ${heat(share)}`;
  }
  for (const note of findings.notes) add(panel, "p", {}, note);
  add(panel, "h3", {}, "On this page");
  add(panel, "p", {}, "Click a node for its attributes and source line. Click + or double-click to unfold it.");
  add(panel, "p", {}, "Drag or scroll to move. Pinch, or hold Ctrl and scroll, to zoom.");
  add(panel, "p", {}, `The bar under a node is redder the more of the ${findings.measure} it takes.`);
  const kinds = new Set(groups.flatMap((group) => group.nodes.map((each) => each.kind)));
  for (const kind of [...kinds].sort()) add(panel, "span", { class: `swatch ${kind}` }, kind);
}

function describeInstruction(panel, op, node) {
  add(panel, "h2", {}, op.name);
  add(panel, "p", {}, op.opcode);
  for (const obstacle of findings.obstacles) if (obstacle.op === node.op) describeObstacle(panel, obstacle);
  section("Computations", op.calls);
  for (const [role, group] of op.calls) link(panel, role, groups[group].name, () => enter(group, node.op));
  field("Shape", op.shape);
  field("Cost", node.share ? `${percent(node.share)} of the ${findings.measure}` : "");
  field("Source", op.source);
  field("Op name", op.opName);
  section("Attributes", op.attributes);
  for (const [name, value] of op.attributes) {
    const line = add(panel, "div", { class: "value" });
    add(line, "span", {}, `${name} `);
    line.append(value);
  }
  list("Operands", op.operands);
  list("Users", op.users);
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (text) => words.length && words.every((word) => text.includes(word));
  const ops = [...instructions.keys()].filter((number) => {
    const op = instructions[number];
    op.text ??= [op.name, op.opcode, op.shape, op.opName, op.source, op.node.title, op.node.subtitle, ...op.attributes.flat()]
      .join(" ").toLowerCase();
    return has(op.text);
  });
  const named = [...groups.keys()].filter((g) => groups[g].kind === "computation" && has(groups[g].name.toLowerCase()));
  const rank = ({ op, group }) => {
    const { name, opcode } = instructions[op] ?? groups[group];
    return 2 * words.includes(name.toLowerCase()) + words.includes(opcode);
  };
  found.matches = [...ops.map((op) => ({ op })), ...named.map((group) => ({ group }))].sort((a, b) => rank(b) - rank(a));
  found.at = -1;
  state.found = new Set(ops.flatMap(holders));
  highlight();
  byId("results").replaceChildren();
  if (words.length) add(byId("results"), "p", {}, `${found.matches.length} found`);
  links(byId("results"), found.matches);
}

function nextMatch(step) {
  const count = found.matches.length;
  if (!count) return;
  found.at = (Math.max(found.at, step < 0 ? 0 : -1) + step + count) % count;
  byId("results").firstChild.textContent = `${found.at + 1} of ${count}`;
  const { op, group } = found.matches[found.at];
  if (op === undefined) enter(group);
  else reveal(op);
}
