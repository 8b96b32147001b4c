// The picture: which scene it shows, from where, and what is written round it.

const MAP = "map"; // its value in the drop-down, where a frame's is its index
const hasMap = hasPlaces && frames.length > 1;

let scene = null;
let camera = null; // { x, y, zoom }, where zoom is screen pixels to a unit of the scene
let isFitted = true;
let pictureSize = [1, 1];
let pendingPaint = 0;

const isCloudShown = () => byId("show-cloud").ariaPressed === "true";
const pictureCentre = () => midpoint([0, 0], pictureSize);

const toScreen = ([x, y]) => [
  (x - camera.x) * camera.zoom + pictureSize[0] / 2,
  (y - camera.y) * camera.zoom + pictureSize[1] / 2,
];
const toScene = ([x, y]) => [
  (x - pictureSize[0] / 2) / camera.zoom + camera.x,
  (y - pictureSize[1] / 2) / camera.zoom + camera.y,
];

// The scene

/** Shows a frame, or the map if there is none. */
function showScene(frame) {
  if (scene && scene.frame === frame) return;
  scene = frame ? sceneOf(frame) : mapScene(frames);
  stopAdding();
  byId("scene").value = frame?.index ?? MAP;
  byId("show-cloud").hidden = !frame?.cloudMap;
  showAddButton();
  setText("no-picture", whyNoPicture(frame));
  byId("about").hidden = !frame;
  fill(byId("facts"), frame ? factsOf(frame) : []);
  showMarks();
  measurePicture();
  fit();
}

function showMarks() {
  if (scene.frame) byId("headline").textContent = headlineOf(scene.frame);
  placeMarks();
  showLegend();
  requestPaint();
}

/** Goes to a vessel: in its frame's picture, or on the map if the map is up and there is none. */
function showVessel({ frame, row }) {
  const staysOnMap = !scene.frame && !frame.overview && row.lon != null;
  if (!staysOnMap) showScene(frame);
  const place = scene.placeOf(row);
  if (place) moveCamera(place, Math.max(camera.zoom, closeUpZoom()));
}

/** Scrolls the picture into view, which a narrow screen may have left. */
function revealPicture() {
  byId("stage").scrollIntoView({ block: "nearest" });
}

function whyNoPicture(frame) {
  if (frame ? frame.overview : frames.some((each) => each.overview)) return null;
  const { summary } = frame ?? frames[0] ?? { summary: {} };
  if (frame && summary.status === "failed") return "No picture, as the frame could not be read.";
  if (summary.downlink) return "No picture: a downlink carries positions and sizes, not the frame.";
  const source = summary.survey
    ? "a survey is made from reports, which hold none"
    : "this page was made from a report that holds none";
  return joined(
    [
      `No picture: ${source}.`,
      frame
        ? summary.placement?.scanned_px && "The shaded area was scanned."
        : "The outlines are frames.",
      summary.survey && !hasChips && `With --chips, the list shows each ${noun}.`,
    ],
    " ",
  );
}

function factsOf({ summary }) {
  const { time, coverage, ais, survey, downlink, provenance, reading } = summary;
  const asText = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));
  return [{ time: time ?? "unknown" }, coverage, ais, survey, downlink, provenance, reading]
    .flatMap((group) => Object.entries(group ?? {}))
    .filter(([, value]) => value != null)
    .flatMap(([name, value]) => [
      element("dt", "", name.replaceAll("_", " ")),
      element("dd", "", [value].flat(2).map(asText).join(", ")),
    ]);
}

// The camera

const closeUpZoom = () => Math.min(...pictureSize) / scene.closeUp;

function fittingZoom() {
  const [left, top, right, bottom] = scene.bounds;
  const share = scene.frame?.overview ? 1 : 0.9;
  return share * Math.min(pictureSize[0] / (right - left), pictureSize[1] / (bottom - top));
}

function limitZoom(zoom) {
  return clamp(zoom, fittingZoom() / 2, Math.max(20 * closeUpZoom(), fittingZoom()));
}

function moveCamera([x, y], zoom) {
  camera = { x, y, zoom: limitZoom(zoom) };
  isFitted = false;
  requestPaint();
}

function fit() {
  moveCamera(midpoint(scene.bounds.slice(0, 2), scene.bounds.slice(2)), fittingZoom());
  isFitted = true;
}

/** Zooms by a factor, and brings what is at one point of the screen to another. */
function moveView(from, to, factor = 1) {
  const [[x, y], [middleX, middleY]] = [toScene(from), pictureCentre()];
  const zoom = limitZoom(camera.zoom * factor);
  moveCamera([x - (to[0] - middleX) / zoom, y - (to[1] - middleY) / zoom], zoom);
}

const zoomBy = (factor) => moveCamera([camera.x, camera.y], camera.zoom * factor);
const panBy = (step) => moveView(step, [0, 0]);

/** Reads the canvas's size, which the window or something opened beside it may have changed. */
function measurePicture() {
  const { width, height } = byId("picture").getBoundingClientRect();
  if (!(width && height) || isPrinting) return;
  pictureSize = [width, height];
  byId("stage").style.setProperty("--shape", width / height);
}

// Painting

function requestPaint() {
  pendingPaint ||= requestAnimationFrame(paintPicture);
}

function paintPicture() {
  cancelAnimationFrame(pendingPaint);
  pendingPaint = 0;
  const canvas = byId("picture");
  const density = isPrinting ? 3 : devicePixelRatio;
  [canvas.width, canvas.height] = pictureSize.map((side) => Math.round(side * density));
  const context = canvas.getContext("2d");
  context.save();
  context.scale(density, density);
  context.imageSmoothingQuality = "high";
  scene.paint(context);
  paintMarks(context);
  if (isAdding()) paintAdding(context);
  context.restore();
  showScale();
  showNorth();
}

function showScale() {
  const metresAPixel = scene.metresAUnit([camera.x, camera.y]) / camera.zoom;
  const metres = metresAPixel && roundStep(130 * metresAPixel);
  const about = scene.frame?.sizeCaveat ? "~" : "";
  const length = metres < 1000 ? `${metres} m` : `${formatCount(metres / 1000)} km`;
  setText("scale", metres && about + length);
  // As a share of the picture, it stays right when print scales the picture.
  byId("scale").style.width = `${(100 * metres) / metresAPixel / pictureSize[0]}%`;
}

function showNorth() {
  byId("north").toggleAttribute("hidden", !scene.hasNorth);
  byId("no-north").hidden = scene.hasNorth || !scene.frame?.size;
  if (!scene.hasNorth) return;
  const [x, y] = scene.step([camera.x, camera.y], [0, 100]);
  byId("north").style.rotate = `${degrees(Math.atan2(x - camera.x, camera.y - y)).toFixed(1)}deg`;
}

function startViewer() {
  fill(byId("scene"), [
    ...(hasMap ? [new Option(`Map of all ${counted(frames.length, "frame")}`, MAP)] : []),
    ...frames.map(frameOption),
  ]);
  byId("scene").onchange = ({ target }) => goToFrame(frames[target.value]);
  byId("zoom-in").onclick = () => zoomBy(1.6);
  byId("zoom-out").onclick = () => zoomBy(1 / 1.6);
  byId("fit").onclick = fit;
  byId("show-cloud").onclick = ({ target }) => {
    target.ariaPressed = !isCloudShown();
    requestPaint();
  };
  const first = frames.find((frame) => frame.overview);
  showScene(first ?? (hasMap ? undefined : (reported[0]?.frame ?? frames[0])));
  new ResizeObserver(() => {
    measurePicture();
    if (isFitted) fit();
    paintPicture();
  }).observe(byId("picture"));
}

function frameOption(frame) {
  return new Option(joined([frame.title, troubleOf(frame)], " — "), frame.index);
}
