// Adding a vessel: mark one end and then the other, or mark one point twice.

const SAME_POINT = 3; // screen pixels

let draft = null; // { ends, aim }: the frame's pixels marked so far, and the mouse's position

const isAdding = () => draft !== null;

/** Returns the frame to add to. On the map, that is the filter's or the chosen vessel's. */
function frameToAddTo() {
  const frame = scene.frame ?? filteredFrame() ?? chosen?.frame;
  return frame?.size ? frame : null;
}

function showAddButton() {
  byId("add").disabled = !frameToAddTo();
  const why = scene.frame ? "The size of this frame is not known" : "Choose a frame first";
  byId("add").title = byId("add").disabled ? why : "";
}

function startAdding() {
  const frame = frameToAddTo();
  if (!frame) return;
  showScene(frame);
  draft = { ends: [], aim: null };
  showAdding();
  byId("picture").focus({ preventScroll: true });
  revealPicture();
}

function stopAdding() {
  if (!isAdding()) return;
  draft = null;
  showAdding();
}

function showAdding(complaint) {
  const step = draft?.ends.length ? "Now mark the other end." : `Mark one end of the ${noun}.`;
  byId("instruction").textContent = complaint ?? step;
  byId("add-point").disabled = !draft?.ends.length;
  byId("adding").hidden = !isAdding();
  byId("toolbar").hidden = isAdding();
  byId("stage").classList.toggle("adding", isAdding());
  showMarks();
}

/** Moves the aim. Null returns it to the middle of the picture, where the keys work. */
function aimAt(point) {
  if (!isAdding()) return;
  draft.aim = point;
  requestPaint();
}

const pixelAt = (point) => scene.toPixel(toScene(point));
const firstEndOnScreen = () => toScreen(scene.fromPixel(draft.ends[0]));

function markEnd(point) {
  const pixel = pixelAt(point);
  if (pixel.some((value, axis) => value < 0 || value > scene.frame.size[axis])) {
    showAdding("That is outside the frame.");
  } else if (!draft.ends.length) {
    draft.ends.push(pixel);
    showAdding();
  } else {
    if (distance(point, firstEndOnScreen()) > SAME_POINT) draft.ends.push(pixel);
    finishAdding();
  }
}

function finishAdding() {
  const { ends } = draft;
  stopAdding();
  const vessel = addVessel(scene.frame, ends);
  choose(vessel, { moves: false });
  announce(`Added ${noun} ${vessel.row.id}.`);
}

function paintAdding(context) {
  const aim = draft.aim ?? pictureCentre();
  const path = new Path2D(draft.aim ? "" : `M${aim}m-16 0h12m8 0h12M${aim}m0-16v12m0 8v12`);
  if (draft.ends.length) {
    const end = firstEndOnScreen();
    path.moveTo(end[0] + 4, end[1]);
    path.arc(...end, 4, 0, 2 * Math.PI);
    // A finger has no aim between its taps.
    if (draft.aim || !matchMedia("(hover: none)").matches) paintSpan(context, path, end, aim);
  }
  strokeWith(context, HALO, 3.5, path);
  strokeWith(context, "#fff", 1.5, path);
}

function paintSpan(context, path, end, aim) {
  path.moveTo(...end);
  path.lineTo(...aim);
  if (!scene.frame.pixelSize) return;
  const { length_m } = measureHull(scene.frame, draft.ends[0], pixelAt(aim));
  const label = [`${length_m.toFixed(0)} m`, aim[0] + 12, aim[1] - 10];
  Object.assign(context, { strokeStyle: HALO, lineWidth: 3, fillStyle: "#fff" });
  context.strokeText(...label);
  context.fillText(...label);
}

function startAddingControls() {
  byId("add").textContent = `+ Add ${noun}`;
  byId("add").onclick = startAdding;
  byId("add-point").onclick = finishAdding;
  byId("cancel").onclick = stopAdding;
}
