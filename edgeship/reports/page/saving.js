// Saves the report as GeoJSON again, with the review in it and all else as it was.

let lastSave = null; // { name, keys, url }

const isSaved = () => lastSave?.keys === journalKeys().join();

/** Parses JSON, keeping the digits of numbers that JavaScript would change, such as 64-bit ids. */
function parseExactly(text) {
  if (!JSON.rawJSON) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

function reviewedReport() {
  const saved = parseExactly(byId("report").textContent);
  saved.features = vessels.map((vessel) => reviewedFeature(vessel, saved.features[vessel.key]));
  for (const frame of frames) recountFrame(saved.edgeship.frames[frame.index], frame);
  for (const row of saved.edgeship.days ?? []) {
    const { vessels, matched, dark, not_checked, fixed } = tally(vesselsOfDay(row.day));
    Object.assign(row, { vessels, matched, dark, not_checked, fixed });
  }
  return saved;
}

function reviewedFeature({ row, review }, feature) {
  if (!feature) {
    const geometry = row.lon === null ? null : { type: "Point", coordinates: [row.lon, row.lat] };
    return { type: "Feature", geometry, properties: row };
  }
  feature.properties.review = review ?? undefined;
  return feature;
}

function recountFrame(summary, frame) {
  const { vessels, rejected } = tally(frame.vessels);
  summary.ships = vessels;
  summary.rejected = rejected || undefined;
  if (!troubleOf(frame)) summary.status = vessels ? "ships" : "no_ships";
}

/** Returns the text with a line for each feature, frame and day, as geojson.py writes it. */
function toGeoJson({ features, edgeship, ...members }) {
  const lines = (rows) => `[${rows.map((row) => `\n${JSON.stringify(row)}`).join(",")}]`;
  const own = Object.entries(edgeship).map(
    ([name, value]) => `"${name}": ${Array.isArray(value) ? lines(value) : JSON.stringify(value)}`,
  );
  const opening = JSON.stringify(members).slice(0, -1);
  return `${opening},\n"features": ${lines(features)},\n"edgeship": {${own.join(", ")}}}\n`;
}

function savedName() {
  const file = location.pathname.split("/").at(-1);
  const stem = file.replace(/(\.reviewed)?\.html?$/i, "") || "report";
  try {
    return `${decodeURIComponent(stem)}.reviewed.geojson`;
  } catch {
    return "report.reviewed.geojson";
  }
}

function save() {
  const blob = new Blob([toGeoJson(reviewedReport())], { type: "application/geo+json" });
  if (lastSave) URL.revokeObjectURL(lastSave.url);
  lastSave = { name: savedName(), keys: journalKeys().join(), url: URL.createObjectURL(blob) };
  Object.assign(element("a"), { href: lastSave.url, download: lastSave.name }).click();
  showKept();
}

/** Says where the review is kept, and warns if the browser cannot keep it. */
function showKept() {
  const changes = counted(journal.size, "change");
  const kept = unstored.size ? `${changes}, not saved` : `${changes}, kept in this browser`;
  setText("kept", isSaved() ? `Saved as ${lastSave.name}` : journal.size ? kept : "No changes");
  const warning =
    `This browser's storage is ${storageFault}, so your changes will be lost on reload. ` +
    "Use Save GeoJSON before you leave the page.";
  setText("storage-fault", storageFault && warning);
  byId("undo").disabled = !lastOwnKey();
  byId("start-over").disabled = !journal.size;
}

addEventListener("beforeunload", (event) => {
  if (unstored.size && !isSaved()) event.preventDefault();
});
