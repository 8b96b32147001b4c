// The report, as frames and vessels. A vessel's `row` is the properties of its feature.

const report = JSON.parse(byId("report").textContent);
const extras = JSON.parse(byId("extras").textContent);

const frames = report.edgeship.frames.map((summary, index) => {
  const { width_px, height_px, pixel_size_m } = summary.reading ?? {};
  return {
    ...extras.frames[index],
    index,
    summary,
    name: summary.frame,
    day: summary.time?.slice(0, 10) ?? null,
    size: width_px && height_px ? [width_px, height_px] : null,
    pixelSize: pixel_size_m ?? null,
    vessels: [],
    alsoSeen: [], // where this frame shows the vessels that a survey lists under another
  };
});

/** The report's own vessels. The key of each is the index of its feature. */
const reported = frames
  .flatMap((frame) => frame.chips.map((chip, n) => ({ frame, chip, n })))
  .map(({ frame, chip, n }, key) => {
    const row = report.features[key].properties;
    return newVessel(key, frame, row, chip, frame.outlines[n]);
  });

const unseen = frames.flatMap((frame) =>
  (frame.summary.ais_unseen ?? []).map((declared, n) => {
    const [x_px, y_px] = frame.unseenPixels[n] ?? [];
    return { frame, row: { ...declared, x_px, y_px } };
  }),
);

const days = report.edgeship.days ?? [];
const isSurvey = days.length > 0;
const hasAis =
  reported.some(({ row }) => row.ais_state) || frames.some(({ summary }) => summary.ais_unseen);
const hasPlaces =
  frames.some((frame) => frame.tiePoints) || reported.some(({ row }) => row.lon != null);
const hasChips = reported.some((vessel) => vessel.chip);

const labels = distinct(frames.map(({ summary }) => summary.provenance?.label).filter(Boolean));
/** The word for what the model detects. A downlink does not carry it. */
const noun = labels.length === 1 ? labels[0] : "detection";

function newVessel(key, frame, row, chip = null, outline = null) {
  return { key, frame, row, chip, outline, kind: kindOf(row), review: null, isPresent: true };
}

/** Returns a vessel's kind, as a survey counts it. Each vessel is of exactly one. */
function kindOf(row) {
  if (row.fixed) return "fixed";
  return row.ais_state === "unmatched" ? "dark" : (row.ais_state ?? "not_checked");
}

/** Counts vessels by kind and by review. A rejected vessel counts only as that. */
function tally(vessels) {
  const counts = { vessels: 0, matched: 0, dark: 0, not_checked: 0, fixed: 0 };
  Object.assign(counts, { unreviewed: 0, accepted: 0, rejected: 0, added: 0 });
  for (const { kind, review } of vessels) {
    counts[review ?? "unreviewed"] += 1;
    if (review === "rejected") continue;
    counts.vessels += 1;
    counts[kind] += 1;
  }
  return counts;
}

function vesselsOfDay(day) {
  const surveyed = frames.filter((frame) => frame.summary.survey && frame.day === day);
  return surveyed.flatMap((frame) => frame.vessels);
}

/** Returns a frame's outcome in words, with its count of vessels after the review. */
function outcomeOf(frame) {
  if (["failed", "nothing_visible"].includes(frame.summary.status)) return frame.remarks;
  const count = tally(frame.vessels).vessels;
  const label = frame.summary.provenance?.label ?? noun;
  return `${count ? counted(count, label) : `no ${label}s`}${frame.remarks}`;
}

/** Returns the outcome after the frame's name, unless a failure's reason already starts with it. */
function headlineOf(frame) {
  const outcome = outcomeOf(frame);
  return outcome.startsWith(frame.name) ? outcome : `${frame.name}: ${outcome}`;
}

const TROUBLES = { failed: "failed", partial: "partial", nothing_visible: "nothing visible" };
const troubleOf = (frame) => TROUBLES[frame.summary.status];

const framesNamed = Map.groupBy(frames, (frame) => frame.name);

/** Gives each frame its `rank` by name, and a short `title` that no other has. */
function titleFrames() {
  const { compare } = new Intl.Collator("en", { numeric: true });
  for (const [rank, frame] of frames.toSorted((a, b) => compare(a.name, b.name)).entries()) {
    frame.rank = rank;
  }
  const withoutFolder = (name) => name.replace(/^.*[/\\](?=.)/, "");
  const isFolderNeeded = distinct(framesNamed.keys().map(withoutFolder)).length < framesNamed.size;
  for (const [name, namesakes] of framesNamed) {
    const title = isFolderNeeded ? name : withoutFolder(name);
    for (const [n, frame] of namesakes.entries()) {
      frame.title = namesakes.length > 1 ? `${title} (${n + 1})` : title;
    }
  }
}

/** Gives each frame its detections of the vessels that a survey lists under another frame. */
function assignAlsoSeen() {
  for (const vessel of reported) {
    const pass = vessel.frame.summary.survey?.pass;
    for (const detection of vessel.row.also_seen ?? []) {
      const others = (framesNamed.get(detection.frame) ?? []).filter(
        (frame) => frame !== vessel.frame && frame.summary.survey?.pass === pass,
      );
      const frame = others.find(({ summary }) => summary.time === detection.time) ?? others[0];
      frame?.alsoSeen.push({ vessel, row: detection });
    }
  }
}

titleFrames();
assignAlsoSeen();
