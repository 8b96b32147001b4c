// Keyboard shortcuts. One table both binds them and lists them on the page.

const PAN_STEP = 60; // screen pixels
const AIMING_STEP = 4;
const NEVER_REPEATED = ["a", "r", "Delete", "Enter", "s", "Ctrl s"];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** `keys` is as the page shows them, and those that have a `brief` are also in the footer. */
const SHORTCUTS = [
  {
    keys: ["↓", "↑"],
    words: `Next or previous ${noun}. J and K do the same.`,
    brief: "next, previous",
    bound: {
      ArrowDown: () => chooseAhead(1),
      ArrowUp: () => chooseAhead(-1),
      j: () => chooseAhead(1),
      k: () => chooseAhead(-1),
    },
  },
  {
    keys: ["Home", "End"],
    words: "First or last in the list. Page Up and Page Down go by ten.",
    bound: {
      Home: () => choose(shown[0]),
      End: () => choose(shown.at(-1)),
      PageDown: () => chooseAhead(10),
      PageUp: () => chooseAhead(-10),
    },
  },
  {
    keys: ["A"],
    words: "Accept, and go to the next",
    brief: "accept",
    bound: { a: () => reviewChosen("accepted") },
  },
  {
    keys: ["R"],
    words: "Reject, or remove what was added, and go to the next",
    brief: "reject",
    bound: { r: () => reviewChosen("rejected"), Delete: () => reviewChosen("rejected") },
  },
  {
    keys: ["C"],
    words: "Clear the verdict",
    bound: { c: () => chosen && setReview(chosen, null) },
  },
  {
    keys: ["Shift A"],
    words: "Accept all that are shown and unreviewed",
    bound: { A: acceptShown },
  },
  { keys: ["Z"], words: "Undo", brief: "undo", bound: { z: undoAndShow, "Ctrl z": undoAndShow } },
  {
    keys: ["N"],
    words:
      `Add a ${noun}. Arrows move the picture under the crosshair, and Enter marks each end, ` +
      "or one point twice. Esc cancels.",
    brief: "add",
    bound: { n: startAdding },
  },
  {
    keys: ["Shift", "arrows"],
    words: "Pan. Arrows alone pan while the picture has the focus.",
    brief: "pan",
  },
  {
    keys: ["+", "−", "0"],
    words: "Zoom in, zoom out, fit",
    brief: "zoom",
    bound: { "+": () => zoomBy(1.6), "=": () => zoomBy(1.6), "-": () => zoomBy(1 / 1.6), 0: fit },
  },
  frames.length > 1 && {
    keys: ["[", "]"],
    words: "Previous or next frame",
    bound: { "[": () => goToFrameAhead(-1), "]": () => goToFrameAhead(1) },
  },
  hasMap && { keys: ["M"], words: "Map of all frames", bound: { m: () => goToFrame(undefined) } },
  hasAis && {
    keys: ["D"],
    words: "Show only the dark ones, or all again",
    brief: "dark only",
    bound: { d: () => toggleFilter("kind-filter", "dark") },
  },
  {
    keys: ["U"],
    words: "Show only the unreviewed, or all again",
    brief: "unreviewed only",
    bound: { u: () => toggleFilter("review-filter", "unreviewed") },
  },
  { keys: ["S"], words: "Save GeoJSON", brief: "save", bound: { s: save, "Ctrl s": save } },
  {
    keys: ["?"],
    words: "Show or hide this list",
    bound: { "?": () => byId("help").togglePopover() },
  },
].filter(Boolean);

const BOUND = new Map(SHORTCUTS.flatMap(({ bound = {} }) => Object.entries(bound)));

/** Returns a key's name. Only Shift makes a capital, so Caps Lock cannot accept a whole list. */
function nameOfKey(event) {
  const { key, shiftKey } = event;
  const name = key.length > 1 ? key : shiftKey ? key.toUpperCase() : key.toLowerCase();
  // Some layouts type [ and ] with Alt or AltGr, which Windows reports as Ctrl and Alt.
  if (event.altKey) return "[]".includes(key) ? key : null;
  return event.ctrlKey || event.metaKey ? `Ctrl ${name}` : name;
}

/** Returns the function that a key runs where the focus is, if there is one. */
function actionOfKey(event) {
  const { target, shiftKey } = event;
  const name = nameOfKey(event);
  const isInPicture = target === byId("picture");
  // Controls keep the keys that work them, and tables those that scroll them.
  if (target === byId("search") && name !== "Ctrl s") return null;
  if (target.closest("select, input, .plain, #help") && /^(Arrow|Page|Home|End)/.test(name))
    return null;
  if (isAdding() && name === "Escape") return stopAdding;
  if (isAdding() && name === "Enter" && isInPicture) return () => markEnd(pictureCentre());
  if (name in ARROWS && (shiftKey || isInPicture || isAdding())) {
    const step = isAdding() && !shiftKey ? AIMING_STEP : PAN_STEP;
    return () => {
      aimAt(null);
      panBy(ARROWS[name].map((sign) => sign * step));
    };
  }
  return BOUND.get(name);
}

function startKeys() {
  const caps = (keys) => keys.map((key) => element("kbd", "", key));
  const briefs = SHORTCUTS.filter(({ brief }) => brief);
  fill(
    byId("main-keys"),
    briefs.map(({ keys, brief }) => element("li", "", ...caps(keys), brief)),
  );
  fill(
    byId("all-keys"),
    SHORTCUTS.flatMap(({ keys, words }) => [
      element("dt", "", ...caps(keys)),
      element("dd", "", words),
    ]),
  );
  document.addEventListener("keydown", (event) => {
    const action = actionOfKey(event);
    if (!action) return;
    event.preventDefault();
    // A key that is held down may move on, but must not give a verdict on what nobody has seen.
    if (!(event.repeat && NEVER_REPEATED.includes(nameOfKey(event)))) action();
  });
}
