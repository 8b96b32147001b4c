// The symbols of the picture, the list and the legend. Shape alone tells them apart.

const SQUARE = "M-4.5-4.5h9v9h-9Z";
const SYMBOLS = {
  // In the order of drawing, so that nothing covers a dark vessel.
  rejected: { words: "rejected", colour: "#9aa9b3", path: "M-4-4 4 4M4-4-4 4" },
  also_seen: {
    words: "listed under another frame",
    colour: "#dfe8ed",
    path: "M-5-2v-3h3M2-5h3v3M5 2v3h-3M-2 5h-3v-3",
  },
  fixed: { words: "fixed", colour: "#c3b1ff", path: "M0-5.5 5.5 4.5h-11Z" },
  matched: {
    words: "matched",
    colour: "#5ee6a8",
    path: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  },
  not_checked: { words: hasAis ? "not checked" : null, colour: "#ffd23f", path: SQUARE },
  unseen: {
    words: "on AIS, not seen",
    colour: "#6fd3ff",
    path: "M-7 0h4.5M2.5 0H7M0-7v4.5M0 2.5V7",
  },
  dark: { words: "dark", colour: "#ff7a7a", path: "M0-6.5 6.5 0 0 6.5-6.5 0Z", isSolid: true },
};

/** The kinds of vessel that this report tells apart, the most pressing first. */
const KINDS = [
  ...(hasAis ? ["dark", "matched", "not_checked"] : []),
  ...(isSurvey || reported.some(({ kind }) => kind === "fixed") ? ["fixed"] : []),
];

function symbol(name) {
  const svg = document.createElementNS(byId("north").namespaceURI, "svg");
  const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  path.setAttribute("d", SYMBOLS[name].path);
  svg.setAttribute("viewBox", "-8 -8 16 16");
  svg.setAttribute("class", SYMBOLS[name].isSolid ? "symbol solid" : "symbol");
  svg.style.color = SYMBOLS[name].colour;
  svg.ariaHidden = true;
  return svg;
}

/** Returns a kind's symbol and words. Without AIS, most vessels get none. */
function kindBadge(kind) {
  const { words } = SYMBOLS[kind];
  return words && element("span", `kind ${kind}`, symbol(kind), words);
}
