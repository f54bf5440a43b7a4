import L from "leaflet";
import leafletCss from "leaflet/dist/leaflet.css";
import { component, tooltip } from "./card.js";
import { button, h, resize, write } from "./dom.js";
import { decimalsFor, fixed, instant } from "./format.js";
import { Hexagons } from "./hexagons.js";
import css from "./map.css";
import { Regions } from "./regions.js";
import { EVENT_COLOURS, Traffic } from "./traffic.js";

const [FRAME_MS, TICKER_LINES, MARGIN, KEY_WIDTH] = [30, 4, 10, 220];
const counted = (count, noun) => `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;

export default component(leafletCss + css, (card) => {
  const view = new MapView(card);
  return (state) => view[state.kind](state);
});

class MapView {
  #eventCount = 0;
  #latestEvents = [];
  #names = [];

  constructor(card) {
    const area = h(".map");
    const parts = { canvas: h("canvas.overlay"), key: h(".key"), ticker: h(".ticker"), credit: h(".credit") };
    card.body.append(area, ...Object.values(parts));
    const map = L.map(area, {
      preferCanvas: true, zoomControl: false, attributionControl: false, zoomAnimation: false,
      scrollWheelZoom: false, trackResize: false, zoomSnap: 0, wheelPxPerZoomLevel: 40, maxZoom: 20, center: [20, 0], zoom: 1,
    });
    Object.assign(this, parts, { card, map, pen: parts.canvas.getContext("2d"), tip: tooltip(card.body) });
    Object.assign(this, { regions: new Regions(map, card), trucks: new Traffic() });

    const cells = button("H3", () => {
      this.hexagons = this.hexagons ? null : new Hexagons();
      cells.ariaPressed = !!this.hexagons;
      this.#moved();
    });
    const steer = (action) => () => ((this.isSteered = true), action());
    const zoom = [button("−", steer(() => map.zoomOut())), button("+", steer(() => map.zoomIn()))];
    card.header.append(h(".tools", cells, button("Fit", () => this.#fit()), ...zoom));
    for (const event of ["pointerdown", "keydown"]) area.addEventListener(event, steer(() => {}));
    area.addEventListener("wheel", () => (this.isSteered ||= map.scrollWheelZoom.enabled()), { passive: true });
    // A page that scrolls under a resting pointer must not get caught on the map.
    area.addEventListener("pointermove", (e) => (e.movementX || e.movementY) && map.scrollWheelZoom.enable());
    area.addEventListener("pointerleave", () => map.scrollWheelZoom.disable());
    map.on("move", () => this.#moved());
    map.on("mousemove mouseout", (event) => {
      this.pointer = event.type === "mousemove" ? event : null;
      this.#drawSoon();
    });
    card.onResize(() => {
      map.invalidateSize();
      if (this.isSteered) this.#moved();
      else this.#fit();
    });
    card.onProblem = (text) => ((this.problem = text), this.#label());
    card.onTheme = () => {
      this.regions.repaint();
      this.#shadeSoon();
      this.#moved();
    };
    card.signal.addEventListener("abort", () => map.remove());
  }

  outline(state) {
    if (state.basemap) this.tiles ??= L.tileLayer(state.basemap, { maxZoom: 20 }).addTo(this.map);
    write(this.credit, state.credit ?? "");
    this.regions.isOverTiles = !!this.tiles;
    this.regions.load(state);
    if (this.isSteered) this.#moved();
    else this.#fit();
    this.#shadeSoon();
    this.#label();
  }

  shade(state) {
    this.shading = this.ownShading = state;
    this.problem = null;
    this.#shadeSoon();
  }

  traffic(state) {
    const isFirst = !this.trucks.trucks.size;
    if (!state.ended || state.keys.length) {
      this.fleet = state;
      this.trucks.move(state);
      this.hexagons?.count(this.trucks.trucks.values());
      if (state.inside && !this.ownShading) {
        const values = [];
        state.inside[0].forEach((member, at) => (values[member] = state.inside[1][at]));
        this.shading = { title: `${state.key} count inside`, values };
      }
    }
    if (state.events) this.#announce(state);
    if (isFirst && state.keys.length && !this.isSteered) this.#fit();
    this.#shadeSoon();
    this.#drawSoon();
    this.#label();
  }

  #announce({ events, eventCount }) {
    const news = eventCount <= this.#eventCount ? [] : events.slice(this.#eventCount - eventCount);
    const crossings = news.filter(([, , kind]) => kind in EVENT_COLOURS);
    this.#eventCount = eventCount;
    this.trucks.ring(crossings);
    this.#latestEvents = [...this.#latestEvents, ...crossings].sort((a, b) => a[0] - b[0]).slice(-TICKER_LINES);
    const make = () => h("", h("span.time"), h("span.who.cut"), h("span"), h("span.cut"));
    resize(this.ticker, this.#latestEvents.length, make).forEach(({ children }, at) => {
      const [time, key, kind, member] = this.#latestEvents.at(-1 - at);
      const texts = [instant(time).slice(11), `#${key}`, `${kind}s`, this.regions.names?.[member] ?? ""];
      texts.forEach((text, column) => write(children[column], text));
      children[2].className = kind;
    });
  }

  #label() {
    const [shown, total] = [this.trucks.trucks.size, this.fleet?.total];
    const tracked = total > 0 && `${total > shown ? `${fixed(shown)} of ` : ""}${fixed(total)} tracked`;
    const regions = this.regions.count > 0 && counted(this.regions.count, "region");
    this.card.label("Map", [this.problem, regions, tracked].filter(Boolean).join(" · "));
  }

  #fit() {
    const places = [...this.trucks.trucks.values()].map(({ lat, lon }) => [lat, lon]);
    const bounds = this.regions.count ? this.regions.group.getBounds() : L.latLngBounds(places);
    this.isSteered = false;
    const { x, y } = this.map.getSize();
    const left = this.fleet ? Math.max(MARGIN, Math.min(x - y, KEY_WIDTH)) : MARGIN; // Clear of the key.
    const room = { paddingTopLeft: [left, MARGIN], paddingBottomRight: [MARGIN, 2 * MARGIN] };
    if (bounds.isValid()) this.map.fitBounds(bounds, { ...room, maxZoom: 16, animate: false });
    this.#moved();
  }

  /** A new shade may redraw every region, so the more there are, the longer it waits. */
  #shadeSoon() {
    this.shadeTimer ??= setTimeout(() => {
      this.shadeTimer = null;
      if (!this.shading || !this.regions.count || this.card.signal.aborted) return;
      const { regions, shading: { title, values } } = this;
      regions.shade(values);
      const ends = [regions.low, regions.high];
      const ramp = h(".ramp");
      const stops = Array.from({ length: 21 }, (_, at) => regions.colourOf(ends[0] + ((ends[1] - ends[0]) * at) / 20));
      ramp.style.background = `linear-gradient(90deg, ${stops})`;
      const marks = h(".marks", h("span.truck.cut", `● ${this.fleet?.key}`), h("span.enter", "○ entry"), h("span.exit", "○ exit"));
      const figures = h("", ...ends.map((each) => h("span", fixed(each, decimalsFor(ends)))));
      this.key.replaceChildren(h("b.cut", title), ramp, figures, this.fleet?.inside ? marks : "");
    }, 100 + (this.regions.count ?? 0) / 8);
  }

  #moved() {
    const { canvas, pen, map, card } = this;
    const size = map.getSize();
    [canvas.width, canvas.height] = [size.x * devicePixelRatio, size.y * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `500 11px ${getComputedStyle(canvas).fontFamily}`;
    Object.assign(pen, { textAlign: "center", textBaseline: "middle", lineJoin: "round" });
    const names = ["truck", "good", "bad", "text", "cyan", "land"];
    this.colours = Object.fromEntries(names.map((name) => [name, card.colour(name)]));
    this.#names = this.regions.boxes ? this.regions.placeNames((text) => pen.measureText(text).width) : [];
    this.hexagons?.fit(map);
    this.hexagons?.count(this.trucks.trucks.values());
    this.#draw();
  }

  #drawSoon() {
    this.drawTimer ??= setTimeout(requestAnimationFrame, FRAME_MS, () => {
      this.drawTimer = null;
      if (!this.card.signal.aborted) this.#draw();
    });
  }

  #draw() {
    const { pen, map, colours, regions } = this;
    pen.clearRect(0, 0, map.getSize().x, map.getSize().y);
    this.hexagons?.draw(pen, colours.cyan);
    if (this.pointer && regions.hovered !== null) {
      Object.assign(pen, { strokeStyle: colours.text, lineWidth: 1.5 });
      for (const ring of regions.outlineOf(regions.hovered).filter(Array.isArray)) {
        pen.stroke(new Path2D(`M${ring.map((e) => map.latLngToContainerPoint(e)).map(({ x, y }) => [x, y]).join(" ")}Z`));
      }
    }
    if (this.trucks.draw(pen, map, colours)) this.#drawSoon();
    Object.assign(pen, { fillStyle: colours.text, strokeStyle: `${colours.land}99`, lineWidth: 2.5, globalAlpha: 0.85 });
    const boxes = [this.ticker, this.key].map((e) => [e.offsetLeft + e.offsetWidth, e.offsetTop, e.offsetHeight]);
    for (const [text, x, y, half] of this.#names) {
      if (boxes.some(([right, top, height]) => x - half < right && y > top - 8 && y < top + height + 8)) continue;
      pen.strokeText(text, x, y);
      pen.fillText(text, x, y);
    }
    pen.globalAlpha = 1;
    this.#describe();
  }

  #describe() {
    if (!this.pointer) return this.tip.hide();
    const { pointer: { containerPoint: point, latlng }, regions, hexagons, shading } = this;
    const [truck, member] = [this.trucks.nearest(point), regions.hovered];
    const facts = [];
    if (truck) {
      facts.push([null, `${this.fleet.key} ${truck.key}`], ["lon, lat", `${truck.lon}, ${truck.lat}`]);
    } else if (member !== null) {
      const value = shading?.values[member] ?? (this.ownShading ? null : 0);
      facts.push([null, regions.names[member]], ...regions.details.map(([name, column]) => [name, column[member]]));
      if (shading) facts.push([shading.title, value === null ? "–" : fixed(value, decimalsFor([value], 4))]);
    }
    if (hexagons) {
      const cell = hexagons.at(latlng.lat, latlng.lng);
      if (!facts.length) facts.push([null, "Cell"]);
      facts.push([`H3, resolution ${hexagons.resolution}`, cell], ["tracked in it", fixed(hexagons.countIn(cell))]);
    }
    if (facts.length) this.tip.show(point.x, point.y, facts[0][1], facts.slice(1));
    else this.tip.hide();
  }
}
