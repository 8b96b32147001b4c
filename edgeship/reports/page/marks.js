// The marks on the picture: a box where a hull is large enough to see, and else a symbol.

const HALO = "#0a1014";
const BOX_MARGIN = 4; // lengths here are in screen pixels
const CROWD = 300; // more marks than this in view are drawn small, and without numbers
const MOST_LABELS_ON_MAP = 40; // where the numbers of many frames say little
const PATHS = Object.fromEntries(
  Object.entries(SYMBOLS).map(([name, { path }]) => [name, new Path2D(path)]),
);

/** For each symbol, its marks: { place, row, vessel, symbol }. An unseen vessel has no `vessel`. */
let marks = new Map();

/** While a vessel is being added, no mark is filtered out, so that none is added twice. */
const isMarked = (vessel) => vessel.isShown || vessel === chosen || isAdding();

function placeMarks() {
  marks = new Map(Object.keys(SYMBOLS).map((name) => [name, []]));
  const add = (symbol, row, vessel) => {
    const place = scene.placeOf(row);
    if (place) marks.get(symbol).push({ place, row, vessel, symbol });
  };
  for (const frame of scene.frames) {
    for (const vessel of frame.vessels.filter(isMarked)) {
      add(vessel.review === "rejected" ? "rejected" : vessel.kind, vessel.row, vessel);
    }
  }
  for (const { vessel, row } of scene.frame?.alsoSeen ?? []) {
    if (vessel.isPresent) add(vessel.review === "rejected" ? "rejected" : "also_seen", row, vessel);
  }
  for (const { frame, row } of unseen) {
    if (scene.frame ? frame === scene.frame : isFrameShown(frame)) add("unseen", row);
  }
}

function showLegend() {
  const entries = [...marks].reverse().filter(([, own]) => own.length);
  const entry = (sign, count, words) =>
    element("li", "", sign, element("b", "", formatCount(count)), ` ${words}`);
  const hidden = sum(scene.frames, (frame) => sum(frame.vessels, (vessel) => !isMarked(vessel)));
  fill(byId("legend"), [
    ...entries.map(([name, { length }]) =>
      entry(symbol(name), length, SYMBOLS[name].words ?? plural(length, noun)),
    ),
    ...(hidden ? [entry(null, hidden, "filtered out")] : []),
  ]);
}

/** Returns the screen corners of a mark's box, or null if it has none or it would be too small. */
function boxOnScreen({ place, row, vessel }) {
  const smallest = scene.frame?.overview ? 14 : 28; // in a picture, a symbol would hide the hull
  if (scene.fromPixel && vessel?.row === row && vessel.outline) {
    const corners = vessel.outline.map(scene.fromPixel).map(toScreen);
    return distance(corners[0], corners[2]) < smallest ? null : corners;
  }
  const metres = scene.metresAUnit(place) / camera.zoom; // to a screen pixel
  if (!metres || row.axis_deg == null || !(row.length_m / metres >= smallest)) return null;
  const [sin, cos] = [Math.sin(radians(row.axis_deg)), Math.cos(radians(row.axis_deg))];
  const halfLength = row.length_m / 2 + BOX_MARGIN * metres;
  const halfWidth = (row.width_m ?? row.length_m / 6) / 2 + BOX_MARGIN * metres;
  return [
    [1, -1],
    [1, 1],
    [-1, 1],
    [-1, -1],
  ].map(([ahead, abeam]) => {
    const [along, across] = [ahead * halfLength, abeam * halfWidth];
    return toScreen(scene.step(place, [along * sin + across * cos, along * cos - across * sin]));
  });
}

/** Returns the marks in view, less those that another mark with the same symbol would cover. */
function marksInView() {
  const [width, height] = pictureSize;
  const reach = Math.max(20, camera.zoom * scene.closeUp * 0.5); // a long hull may reach into view
  const inView = [];
  for (const own of marks.values()) {
    const cells = new Set();
    for (const mark of own) {
      const [x, y] = toScreen(mark.place);
      if (x < -reach || y < -reach || x > width + reach || y > height + reach) continue;
      const cell = (Math.round(y / 4) << 16) + Math.round(x / 4);
      if (cells.has(cell) && mark.vessel !== chosen) continue;
      cells.add(cell);
      inView.push({ mark, point: [x, y], box: boxOnScreen(mark) });
    }
  }
  return inView;
}

function paintMarks(context) {
  const inView = marksInView();
  const isCrowded = inView.length > CROWD;
  Object.assign(context, { lineJoin: "round", lineCap: "round", font: "600 12px system-ui" });
  const stamps = new Map(marks.keys().map((name) => [name, stamp(name, isCrowded ? 0.5 : 1)]));
  for (const { mark, point, box } of inView) {
    if (box) paintBox(context, mark, box);
    else context.drawImage(stamps.get(mark.symbol), point[0] - 10, point[1] - 10, 20, 20);
  }
  const chosenOnes = inView.filter(({ mark }) => mark.vessel === chosen);
  for (const each of chosenOnes) paintChoice(context, each);
  const hasLabels = inView.length <= (scene.frame ? CROWD : MOST_LABELS_ON_MAP);
  const labelled = distinct([...chosenOnes, ...(hasLabels ? inView.toReversed() : [])]);
  const taken = labelled.map(({ point }) => boundsOf([point], 4));
  for (const each of labelled) paintLabel(context, each, taken);
}

/** Returns a symbol as a bitmap, which is far quicker to copy than to draw again. */
function stamp(name, scale) {
  const side = Math.ceil(20 * devicePixelRatio);
  const context = new OffscreenCanvas(side, side).getContext("2d");
  context.lineJoin = context.lineCap = "round";
  context.translate(side / 2, side / 2);
  context.scale((scale * side) / 20, (scale * side) / 20);
  paintSymbol(context, name);
  return context.canvas.transferToImageBitmap();
}

function paintSymbol(context, name, colour = SYMBOLS[name].colour) {
  if (colour !== HALO) strokeWith(context, HALO, 4, PATHS[name]);
  strokeWith(context, colour, 1.8, PATHS[name]);
  context.fillStyle = colour;
  if (SYMBOLS[name].isSolid) context.fill(PATHS[name]);
}

function strokeWith(context, strokeStyle, lineWidth, path) {
  Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
}

function pathThrough(...rings) {
  return new Path2D(rings.map((ring) => `M${ring.join(" ")}Z`).join(""));
}

function paintBox(context, { symbol, row }, box) {
  const { colour } = SYMBOLS[symbol];
  if (row.outline_px && scene.fromPixel) {
    const rings = row.outline_px.flat().map((ring) => ring.map(scene.fromPixel).map(toScreen));
    context.fillStyle = `${colour}38`;
    context.fill(pathThrough(...rings), "evenodd");
  }
  const [path, width] = [pathThrough(box), symbol === "dark" ? 3 : 1.5];
  context.setLineDash(["rejected", "also_seen"].includes(symbol) ? [4, 5] : []);
  strokeWith(context, `${HALO}a0`, width + 2, path);
  strokeWith(context, colour, width, path);
  context.setLineDash([]);
}

const radiusOf = ({ point, box }) => (box ? distance(point, box[0]) : 6);

function paintChoice(context, each) {
  const ring = new Path2D();
  ring.arc(...each.point, radiusOf(each) + 7, 0, 2 * Math.PI);
  strokeWith(context, `${HALO}a0`, 3.5, ring);
  strokeWith(context, "#fff", 1.5, ring);
}

function labelOf({ symbol, row, vessel }, box) {
  if (symbol === "unseen") return String(row.name ?? row.mmsi);
  const review = { accepted: "✓", added: "added" }[vessel.review];
  return joined([String(row.id), box && symbol === "dark" && "DARK", review], " ");
}

/** Returns bounds of this size beside a mark that cover none of those `taken`, if it finds any. */
function roomBeside({ point, box }, [width, height], taken) {
  const [left, top, right, bottom] = box ? boundsOf(box, 3) : boundsOf([point], 9);
  const [x, y] = [point[0] - width / 2, point[1] - height / 2];
  const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  const isInView = (room) => room[0] >= 0 && room[1] >= 0 && room[2] <= pictureSize[0];
  return [
    [x, top - height],
    [x, bottom],
    [right, y],
    [left - width, y],
  ]
    .map(([x, y]) => [x, y, x + width, y + height])
    .find((room) => isInView(room) && !taken.some((other) => overlap(room, other)));
}

/** Draws a tag with the mark's number. A dark vessel's tag is solid. */
function paintLabel(context, { mark, point, box }, taken) {
  const text = labelOf(mark, box);
  const indent = box && SYMBOLS[mark.symbol].words ? 17 : 4;
  const [width, height] = [context.measureText(text).width + indent + 4, 16];
  const room = roomBeside({ point, box }, [width, height], taken);
  if (!room) return;
  taken.push(room);

  const { colour, isSolid } = SYMBOLS[mark.symbol];
  const [back, front] = isSolid ? [colour, HALO] : [`${HALO}d0`, colour];
  context.save();
  context.translate(room[0], room[1]);
  context.beginPath();
  context.roundRect(0, 0, width, height, 3);
  context.fillStyle = back;
  context.fill();
  context.fillStyle = front;
  context.fillText(text, indent, 12);
  if (indent > 4) {
    context.transform(0.7, 0, 0, 0.7, 9, 8);
    paintSymbol(context, mark.symbol, front);
  }
  context.restore();
}

/** Returns the vessel whose mark is under a point on the screen, or within `slack` of it. */
function vesselAt(point, slack) {
  const context = byId("picture").getContext("2d");
  const isHit = (each) =>
    distance(point, each.point) <= slack ||
    (each.box && context.isPointInPath(pathThrough(each.box), ...point));
  const hits = marksInView().filter((each) => each.mark.vessel && isHit(each));
  hits.sort((a, b) => distance(point, a.point) - distance(point, b.point));
  return hits[0]?.mark.vessel;
}
