// Helpers for elements and wording. Text reaches the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);

/** Makes an element with a class. Children that are null, false or "" are left out. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null && child !== false && child !== ""));
  return made;
}

function button(text, className, onclick) {
  return Object.assign(element("button", className, text), { onclick });
}

/** Replaces an element's children. Unlike `replaceChildren(...children)`, it takes any number. */
function fill(parent, children) {
  const fragment = new DocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

/** Sets an element's text, and hides the element if there is none. */
function setText(id, text) {
  byId(id).textContent = text || "";
  byId(id).hidden = !text;
}

/** Tells screen readers of a change, since their users cannot see the list move on. */
function announce(text) {
  byId("announcement").textContent = text;
}

const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const rounded = (value, digits) => Number(value.toFixed(digits));
const distinct = (items) => [...new Set(items)];

const WHOLE_NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const formatCount = (count) => WHOLE_NUMBERS.format(count);
const formatArea = (km2) => (km2 >= 100 ? formatCount(km2) : String(Number(km2.toPrecision(3))));
const formatTime = (time) => time?.slice(0, 16).replace("T", " ");
const plural = (count, noun) => (count === 1 ? noun : `${noun}s`);
const counted = (count, noun) => `${formatCount(count)} ${plural(count, noun)}`;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const joined = (parts, separator = " · ") => parts.filter(Boolean).join(separator);

/** Makes text that keeps its end when it is cut short, as the end often tells two names apart. */
function elided(text) {
  const letters = [...text];
  const parts = [letters.slice(0, -8), letters.slice(-8)];
  const made = element(
    "span",
    "elided",
    ...parts.map((part) => element("span", "", part.join(""))),
  );
  return Object.assign(made, { title: text });
}

/** Makes text that one click selects whole. A browser's double-click leaves out a minus sign. */
const copyable = (text) => element("span", "copyable", text);
const coordinate = (degrees) => (degrees == null ? null : copyable(degrees.toFixed(5)));
