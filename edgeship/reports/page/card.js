// The card, which shows all that is known of the chosen vessel beside its review buttons.

function showCard() {
  byId("card").classList.toggle("unchosen", !chosen);
  byId("card-chip").hidden = !chosen?.chip;
  if (chosen?.chip) byId("card-chip").src = chosen.chip;
  const hint = `Choose a ${noun} in the list or the picture, or press ↓ to start with the first.`;
  fill(byId("particulars"), chosen ? particularsOf(chosen) : [element("p", "quiet", hint)]);

  const isAdded = chosen?.review === "added";
  byId("reject").textContent = isAdded ? "✕ Remove" : "✕ Reject";
  byId("reject").disabled = !chosen;
  byId("accept").disabled = !chosen || isAdded;
  byId("accept").ariaPressed = chosen?.review === "accepted";
  byId("reject").ariaPressed = chosen?.review === "rejected";
  showAddButton();
}

function particularsOf({ frame, row, kind, review }) {
  const title = element(
    "h2",
    "",
    `${capitalised(noun)} ${row.id}`,
    kindBadge(kind),
    review && element("span", `verdict ${review}`, review),
  );
  const about = frame.sizeCaveat ? "~" : "";
  const size = joined([row.length_m?.toFixed(0), row.width_m?.toFixed(0)], " × ");
  const measures = joined([
    size && `${about}${size} m`,
    row.axis_deg != null && `axis ${row.axis_deg.toFixed(0)}°`,
    row.score != null && `score ${formatScore(row.score)}`,
  ]);
  const place = row.lon == null ? [] : [coordinate(row.lat), ", ", coordinate(row.lon)];
  const others = (row.also_seen ?? []).map((detection) => detection.frame).join(", ");
  const time = row.time && `${formatTime(row.time)} UTC`;
  const lines = [
    element("p", "", declaredOf(row)),
    element("p", "", measures),
    element("p", "", ...place, place.length > 0 && time && " · ", time),
    element("p", "quiet", elided(frame.title)),
    element("p", "quiet", others && `Also in ${others}`),
  ];
  return [title, ...lines.filter((line) => line.textContent)];
}

function declaredOf(row) {
  if (row.ais_state === "unmatched") return "No AIS broadcast matches it.";
  return joined([
    row.ais_name,
    row.ais_mmsi && `MMSI ${row.ais_mmsi}`,
    row.ais_imo && `IMO ${row.ais_imo}`,
    row.ais_type,
    row.ais_length_m && `declares ${row.ais_length_m.toFixed(0)} m`,
    row.ais_reason && `Not checked: ${row.ais_reason}`,
  ]);
}
