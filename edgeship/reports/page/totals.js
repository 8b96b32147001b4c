// The title, the totals, and the frames whose counts cannot be taken at face value.

function showTitle() {
  const dates = distinct(frames.map((frame) => frame.day).filter(Boolean)).sort();
  const subject = frames.length === 1 ? frames[0].name : counted(frames.length, "frame");
  const span = joined(distinct([dates[0], dates.at(-1)]), " to ");
  const title = joined([isSurvey ? `Survey of ${subject}` : subject, span]);
  byId("title").textContent = byId("title").title = document.title = title;
}

function total(name, figure, words, sign) {
  const item = element("li", "", element("b", "", sign, figure), " ", element("span", "", words));
  return Object.assign(item, { id: `total-${name}` });
}

function showTotals() {
  const counts = tally(vessels);
  const ofSymbol = (name, count) =>
    total(name, formatCount(count), SYMBOLS[name].words, symbol(name));
  fill(byId("totals"), [
    total("vessels", formatCount(counts.vessels), plural(counts.vessels, noun)),
    ...KINDS.map((kind) => ofSymbol(kind, counts[kind])),
    ...(unseen.length ? [ofSymbol("unseen", unseen.length)] : []),
    ...areaTotals(),
    ...frameTotals(),
    reviewTotal(counts),
  ]);
}

/** Returns the totals of area. A survey counts ground that a pass's frames share only once. */
function areaTotals() {
  const area = (ofDay, ofFrame) =>
    isSurvey
      ? sum(days, (day) => day[ofDay])
      : sum(frames, ({ summary }) => summary.coverage?.[ofFrame]);
  const [seen, cloud] = [area("seen_km2", "scanned_km2"), area("cloud_km2", "cloud_km2")];
  return [
    total("area", formatArea(seen), isSurvey ? "km² seen" : "km² scanned"),
    ...(cloud ? [total("cloud", formatArea(cloud), "km² cloud")] : []),
  ];
}

function frameTotals() {
  const troubles = Object.entries(TROUBLES).flatMap(([status, words]) => {
    const { length } = frames.filter(({ summary }) => summary.status === status);
    return length ? [total(status, formatCount(length), words)] : [];
  });
  return [total("frames", formatCount(frames.length), plural(frames.length, "frame")), ...troubles];
}

function reviewTotal(counts) {
  const done = vessels.length - counts.unreviewed;
  const parts = ["accepted", "rejected", "added"].map(
    (review) => counts[review] && `${formatCount(counts[review])} ${review}`,
  );
  const figure = `${formatCount(done)} of ${formatCount(vessels.length)} reviewed`;
  const item = total("review", figure, joined(parts));
  item.append(Object.assign(element("progress"), { max: vessels.length || 1, value: done }));
  return item;
}

function notice(status, tag, text) {
  return element("p", `notice ${status}`, element("b", "", tag), " ", element("span", "", text));
}

function showNotices() {
  const ofStatus = (status) =>
    frames
      .filter(({ summary }) => summary.status === status)
      .map((frame) => notice(status, capitalised(status), headlineOf(frame)));
  const caveats = Map.groupBy(frames, (frame) => frame.sizeCaveat);
  caveats.delete(null);
  const guesses = [...caveats].map(([caveat, { length }]) => {
    const where = frames.length > 1 ? ` in ${counted(length, "frame")}` : "";
    return notice("guess", "Scale", `Lengths and areas are a guess${where}: ${caveat}.`);
  });
  const leftOut = sum(frames, ({ summary }) => summary.downlink?.ships_left_out);
  const missing = `${formatCount(leftOut)} more were found, but did not fit the downlink.`;
  fill(byId("notices"), [
    ...ofStatus("failed"),
    ...ofStatus("partial"),
    ...(leftOut ? [notice("partial", "Left out", missing)] : []),
    ...guesses,
  ]);
}
