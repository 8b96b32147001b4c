// The tabs, and the tables behind them: days, frames, and vessels on AIS that were not seen.

const ROWS_AT_A_TIME = 250;

const numeric = (title, value) => ({
  title,
  className: "number",
  content: (item) => [value(item) ?? "–"],
});
const textual = (title, content) => ({ title, className: "", content });
const countOf = (title, value) =>
  numeric(title, (item) => (value(item) == null ? null : formatCount(value(item))));
const kindCounts = (kinds) =>
  kinds.map((kind) => countOf(capitalised(SYMBOLS[kind].words), ({ counts }) => counts?.[kind]));
const vesselCount = countOf(`${capitalised(noun)}s`, ({ counts }) => counts.vessels);
const smallPrint = (...parts) => element("small", "", ...parts);

const DAYS_TABLE = {
  id: "days",
  title: "Days",
  count: days.length,
  items: () => days.map((day) => ({ ...day, counts: tally(vesselsOfDay(day.day)) })),
  open({ day }) {
    byId("frame-filter").value = "";
    if (days.length > 1) setFilter("day-filter", day ?? NO_DAY);
    if (hasMap) showScene(undefined);
    showPanel("vessels");
  },
  columns: [
    textual("Day UTC", ({ day }) => [capitalised(day ?? NO_DAY)]),
    countOf("Passes", ({ passes }) => passes),
    numeric("Frames", ({ frames, failed }) =>
      element(
        "span",
        "",
        formatCount(frames),
        failed > 0 && element("small", "bad", `${failed} failed`),
      ),
    ),
    numeric("Seen km²", ({ seen_km2 }) => formatArea(seen_km2)),
    numeric("Cloud km²", ({ cloud_km2 }) => formatArea(cloud_km2)),
    vesselCount,
    ...kindCounts(KINDS),
    ...(hasAis ? [countOf("Not seen", (day) => day.unseen)] : []),
  ],
};

const FRAMES_TABLE = {
  id: "frames",
  title: "Frames",
  count: frames.length,
  // A frame that failed has no counts, so that its zeros do not pass for empty sea.
  items: () =>
    frames.map((frame) => ({
      frame,
      counts: frame.summary.status === "failed" ? null : tally(frame.vessels),
    })),
  open: ({ frame }) => goToFrame(frame),
  columns: [
    textual("Frame", ({ frame }) => [frame.title]),
    textual("Time UTC", ({ frame }) => [element("time", "", formatTime(frame.summary.time))]),
    textual("Outcome", ({ frame }) => [
      troubleOf(frame) &&
        frame.summary.status !== "nothing_visible" &&
        element("b", "bad", `${capitalised(troubleOf(frame))} `),
      outcomeOf(frame),
    ]),
    ...kindCounts(hasAis ? ["dark"] : []),
    countOf("To review", ({ counts }) => counts?.unreviewed),
  ],
};

const UNSEEN_TABLE = {
  id: "unseen",
  title: "On AIS, not seen",
  count: unseen.length,
  items: () => unseen,
  open(vessel) {
    showScene(vessel.frame); // even from the map, as a vessel is added to a frame
    showVessel(vessel);
    revealPicture();
  },
  columns: [
    textual("Vessel", ({ row }) => [
      String(row.name ?? row.mmsi),
      smallPrint(joined([`MMSI ${row.mmsi}`, row.imo && `IMO ${row.imo}`, row.type])),
    ]),
    numeric("Length\u00a0m", ({ row }) => row.length_m?.toFixed(0)),
    numeric("Latitude", ({ row }) => coordinate(row.lat)),
    numeric("Longitude", ({ row }) => coordinate(row.lon)),
    textual("Frame", ({ frame }) => [frame.title, smallPrint(formatTime(frame.summary.time))]),
  ],
};

const TABLES = [DAYS_TABLE, FRAMES_TABLE, UNSEEN_TABLE].filter((table) => table.count);
let openPanel = "vessels";

function showTable(table) {
  const items = table.items();
  const limit = isPrinting ? Infinity : table.limit;
  const headings = table.columns.map(({ title, className }) => element("th", className, title));
  const body = element("tbody");
  fill(
    body,
    items.slice(0, limit).map((item) => tableRow(table, item)),
  );
  const more = button(`Show more of the ${formatCount(items.length)}`, "more", () => {
    table.limit += 4 * ROWS_AT_A_TIME;
    showTable(table);
  });
  byId(table.id).replaceChildren(
    element("h2", "", table.title),
    element("table", "", element("thead", "", element("tr", "", ...headings)), body),
    items.length > limit ? more : "",
  );
}

/** Makes a row. Its first cell's text is a button that clicks the row, so that keys reach it. */
function tableRow({ columns, open }, item) {
  const cells = columns.map(({ className, content }) => element("td", className, ...content(item)));
  cells[0].prepend(element("button", "link", cells[0].firstChild));
  return Object.assign(element("tr", "", ...cells), { onclick: () => open(item) });
}

function showTables() {
  for (const table of TABLES) if (isPrinting || table.id === openPanel) showTable(table);
  byId("tab-vessels").lastChild.textContent = formatCount(tally(vessels).vessels);
}

function showPanel(id) {
  openPanel = id;
  for (const tab of byId("tabs").children) {
    const panel = byId(tab.getAttribute("aria-controls"));
    tab.ariaSelected = panel.classList.toggle("open", panel.id === id);
  }
  showTables();
}

function startTables() {
  const title = `${capitalised(noun)}s`;
  byId("vessels").querySelector("h2").textContent = title;
  for (const { id, title: words, count } of [{ id: "vessels", title, count: 0 }, ...TABLES]) {
    const tab = element("button", "", words, " ", element("span", "quiet", formatCount(count)));
    Object.assign(tab, { id: `tab-${id}`, role: "tab", onclick: () => showPanel(id) });
    tab.setAttribute("aria-controls", id);
    byId("tabs").append(tab);
  }
  for (const table of TABLES) {
    table.limit = ROWS_AT_A_TIME;
    const panel = element("section", "panel plain");
    byId("panels").append(Object.assign(panel, { id: table.id, role: "tabpanel" }));
  }
  showPanel("vessels");
}
