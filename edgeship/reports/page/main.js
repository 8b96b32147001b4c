// What the analyst does, and which parts of the page follow it.

let isPrinting = false;
let startingFrame = null; // the one that the analyst went to, where the list is then taken up

/** After any change to the journal. */
function showReview() {
  replay();
  if (!chosen?.isPresent) chosen = null;
  showList();
  showMarks();
  showCard();
  showTotals();
  showNotices();
  showTables();
  showKept();
}

/** After a change to the filters or the order, which starts the list again from its top. */
function showFiltered() {
  byId("list").scrollTop = 0;
  startingFrame = null;
  showFilters();
  showList();
  if (!chosen?.isShown) chosen = null;
  showMarks();
  showCard();
}

/** With `moves`, the picture goes to the vessel. */
function choose(vessel, { moves = true } = {}) {
  if (!vessel) return;
  stopAdding();
  chosen = vessel;
  if (moves) showVessel(vessel);
  revealChosen();
  showMarks();
  showCard();
}

function chooseAhead(rows) {
  const index = shown.indexOf(chosen);
  if (index >= 0) choose(shown[clamp(index + rows, 0, shown.length - 1)]);
  else choose(shown.find(({ frame }) => frame === startingFrame) ?? shown[0]);
  revealPicture();
}

/** With none chosen, it only chooses the first, as nobody has looked at that yet. */
function judgeChosen(review) {
  if (!chosen) return chooseAhead(1);
  // The verdict may take the vessel out of the list, or to another place in it.
  const [vessel, index] = [chosen, shown.indexOf(chosen)];
  const next = index < 0 ? undefined : shown[index + 1];
  judge(vessel, review);
  announce(
    `${capitalised(noun)} ${vessel.row.id} ${vessel.isPresent ? vessel.review : "removed"}.`,
  );
  choose(next);
}

function acceptShown() {
  const unreviewed = shown.filter((vessel) => !vessel.review);
  acceptAll(unreviewed);
  announce(`${counted(unreviewed.length, noun)} accepted.`);
}

function undoAndShow() {
  choose(undo());
}

/** Without a frame, to the map. A list that shows one frame follows the picture. */
function goToFrame(frame) {
  showScene(frame);
  // A verdict must not fall on a vessel that is out of sight.
  if (frame && chosen?.frame !== frame) chosen = null;
  if (filteredFrame()) setFilter("frame-filter", frame?.index ?? "");
  startingFrame = frame;
  showRows();
  showCard();
  revealPicture();
}

function goToFrameAhead(count) {
  goToFrame(frames[scene.frame ? modulo(scene.frame.index + count, frames.length) : 0]);
}

function setPrinting(isWanted) {
  isPrinting = isWanted;
  showRows();
  showTables();
  paintPicture();
}

function showOthersWork() {
  readJournal();
  showReview();
}

function start() {
  probeStorage();
  readJournal();
  replay();
  showTitle();
  startFilters();
  startList();
  startTables();
  startViewer();
  startGestures();
  startAddingControls();
  startKeys();
  showFilters();
  showReview();

  byId("accept").onclick = () => judgeChosen("accepted");
  byId("reject").onclick = () => judgeChosen("rejected");
  byId("previous").onclick = () => chooseAhead(-1);
  byId("next").onclick = () => chooseAhead(1);
  byId("accept-shown").onclick = acceptShown;
  byId("undo").onclick = undoAndShow;
  byId("save").onclick = save;
  byId("start-over").onclick = () => {
    if (confirm(`Discard ${counted(journal.size, "change")}? This cannot be undone.`)) startOver();
  };
  addEventListener("storage", ({ key }) => key?.startsWith(JOURNAL_PREFIX) && showOthersWork());
  addEventListener("pageshow", ({ persisted }) => persisted && showOthersWork());
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
}

start();
