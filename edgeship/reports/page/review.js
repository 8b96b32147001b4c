// The review: the report with the journal's actions played over it.
//
// An action is { review, vessels }, { remove } or { add, frame }. The first two name vessels by
// their keys. The key of an added vessel is that of the action that added it.

/** Every vessel that has been on the page, with those since removed. */
const known = new Map(reported.map((vessel) => [vessel.key, vessel]));
let vessels = [];

function replay() {
  for (const frame of frames) frame.vessels = [];
  for (const vessel of known.values()) vessel.isPresent = false;
  for (const vessel of reported) enter(vessel);
  for (const key of journalKeys()) play(key, journal.get(key));
  vessels = frames.flatMap((frame) => frame.vessels);
}

function enter(vessel) {
  vessel.review = vessel.row.review ?? null;
  vessel.isPresent = true;
  vessel.frame.vessels.push(vessel);
}

/** Applies one action. Another tab may have undone the adding of a vessel that it names. */
function play(key, action) {
  if (action.add) {
    const frame = frames[action.frame];
    // The id is given only now, so that two tabs cannot give the same one.
    const row = { id: nextId(frame), ...action.add };
    if (!known.has(key)) known.set(key, newVessel(key, frame, row));
    enter(Object.assign(known.get(key), { row }));
  } else if (action.vessels) {
    for (const each of action.vessels) known.get(each).review = action.review;
  } else if (known.has(action.remove)) {
    const vessel = known.get(action.remove);
    vessel.isPresent = false;
    vessel.frame.vessels = vessel.frame.vessels.filter((other) => other !== vessel);
  }
}

function nextId(frame) {
  const taken = [...frame.vessels, ...frame.alsoSeen];
  return 1 + taken.reduce((most, { row }) => Math.max(most, row.id ?? 0), 0);
}

function act(action) {
  const key = record(action);
  showReview();
  return key;
}

/** Records a verdict: "accepted", "rejected" or null. Rejecting an added vessel removes it. */
function setReview(vessel, review) {
  if (vessel.review === "added") {
    if (review === "rejected") act({ remove: vessel.key });
  } else if (vessel.review !== review) {
    act({ review, vessels: [vessel.key] });
  }
}

function acceptAll(unreviewed) {
  if (unreviewed.length) act({ review: "accepted", vessels: unreviewed.map(({ key }) => key) });
}

/** Adds a vessel and returns it. `ends` has the pixels of bow and stern, or of the middle alone. */
function addVessel(frame, ends) {
  const [x_px, y_px] = midpoint(ends[0], ends.at(-1)).map((value) => rounded(value, 1));
  const place = frame.tiePoints ? toLonLat(frame, [x_px, y_px]) : [];
  const [lon = null, lat = null] = place.map((value) => rounded(value, 6));
  const row = {
    frame: frame.name,
    time: frame.summary.time ?? null,
    x_px,
    y_px,
    score: null,
    lon,
    lat,
    length_m: null,
    width_m: null,
    axis_deg: null,
    ...(ends.length === 2 && frame.pixelSize && measureHull(frame, ...ends)),
    review: "added",
  };
  return known.get(act({ add: row, frame: frame.index }));
}

/** Takes back this tab's last action. Returns the vessel that it changed, if it changed one. */
function undo() {
  const key = lastOwnKey();
  if (!key) return undefined;
  const { vessels: reviewed, remove } = journal.get(key);
  forget(key);
  showReview();
  return known.get(reviewed?.length === 1 ? reviewed[0] : remove);
}

function startOver() {
  for (const key of journalKeys()) forget(key);
  showReview();
}
