// What the picture can show: one frame, or a map of several.
//
// A scene is a plane with x to the right and y down, on which the ground has its true shape. It has
//   frames                 those that it shows
//   bounds                 what Fit shows, as left, top, right and bottom
//   closeUp                how much of it to show round a chosen vessel
//   placeOf(row)           where a vessel is, or null
//   step(place, metres)    the place that lies so many metres east and north, or null if unknown
//   metresAUnit(place)     or null if unknown
//   hasNorth
//   paint(context)         draws the ground

const CLOSE_UP_PX = 200; // of the model's pixels
const MAP_CLOSE_UP_M = 3000;
const INK = { sea: "#4f8fb526", edge: "#6d93ab", grid: "#7f98a838", text: "#7f95a3" };

function boundsOf(places, margin) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, y] of places.length ? places : [[0, 0]]) {
    bounds[0] = Math.min(bounds[0], x - margin);
    bounds[1] = Math.min(bounds[1], y - margin);
    bounds[2] = Math.max(bounds[2], x + margin);
    bounds[3] = Math.max(bounds[3], y + margin);
  }
  return bounds;
}

function traceRings(context, rings) {
  context.beginPath();
  for (const ring of rings) {
    context.moveTo(...toScreen(ring[0]));
    for (const place of ring) context.lineTo(...toScreen(place));
    context.closePath();
  }
}

/** Returns a frame's scene. A decoded frame has no size, so its placed vessels go on a map. */
function sceneOf(frame) {
  const isOnMap = !frame.size && frame.vessels.some(({ row }) => row.lon != null);
  return { ...(isOnMap ? mapScene([frame]) : frameScene(frame)), frame };
}

function frameScene(frame) {
  const [across, down] = frame.pixelSize ?? [1, 1];
  const fromPixel = ([x, y]) => [x * across, y * down];
  const toPixel = ([x, y]) => [x / across, y / down];
  const boxOf = ([left, top, right, bottom]) => [
    ...fromPixel([left, top]),
    ...fromPixel([right, bottom]),
  ];
  const placeOf = (row) => (row.x_px == null ? null : fromPixel([row.x_px, row.y_px]));
  const whole = frame.size && boxOf([0, 0, ...frame.size]);
  const places = frame.vessels.map(({ row }) => placeOf(row)).filter(Boolean);
  const bounds = frame.overviewBounds
    ? boxOf(frame.overviewBounds)
    : (whole ?? boundsOf(places, 100 * across));
  const scannedWidth = frame.summary.reading?.scanned_size_px?.[0];
  const [overview, cloudMap] = [frame.overview, frame.cloudMap].map(loadImage);

  function paint(context) {
    if (!whole) return;
    const [, , right, bottom] = whole;
    const border = [
      [0, 0],
      [right, 0],
      [right, bottom],
      [0, bottom],
    ];
    if (overview) {
      paintImage(context, overview, bounds);
    } else {
      const scanned = frame.summary.placement?.scanned_px?.flat();
      traceRings(context, scanned?.map((ring) => ring.map(fromPixel)) ?? [border]);
      context.fillStyle = INK.sea;
      context.fill("evenodd");
    }
    if (cloudMap && isCloudShown()) {
      context.imageSmoothingEnabled = false;
      paintImage(context, cloudMap, whole);
      context.imageSmoothingEnabled = true;
    }
    traceRings(context, [border]);
    context.strokeStyle = overview ? INK.grid : INK.edge;
    context.stroke();
  }

  return {
    frames: [frame],
    bounds,
    closeUp: CLOSE_UP_PX * (whole && scannedWidth ? whole[2] / scannedWidth : across),
    placeOf,
    step: (place, metres) =>
      frame.pixelSize && fromPixel(pixelAfterStep(frame, toPixel(place), metres)),
    metresAUnit: () => (frame.pixelSize ? 1 : null),
    hasNorth: Boolean(frame.tiePoints),
    paint,
    fromPixel,
    toPixel,
  };
}

function loadImage(src) {
  return src && Object.assign(new Image(), { onload: paintPicture, src });
}

function paintImage(context, image, [left, top, right, bottom]) {
  if (!image.naturalWidth) return;
  const [x, y] = toScreen([left, top]);
  context.drawImage(image, x, y, (right - left) * camera.zoom, (bottom - top) * camera.zoom);
}

/** Returns a Mercator map, centred on the frames so that the antimeridian is no seam. */
function mapScene(mapped) {
  const rings = mapped
    .filter((frame) => frame.tiePoints)
    .map((frame) => [frame, [0, 1, 2, 5, 8, 7, 6, 3].map((n) => frame.tiePoints[n])]);
  const lonLats = [
    ...rings.flatMap(([, ring]) => ring),
    ...mapped
      .flatMap((frame) => (frame.tiePoints ? [] : frame.vessels))
      .filter(({ row }) => row.lon != null)
      .map(({ row }) => [row.lon, row.lat]),
  ];
  const total = (part) => sum(lonLats, ([lon]) => part(radians(lon)));
  const middleLon = degrees(Math.atan2(total(Math.sin), total(Math.cos)));
  const project = ([lon, lat]) => [
    EQUATORIAL_RADIUS_M * radians(wrapDegrees(lon - middleLon)),
    -EQUATORIAL_RADIUS_M * Math.asinh(Math.tan(radians(clamp(lat, -89.9, 89.9)))),
  ];
  const unproject = ([x, y]) => [
    middleLon + degrees(x / EQUATORIAL_RADIUS_M),
    degrees(Math.atan(Math.sinh(-y / EQUATORIAL_RADIUS_M))),
  ];
  const metresAUnit = (place) => Math.cos(radians(unproject(place)[1]));
  const footprints = new Map(rings.map(([frame, ring]) => [frame, ring.map(project)]));

  function paint(context) {
    paintGraticule(context, middleLon, project, unproject);
    traceRings(
      context,
      footprints
        .entries()
        .filter(([frame]) => isFrameShown(frame))
        .map(([, ring]) => ring),
    );
    context.fillStyle = INK.sea;
    context.fill();
    context.strokeStyle = INK.edge;
    context.globalAlpha = 0.5;
    context.stroke();
    context.globalAlpha = 1;
    if (!footprints.has(chosen?.frame)) return;
    traceRings(context, [footprints.get(chosen.frame)]);
    context.lineWidth = 2.5;
    context.stroke();
  }

  return {
    frames: mapped,
    bounds: boundsOf(lonLats.map(project), 600),
    closeUp: MAP_CLOSE_UP_M,
    placeOf: (row) => (row.lon == null ? null : project([row.lon, row.lat])),
    step: ([x, y], [east, north]) => [
      x + east / metresAUnit([x, y]),
      y - north / metresAUnit([x, y]),
    ],
    metresAUnit,
    hasNorth: true,
    paint,
  };
}

/** Returns the largest of 1, 2 and 5 times a power of ten that is no more than `most`. */
function roundStep(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return Number((power * ([5, 2].find((factor) => factor * power <= most) ?? 1)).toPrecision(1));
}

function paintGraticule(context, middleLon, project, unproject) {
  const [width, height] = pictureSize;
  const [[left, north], [right, south]] = [[0, 0], pictureSize].map(toScene).map(unproject);
  const [west, east] = [Math.max(left, middleLon - 180), Math.min(right, middleLon + 180)];
  const ticks = (from, to, step) => {
    const first = Math.ceil(from / step);
    const count = Math.max(0, Math.floor(to / step) - first + 1);
    return Array.from({ length: count }, (_, n) => rounded((first + n) * step, 6));
  };
  const label = (angle, sides) => `${rounded(Math.abs(angle), 6)}°${sides[Number(angle < 0)]}`;
  Object.assign(context, { strokeStyle: INK.grid, fillStyle: INK.text, font: "11px system-ui" });
  context.beginPath();
  for (const lon of ticks(west, east, roundStep(((right - left) * 220) / width))) {
    const [x] = toScreen(project([lon, 0]));
    context.moveTo(x, 0);
    context.lineTo(x, height);
    context.fillText(label(wrapDegrees(lon), "EW"), x + 4, 13);
  }
  for (const lat of ticks(south, north, roundStep(((north - south) * 180) / height))) {
    const [, y] = toScreen(project([middleLon, lat]));
    context.moveTo(0, y);
    context.lineTo(width, y);
    context.fillText(label(lat, "NS"), 4, y - 4);
  }
  context.stroke();
}
