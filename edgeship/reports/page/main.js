// Starts the page, and updates its parts after each thing that the analyst does.

let isPrinting = false;
let startingFrame = null; // the frame that the analyst went to, where the list then continues

/** Updates the page after any change to the journal. */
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

/** Updates the page after a change to the filters or the order. The list returns to its top. */
function showFiltered() {
  byId("list").scrollTop = 0;
  startingFrame = null;
  showFilters();
  showList();
  if (!chosen?.isShown) chosen = null;
  showMarks();
  showCard();
}

/** Selects a vessel. With `moves`, the picture goes to it. */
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

/** Gives the chosen vessel a verdict and moves on. With none chosen, it only chooses the first. */
function reviewChosen(review) {
  if (!chosen) return chooseAhead(1);
  // The verdict may take the vessel out of the list, or to another place in it.
  const [vessel, index] = [chosen, shown.indexOf(chosen)];
  const next = index < 0 ? undefined : shown[index + 1];
  setReview(vessel, review);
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

/** Shows a frame, or the map if none is given. A list that shows one frame follows the picture. */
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

  byId("accept").onclick = () => reviewChosen("accepted");
  byId("reject").onclick = () => reviewChosen("rejected");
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
