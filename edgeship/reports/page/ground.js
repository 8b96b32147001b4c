// Converts a frame's pixels to places on the ground, as placement.py and geometry.py do.

const EQUATORIAL_RADIUS_M = 6378137;
const ECCENTRICITY_SQUARED = 0.00669437999014;

const radians = (angle) => (angle * Math.PI) / 180;
const degrees = (angle) => (angle * 180) / Math.PI;
const modulo = (value, period) => ((value % period) + period) % period;
const wrapDegrees = (angle) => modulo(angle + 180, 360) - 180;
const distance = (a, b) => Math.hypot(b[0] - a[0], b[1] - a[1]);
const midpoint = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

/** Returns a pixel's longitude and latitude, along parabolas through the nine tie points. */
function toLonLat(frame, [x, y]) {
  const weights = (t) => [(2 * t - 1) * (t - 1), 4 * t * (1 - t), t * (2 * t - 1)];
  const [across, down] = [weights(x / frame.size[0]), weights(y / frame.size[1])];
  const [centreLon] = frame.tiePoints[4];
  let [lon, lat] = [centreLon, 0];
  for (const [n, [tieLon, tieLat]] of frame.tiePoints.entries()) {
    const weight = across[n % 3] * down[Math.floor(n / 3)];
    lon += weight * wrapDegrees(tieLon - centreLon);
    lat += weight * tieLat;
  }
  return [wrapDegrees(lon), lat];
}

/** Returns the metres east and north between nearby places on the WGS84 ellipsoid. */
function eastNorth([lon, lat], [toLon, toLat]) {
  const middle = radians((lat + toLat) / 2);
  const squash = 1 - ECCENTRICITY_SQUARED * Math.sin(middle) ** 2;
  const east = (radians(wrapDegrees(toLon - lon)) * Math.cos(middle)) / squash ** 0.5;
  const north = (radians(toLat - lat) * (1 - ECCENTRICITY_SQUARED)) / squash ** 1.5;
  return [EQUATORIAL_RADIUS_M * east, EQUATORIAL_RADIUS_M * north];
}

/** Returns the metres east and north between two pixels. Without a georeference, up is north. */
function groundStep(frame, from, to) {
  if (frame.tiePoints) return eastNorth(toLonLat(frame, from), toLonLat(frame, to));
  const [across, down] = frame.pixelSize;
  return [(to[0] - from[0]) * across, (from[1] - to[1]) * down];
}

/** Inverts `groundStep`: returns the pixel that lies so many metres from another. */
function pixelAfterStep(frame, [x, y], [east, north]) {
  const [a, c] = groundStep(frame, [x, y], [x + 1, y]);
  const [b, d] = groundStep(frame, [x, y], [x, y + 1]);
  const determinant = a * d - b * c;
  return [x + (d * east - b * north) / determinant, y + (a * north - c * east) / determinant];
}

/** Returns the length and axis of a hull with these ends, under the report's names. */
function measureHull(frame, bow, stern) {
  const [east, north] = groundStep(frame, stern, bow);
  const axis = modulo(degrees(Math.atan2(east, north)), 180);
  return { length_m: rounded(Math.hypot(east, north), 1), axis_deg: rounded(axis, 1) % 180 };
}
