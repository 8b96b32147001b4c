// Mouse, pen and fingers on the picture: drag to pan, pinch or scroll to zoom, tap to choose.

const pointers = new Map(); // the last position of each pointer that is down
let tapStart = null; // null once the gesture has turned out to be no tap

const slackOf = (event) => (event.pointerType === "mouse" ? 4 : 10);

function pointOf(event) {
  const { left, top } = byId("picture").getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** Returns the middle of the first two pointers, and how far apart they are. */
function grip() {
  const [first, second = first] = pointers.values();
  return { middle: midpoint(first, second), spread: distance(first, second) };
}

function onPointerDown(event) {
  if (event.button) return;
  event.target.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, pointOf(event));
  tapStart = pointers.size === 1 ? pointOf(event) : null;
}

function onPointerMove(event) {
  const point = pointOf(event);
  if (event.pointerType === "mouse") aimAt(point);
  if (!pointers.has(event.pointerId)) return;
  if (tapStart && distance(tapStart, point) <= slackOf(event)) return;
  tapStart = null;
  const before = grip();
  pointers.set(event.pointerId, point);
  const after = grip();
  moveView(before.middle, after.middle, before.spread ? after.spread / before.spread : 1);
}

function onPointerUp(event) {
  if (!pointers.delete(event.pointerId) || !tapStart || event.type === "pointercancel") return;
  if (isAdding()) {
    markEnd(tapStart);
  } else {
    const vessel = vesselAt(tapStart, 2.5 * slackOf(event));
    if (vessel) choose(vessel, { moves: false });
  }
}

function onWheel(event) {
  event.preventDefault();
  // A pinch on a touchpad comes as a wheel with Ctrl, in small steps.
  const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002;
  moveView(pointOf(event), pointOf(event), Math.exp(-event.deltaY * rate));
}

function startGestures() {
  const picture = byId("picture");
  picture.onpointerdown = onPointerDown;
  picture.onpointermove = onPointerMove;
  picture.onpointerup = picture.onpointercancel = onPointerUp;
  picture.addEventListener("wheel", onWheel, { passive: false });
}
