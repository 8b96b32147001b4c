// The filters choose which vessels the list and the picture show. The controls hold their state.

const SELECTS = ["kind-filter", "review-filter", "day-filter", "frame-filter"].map(byId);
const NO_DAY = "no time";

const filteredFrame = () => frames[byId("frame-filter").value];
const formatScore = (score) => score.toFixed(2);

function isFrameShown(frame) {
  const day = byId("day-filter").value;
  return (filteredFrame() ?? frame) === frame && (!day || day === (frame.day ?? NO_DAY));
}

/** Returns a function that tests a vessel against all the filters as they now stand. */
function currentFilter() {
  const [kind, review] = SELECTS.map((select) => select.value);
  const shownFrames = new Set(frames.filter(isFrameShown));
  const lowest = byId("slider").valueAsNumber;
  const words = byId("search").value.trim().toLowerCase();
  const textOf = (row) => joined([row.ais_name, row.ais_mmsi, row.ais_imo, row.ais_type]);
  // A score is compared as it reads, so that "from 0.86" keeps a row that says 0.86.
  const isLikely = (score) => score == null || score >= lowest || formatScore(score) >= lowest;
  return (vessel) =>
    shownFrames.has(vessel.frame) &&
    (!kind || vessel.kind === kind) &&
    (!review || (vessel.review ?? "unreviewed") === review) &&
    isLikely(vessel.row.score) &&
    (!words || textOf(vessel.row).toLowerCase().includes(words));
}

function showFilters() {
  const { value, valueAsNumber, min } = byId("slider");
  const active = SELECTS.filter((select) => select.value);
  for (const select of SELECTS) select.classList.toggle("active", active.includes(select));
  byId("lowest").textContent = formatScore(valueAsNumber);
  const words = joined(
    [
      ...active.map((select) => select.selectedOptions[0].text),
      value !== min && `score from ${formatScore(valueAsNumber)}`,
      byId("search").value && `“${byId("search").value}”`,
    ],
    ", ",
  );
  byId("filter-words").textContent = words && ` (only: ${words})`;
}

function setFilter(id, value) {
  byId(id).value = value;
  showFiltered();
}

function toggleFilter(id, value) {
  if (!byId(id).hidden) setFilter(id, byId(id).value === value ? "" : value);
}

function offer(id, all, options, isUseful) {
  fill(byId(id), [new Option(all, ""), ...options]);
  byId(id).hidden = !isUseful;
  byId(id).onchange = showFiltered;
}

function startFilters() {
  const option = (value, words = value) => new Option(capitalised(words), value);
  const kinds = KINDS.map((kind) => option(kind, SYMBOLS[kind].words));
  const reviews = ["unreviewed", "accepted", "rejected", "added"].map((review) => option(review));
  offer("kind-filter", `All ${noun}s`, kinds, kinds.length);
  offer("review-filter", "Any review", reviews, true);
  offer(
    "day-filter",
    "All days",
    days.map(({ day }) => option(day ?? NO_DAY)),
    days.length > 1,
  );
  offer("frame-filter", "All frames", frames.map(frameOption), frames.length > 1);
  byId("frame-filter").onchange = () => {
    if (filteredFrame()) showScene(filteredFrame());
    showFiltered();
  };

  const least = reported.reduce((score, { row }) => Math.min(score, row.score ?? 1), 1);
  byId("slider").min = byId("slider").value = reported.length ? Math.floor(100 * least) / 100 : 0;
  byId("search").hidden = !reported.some(({ row }) => row.ais_mmsi);
  byId("slider").oninput = byId("search").oninput = showFiltered;
}
