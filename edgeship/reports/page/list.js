// The one list of all vessels. Only the rows in view exist, except in print.

const SPARE_ROWS = 8;
const KIND_ORDER = ["dark", "not_checked", "matched", "fixed"];

/** Makes a column that shows one of the report's numbers. */
const measure = (name, title, digits, field = name) => ({
  name,
  title,
  value: ({ row }) => row[field],
  content: ({ row }) => [
    row[field] == null ? "–" : element("span", "", row[field].toFixed(digits)),
  ],
});
const position = (name, title) => ({
  ...measure(name, title),
  content: ({ row }) => [coordinate(row[name])],
});

/** `value` is what a column sorts by, and `name` is its place in the style sheets' grids. */
const COLUMNS = [
  hasChips && { name: "chip", content: ({ chip }) => [chip && chipImage(chip)] },
  measure("id", "No.", 0),
  {
    name: "frame",
    title: "Frame",
    value: ({ frame }) => frame.rank,
    content: ({ frame }) => [elided(frame.title)],
  },
  frames.some((frame) => frame.day) && {
    name: "time",
    title: "Time UTC",
    value: ({ row }) => row.time,
    content: ({ row }) => [formatTime(row.time)],
  },
  measure("score", "Score", 2),
  measure("length", "Length", 0, "length_m"),
  measure("width", "Width", 0, "width_m"),
  measure("axis", "Axis", 0, "axis_deg"),
  hasPlaces ? position("lat", "Latitude") : measure("lat", "x px", 0, "x_px"),
  hasPlaces ? position("lon", "Longitude") : measure("lon", "y px", 0, "y_px"),
  KINDS.length > 0 && {
    name: "ais",
    title: hasAis ? "AIS" : "Fixed",
    value: ({ kind, row }) => `${KIND_ORDER.indexOf(kind)}${row.ais_name ?? ""}`,
    content: ({ kind, row }) => [
      kindBadge(kind),
      element("span", "declared", row.ais_name ?? row.ais_mmsi ?? row.ais_reason),
      row.ais_name && element("span", "print-only", row.ais_mmsi),
    ],
  },
  { name: "review", title: "Review", value: ({ review }) => review ?? "", content: reviewButtons },
].filter(Boolean);

let order = null; // { column, sign }
let ordered = []; // every known vessel
let shown = [];
let chosen = null;
let rowElements = new Map();

function chipImage(src) {
  return Object.assign(element("img"), { src, alt: "" });
}

function reviewButtons(vessel) {
  const toggle = (review, sign, words) => {
    const made = button(sign, review, (event) => {
      event.stopPropagation();
      setReview(vessel, vessel.review === review ? null : review);
      if (vessel.isShown) choose(vessel);
    });
    made.ariaPressed = vessel.review === review;
    return Object.assign(made, { title: words, ariaLabel: words, tabIndex: -1 });
  };
  const buttons =
    vessel.review === "added"
      ? [element("span", "new", "new"), toggle("rejected", "✕", "Remove")]
      : [toggle("accepted", "✓", "Accept"), toggle("rejected", "✕", "Reject")];
  return [element("div", "screen-only", ...buttons), element("span", "print-only", vessel.review)];
}

// Order

function sortBy(name) {
  const column = COLUMNS.find((each) => each.name === name);
  const firstSign = name === "score" ? -1 : 1;
  order = { column, sign: order?.column === column ? -order.sign : firstSign };
  const direction = order.sign > 0 ? "ascending" : "descending";
  for (const cell of byId("columns").children) {
    cell.ariaSort = cell.className === name ? direction : null;
  }
}

/** Compares two vessels by the sorted column. Unknown values come last, in either direction. */
function compareVessels(a, b) {
  const [first, second] = [order.column.value(a) ?? null, order.column.value(b) ?? null];
  if (first === second) return a.frame.index - b.frame.index || a.row.id - b.row.id;
  if (first === null || second === null) return first === null ? 1 : -1;
  return first < second ? -order.sign : order.sign;
}

// Rows

function showList() {
  // Sorting in place is quick, as the order seldom changes much.
  if (ordered.length !== known.size) ordered = [...known.values()];
  ordered.sort(compareVessels);
  const passes = currentFilter();
  for (const vessel of ordered) vessel.isShown = vessel.isPresent && passes(vessel);
  shown = ordered.filter((vessel) => vessel.isShown);

  const { unreviewed } = tally(shown);
  byId("shown").textContent = `${formatCount(shown.length)} of ${formatCount(vessels.length)}`;
  byId("accept-shown").textContent = `Accept ${formatCount(unreviewed)} shown`;
  byId("accept-shown").disabled = !unreviewed;
  byId("grid").ariaRowCount = shown.length + 1;
  const why = vessels.length ? "None matches the filters." : `No ${noun}s are listed.`;
  setText("empty", !shown.length && why);
  rowElements = new Map();
  showRows();
}

const rowHeight = () => parseFloat(getComputedStyle(byId("list")).getPropertyValue("--row"));

function showRows() {
  const [list, body, height] = [byId("list"), byId("rows"), rowHeight()];
  body.style.height = `${shown.length * height}px`;
  let [first, end] = [0, shown.length];
  if (!isPrinting) {
    const count = Math.ceil(list.clientHeight / height) + 2 * SPARE_ROWS;
    first = clamp(Math.floor(list.scrollTop / height) - SPARE_ROWS, 0, Math.max(0, end - count));
    end = Math.min(end, first + count);
  }
  body.style.paddingTop = `${first * height}px`;

  // Rows that stay in view are left in place, or text selected in them would be lost.
  const wanted = new Map();
  for (const [n, vessel] of shown.slice(first, end).entries()) {
    wanted.set(vessel, rowElements.get(vessel) ?? newRow(vessel, first + n));
  }
  const kept = new Set(wanted.values());
  for (const row of [...body.children]) if (!kept.has(row)) row.remove();
  let following = body.firstChild;
  for (const [vessel, row] of wanted) {
    if (row === following) following = row.nextSibling;
    else body.insertBefore(row, following);
    row.ariaSelected = vessel === chosen;
  }
  rowElements = wanted;
  byId("grid").ariaActiveDescendantElement = wanted.get(chosen) ?? null;
}

function newRow(vessel, index) {
  const cells = COLUMNS.map(({ name, content }) => {
    const cell = element("td", name, ...content(vessel));
    return Object.assign(cell, { role: "gridcell" });
  });
  const row = element("tr", `is-${vessel.kind} is-${vessel.review ?? "unreviewed"}`, ...cells);
  row.onclick = ({ target }) => {
    choose(vessel);
    if (!target.matches(".copyable")) revealPicture();
  };
  return Object.assign(row, { role: "row", ariaRowIndex: index + 2 });
}

/** Scrolls no further than it must to show the chosen row. */
function revealChosen() {
  const [list, index, height] = [byId("list"), shown.indexOf(chosen), rowHeight()];
  if (index >= 0) {
    const room = list.clientHeight - byId("columns").offsetHeight;
    const least = (index + 1) * height - room;
    list.scrollTop = clamp(list.scrollTop, least, index * height);
  }
  showRows();
}

function heading({ name, title }) {
  const sort = () => {
    sortBy(name);
    showFiltered();
  };
  // Print leaves buttons out of the headings that it repeats on each sheet.
  const parts = title
    ? [button(title, "screen-only", sort), element("span", "print-only", title)]
    : [];
  const cell = element("th", name, ...parts);
  return Object.assign(cell, { role: "columnheader" });
}

function startList() {
  fill(byId("columns"), COLUMNS.map(heading));
  byId("list").classList.toggle("with-chips", hasChips);
  byId("list").classList.toggle("with-ais", KINDS.length > 0);
  byId("list").onscroll = showRows;
  new ResizeObserver(showRows).observe(byId("list"));
  // Frame by frame, so that a review does not jump from one picture to another.
  const byFrame = isSurvey && frames.some((frame) => frame.day) ? "time" : "frame";
  sortBy(frames.length > 1 ? byFrame : "score");
}
