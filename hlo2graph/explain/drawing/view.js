// What part of the graph is on the screen, and the mouse, wheel and fingers that move it.

const READABLE = 0.7; // the least zoom at which the text can be read
const [MARGIN, LARGEST_ZOOM, PLACES_TRIED] = [24, 4, 60];
const view = { x: 0, y: 0, zoom: 1 };

function move(x, y, zoom = view.zoom) {
  Object.assign(view, { x, y, zoom });
  scene.setAttribute("transform", `translate(${x},${y}) scale(${zoom})`);
  remember();
}

function zoomAt([clientX, clientY], factor) {
  const room = canvas.getBoundingClientRect();
  const [x, y] = [clientX - room.left, clientY - room.top];
  const scale = Math.min(factor, LARGEST_ZOOM / view.zoom);
  move(x - (x - view.x) * scale, y - (y - view.y) * scale, view.zoom * scale);
}

const topOf = (box) => [box.x + box.size[0] / 2, box.y];
const onScreen = ([x, y]) => [x * view.zoom + view.x, y * view.zoom + view.y];

function pin([x, y], [left, top], zoom = view.zoom) {
  move(left - x * zoom, top - y * zoom, zoom);
}

function fitting({ size: [width, height] }) {
  const room = canvas.getBoundingClientRect();
  return Math.min((room.width - 2 * MARGIN) / width, (room.height - 2 * MARGIN) / height, 1.1);
}

function fit(box) {
  const room = canvas.getBoundingClientRect();
  pin([topOf(box)[0], box.y + box.size[1] / 2], [room.width / 2, room.height / 2], fitting(box));
}

// Show a box whole if its text stays readable. If not, show the fullest place near its top.
function show(box) {
  const [main] = [...(box.node?.opens ?? [])].sort((a, b) => groups[b].count - groups[a].count); // a loop's body
  const prefix = `${box.path}/${main === undefined ? "" : `${main}.`}`;
  const inside = [...boxes.values()].filter((each) => !each.inner && each.path.startsWith(prefix));
  if (fitting(box) >= READABLE || !inside.length) return fit(box);
  const room = canvas.getBoundingClientRect();
  const [reach, depth] = [room.width / 2 / READABLE, (room.height - 4 * MARGIN) / READABLE];
  const seen = (from) => inside.filter((each) =>
    Math.abs(topOf(each)[0] - topOf(from)[0]) < reach && each.y >= from.y && each.y < from.y + depth).length;
  const places = inside.sort((a, b) => a.y - b.y).slice(0, PLACES_TRIED).map((each) => [each, seen(each)]);
  const most = Math.max(...places.map(([, count]) => count));
  const [best] = places.find(([, count]) => count >= 0.6 * most);
  pin(topOf(best), [room.width / 2, 4 * MARGIN], READABLE);
}

function isInSight(box) {
  const [room, seen] = [canvas.getBoundingClientRect(), box.drawn.getBoundingClientRect()];
  return seen.left >= room.left && seen.right <= room.right && seen.top >= room.top && seen.bottom <= room.bottom;
}

// The selection, or else the folded node that is nearest to the middle of the screen.
function focus() {
  const room = canvas.getBoundingClientRect();
  const away = (box) => {
    const [x, y] = onScreen(topOf(box));
    return Math.hypot(x - room.width / 2, y - room.height / 2);
  };
  const folded = [...boxes.values()].filter((box) => !box.inner);
  return boxes.get(state.selected) ?? folded.reduce((a, b) => (away(b) < away(a) ? b : a));
}

// Fold or unfold something, and keep `box`, or what now holds it, where it was on the screen.
function keeping(box, change) {
  const before = onScreen(topOf(box));
  change();
  draw();
  const after = boxes.get(nearestDrawn(box.path));
  pin(topOf(after), before, Math.max(view.zoom, Math.min(READABLE, fitting(extent))));
  if (!isInSight(after) && (!box.inner || !after.inner)) show(after);
}

function watchPointers() {
  const pointers = new Map();
  const middle = () => [0, 1].map((axis) => [...pointers.values()].reduce((sum, at) => sum + at[axis], 0) / pointers.size);
  const spread = ([a, b] = pointers.values()) => (b ? Math.hypot(a[0] - b[0], a[1] - b[1]) || 1 : 1);
  canvas.onpointerdown = (event) => {
    if (!pointers.size) state.dragged = 0;
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
  };
  window.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const [from, apart] = [middle(), spread()];
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    const to = middle();
    state.dragged += Math.hypot(to[0] - from[0], to[1] - from[1]) + Math.abs(spread() - apart);
    move(view.x + to[0] - from[0], view.y + to[1] - from[1]);
    zoomAt(to, spread() / apart);
  };
  window.onpointerup = window.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.addEventListener("wheel", (event) => { // a touchpad's pinch comes as a wheel with Ctrl
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return move(view.x - event.deltaX, view.y - event.deltaY);
    zoomAt([event.clientX, event.clientY], Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100));
  }, { passive: false });
}
