// Trucks with their trails, and the rings of entries and exits.
import L from "leaflet";

const [TRAIL, RING_MS, MOST_RINGS, MANY] = [14, 900, 150, 600];
export const EVENT_COLOURS = { enter: "good", exit: "bad" };

/** From 0 to 256, as Leaflet's pixels are at zoom 0. */
const world = (lon, lat) => L.CRS.EPSG3857.latLngToPoint(L.latLng(lat, lon), 0);

export class Traffic {
  trucks = new Map();
  #rings = [];
  #movedAt = 0;
  #glide = 100;

  move({ keys, places }) {
    const [before, now] = [this.trucks, performance.now()];
    let hasMoved = false;
    this.trucks = new Map(keys.map((key, at) => {
      const [lon, lat] = [places[2 * at], places[2 * at + 1]];
      const truck = before.get(key) ?? { key, trail: [] };
      truck.isMoving = truck.lon !== lon || truck.lat !== lat;
      hasMoved ||= truck.isMoving;
      if (Math.abs(truck.lon - lon) > 180) truck.trail = [];
      if (truck.isMoving && truck.trail.push(world(lon, lat)) > TRAIL) truck.trail.shift();
      return [key, Object.assign(truck, { lon, lat })];
    }));
    if (hasMoved) [this.#glide, this.#movedAt] = [Math.min(400, now - this.#movedAt), now];
  }

  ring(events) {
    const now = performance.now();
    const rings = events.map(([, , kind, , lon, lat]) => ({ kind, place: world(lon, lat), since: now }));
    this.#rings = [...this.#rings, ...rings].slice(-MOST_RINGS);
  }

  nearest({ x, y }) {
    let [found, least] = [null, 8];
    for (const truck of this.trucks.values()) {
      const distance = Math.hypot(truck.x - x, truck.y - y);
      if (distance < least) [found, least] = [truck, distance];
    }
    return found;
  }

  /** Returns whether anything is still in motion. */
  draw(pen, map, colours) {
    const now = performance.now();
    const [scale, size, corner] = [2 ** map.getZoom(), map.getSize(), map.getPixelBounds().min];
    const pixel = ({ x, y }) => [x * scale - corner.x, y * scale - corner.y];
    const share = Math.min(1, (now - this.#movedAt) / this.#glide);
    const seen = [];
    for (const truck of this.trucks.values()) {
      const to = truck.trail.at(-1);
      const from = (truck.isMoving && truck.trail.at(-2)) || to;
      [truck.x, truck.y] = pixel({ x: from.x + (to.x - from.x) * share, y: from.y + (to.y - from.y) * share });
      if (truck.x > -50 && truck.y > -50 && truck.x < size.x + 50 && truck.y < size.y + 50) seen.push(truck);
    }

    const isCrowded = seen.length > MANY;
    Object.assign(pen, { strokeStyle: colours.truck, fillStyle: colours.truck, lineWidth: isCrowded ? 1 : 1.4 });
    // Shorter stretches over longer ones make a trail fade.
    for (const length of isCrowded ? [TRAIL] : [TRAIL, 8, 4]) {
      pen.globalAlpha = isCrowded ? 0.4 : 0.2;
      for (const { trail, x, y } of seen) {
        pen.beginPath();
        pen.moveTo(x, y);
        for (let back = 2; back <= Math.min(length, trail.length); back++) pen.lineTo(...pixel(trail.at(-back)));
        pen.stroke();
      }
    }
    pen.globalAlpha = 1;
    for (const { x, y } of seen) dot(pen, x, y, isCrowded ? 1 : 2.4).fill();

    this.#rings = this.#rings.filter(({ since }) => now - since < RING_MS);
    for (const { kind, place, since } of this.#rings) {
      const age = Math.sqrt((now - since) / RING_MS);
      Object.assign(pen, { strokeStyle: colours[EVENT_COLOURS[kind]], globalAlpha: 1 - age ** 2, lineWidth: 1.3 });
      // At a shared border both happen in one place, so the exit's ring is the smaller.
      dot(pen, ...pixel(place), (kind === "enter" ? 3 + 7 * age : 2 + 3 * age) * (isCrowded ? 0.45 : 1)).stroke();
    }
    pen.globalAlpha = 1;
    return share < 1 || this.#rings.length > 0;
  }
}

function dot(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  return pen;
}
