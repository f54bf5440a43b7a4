// The H3 cells in sight, at a resolution that suits the zoom.
import { cellToBoundary, getHexagonEdgeLengthAvg, gridDisk, latLngToCell } from "h3-js";

const [SMALLEST_SIDE, FINEST] = [14, 15];

export class Hexagons {
  #outlines = new Map();
  #counts = new Map();

  fit(map) {
    const [{ lat, lng }, size] = [map.getCenter(), map.getSize()];
    const metresAPixel = (40075016 * Math.cos((lat * Math.PI) / 180)) / 256 / 2 ** map.getZoom();
    const side = (resolution) => getHexagonEdgeLengthAvg(resolution, "m") / metresAPixel;
    for (this.resolution = FINEST; this.resolution && side(this.resolution) < SMALLEST_SIDE; ) this.resolution--;
    const reach = Math.ceil(Math.hypot(size.x, size.y) / 2.3 / side(this.resolution)) + 1;
    this.#outlines.clear();
    for (const cell of gridDisk(this.at(lat, lng), Math.min(reach, 60))) {
      const corners = cellToBoundary(cell).map((corner) => map.latLngToContainerPoint(corner));
      const wraps = corners.some(({ x }) => Math.abs(x - corners[0].x) > 128 * 2 ** map.getZoom());
      const isSeen = corners.some(({ x, y }) => x > 0 && y > 0 && x < size.x && y < size.y);
      if (isSeen && !wraps) this.#outlines.set(cell, new Path2D(`M${corners.map(({ x, y }) => [x, y]).join(" ")}Z`));
    }
  }

  at(lat, lon) {
    return latLngToCell(lat, lon, this.resolution);
  }

  count(trucks) {
    this.#counts.clear();
    for (const { lat, lon } of trucks) {
      const cell = this.at(lat, lon);
      this.#counts.set(cell, this.countIn(cell) + 1);
    }
  }

  countIn(cell) {
    return this.#counts.get(cell) ?? 0;
  }

  draw(pen, colour) {
    const most = Math.max(1, ...this.#counts.values());
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 0.75 });
    for (const [cell, outline] of this.#outlines) {
      pen.globalAlpha = 0.22;
      pen.stroke(outline);
      pen.globalAlpha = 0.5 * Math.sqrt(this.countIn(cell) / most);
      if (pen.globalAlpha) pen.fill(outline);
    }
    pen.globalAlpha = 1;
  }
}
