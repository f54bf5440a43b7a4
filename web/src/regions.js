// The members of a set as Leaflet layers, with their shading and their names.
import L from "leaflet";

const STEPS = 12;
const [MOST_NAMES, NAME_HEIGHT] = [150, 14];

export class Regions {
  values = [];
  hovered = null;
  #layers = [];
  #levels = [];

  constructor(map, card) {
    Object.assign(this, { map, card, group: L.featureGroup().addTo(map) });
    this.group.on("mouseover", ({ propagatedFrom }) => (this.hovered = propagatedFrom.options.member));
    this.group.on("mouseout", () => (this.hovered = null));
  }

  load({ members, stepsADegree, names, details, centres }) {
    Object.assign(this, { names, details, centres, hovered: null });
    const places = (steps) => {
      const found = [];
      for (let at = 0, x = 0, y = 0; at < steps.length; at += 2) {
        found.push(L.latLng((y += steps[at + 1]) / stepsADegree, (x += steps[at]) / stepsADegree));
      }
      return found;
    };
    this.group.clearLayers();
    this.#layers = members.map((parts, member) => {
      const of = (wanted) => parts.filter(([dimension]) => dimension === wanted).map((part) => part.slice(1).map(places));
      const options = { member, smoothFactor: 0.6 };
      return [
        ...(of(2).length ? [L.polygon(of(2), options)] : []),
        ...of(1).map(([line]) => L.polyline(line, options)),
        ...of(0).map(([[point]]) => L.circleMarker(point, { ...options, radius: 3 })),
      ];
    });
    this.boxes = this.#layers.map(([first]) => first?.getBounds?.());
    this.count = this.#layers.filter((each) => each.length).length;
    this.repaint();
    for (const layer of this.#layers.flat()) this.group.addLayer(layer);
  }

  /** The square root keeps one large value from washing out the rest. */
  shade(values) {
    this.values = values;
    this.low = values.reduce((least, each) => Math.min(least, each ?? 0), 0);
    this.high = values.reduce((most, each) => Math.max(most, each ?? 0), 0);
    this.#layers.forEach((layers, member) => {
      const level = this.#level(values[member] ?? 0);
      if (level === this.#levels[member]) return;
      this.#levels[member] = level;
      for (const layer of layers) layer.setStyle(this.#style(layer, level));
    });
  }

  repaint() {
    const names = ["land", "high", "low", "border", "cyan"];
    this.colours = Object.fromEntries(names.map((name) => [name, this.card.colour(name)]));
    this.#levels = [];
    this.shade(this.values);
  }

  colourOf(value) {
    return this.#colour(this.#level(value));
  }

  #level(value) {
    return Math.sign(value) * Math.ceil(STEPS * Math.sqrt(Math.abs(value) / (Math.max(this.high, -this.low) || 1)));
  }

  #colour(level) {
    const [from, to] = [this.colours.land, this.colours[level < 0 ? "low" : "high"]];
    const channel = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
    const share = (Math.abs(level) / STEPS) ** 1.3;
    return `rgb(${[1, 3, 5].map((at) => Math.round(channel(from, at) * (1 - share) + channel(to, at) * share))})`;
  }

  #style(layer, level) {
    if (!(layer instanceof L.Polygon)) return { color: level ? this.#colour(level) : this.colours.cyan, weight: 2 };
    const fill = { fillColor: this.#colour(level), fillOpacity: this.isOverTiles ? 0.6 : 0.92 };
    return { ...fill, color: this.colours.border, opacity: 1, weight: this.count > 1000 ? 0.35 : 0.8 };
  }

  outlineOf(member) {
    return this.#layers[member]?.[0]?.getLatLngs?.().flat() ?? [];
  }

  /** The names that fit their regions and each other, as [text, x, y]. */
  placeNames(measure) {
    const [view, size, placed] = [this.map.getBounds(), this.map.getSize(), []];
    const pixelsADegree = size.x / (view.getEast() - view.getWest());
    const width = (member) => (this.boxes[member].getEast() - this.boxes[member].getWest()) * pixelsADegree;
    const seen = [...this.boxes.keys()].filter((e) => this.boxes[e] && width(e) > 56 && view.contains(this.centres[e]));
    for (const member of seen.sort((a, b) => width(b) - width(a)).slice(0, MOST_NAMES)) {
      const [text, { x, y }] = [this.names[member], this.map.latLngToContainerPoint(this.centres[member])];
      const half = measure(text) / 2;
      const isApart = ([, x2, y2, half2]) => Math.abs(x - x2) > half + half2 + 12 || Math.abs(y - y2) > 2 * NAME_HEIGHT;
      if (2 * half < width(member) && x > half && x + half < size.x && y > NAME_HEIGHT && placed.every(isApart)) placed.push([text, x, y, half]);
    }
    return placed;
  }
}
