import dagre from "@dagrejs/dagre";
import { component, tooltip } from "./card.js";
import { h, svg, write } from "./dom.js";
import { bytes, duration, fixed, short } from "./format.js";
import css from "./graph.css";

const [WIDTH, HEIGHT, SMALLEST_SCALE] = [152, 52, 0.66];
const SOURCE = /^(.+?) \((.*)\)$/;

export default component(css, (card) => {
  const [sheet, status, alert] = [h(".sheet"), h("span.status"), h("p.alert")];
  card.header.append(status);
  card.header.after(alert);
  card.body.append(sheet);
  const frame = card.body.parentNode;
  frame.style.position = "relative";
  const tip = tooltip(frame);
  let shape, drawn, latest;

  function fit() {
    if (drawn) sheet.style.zoom = Math.max(SMALLEST_SCALE, Math.min(1, (card.body.clientWidth - 1) / drawn.width));
  }
  card.onResize(fit);
  sheet.onpointerleave = tip.hide;
  sheet.onpointermove = ({ target, clientX, clientY }) => {
    const node = latest.find(({ id }) => drawn.boxes.get(id).contains(target));
    const { left, top } = frame.getBoundingClientRect();
    if (node) tip.show(clientX - left, clientY - top, `${node.kind} ${node.detail}`, figuresOf(node));
    else tip.hide();
  };

  return (state) => {
    latest = state.nodes;
    const wanted = JSON.stringify(latest.map(({ id, kind, detail, inputs }) => [id, kind, detail, inputs]));
    if (wanted !== shape) {
      [shape, drawn] = [wanted, lay(latest, sheet)];
      fit();
    }
    const views = latest.filter((each) => each.kind === "view").length;
    card.label("Graph", `${views} ${views === 1 ? "view" : "views"} · ${fixed(state.read)} rows read`);
    card.say(latest.length ? "" : "No queries yet");
    write(status, state.status);
    status.className = `status ${state.status}`;
    write(alert, state.alerts.join("\n"));
    for (const node of latest) {
      fill(drawn.boxes.get(node.id), node);
      for (const edge of drawn.edges.get(node.id)) {
        edge.classList.toggle("flowing", node.rate > 0);
        edge.style.strokeWidth = (1.25 + Math.log10(1 + node.rate) / 4).toFixed(1);
      }
    }
  };
});

function lay(nodes, sheet) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", nodesep: 8, ranksep: 26, edgesep: 4, marginx: 14, marginy: 2 });
  for (const { id } of nodes) graph.setNode(`n${id}`, { width: WIDTH, height: HEIGHT });
  for (const { id, inputs } of nodes) for (const from of inputs) graph.setEdge(`n${from}`, `n${id}`, { from });
  dagre.layout(graph);

  const lines = svg("svg");
  const edges = new Map(nodes.map(({ id }) => [id, []]));
  for (const each of graph.edges()) {
    const [{ from, points }, start, end] = [graph.edge(each), graph.node(each.v), graph.node(each.w)];
    // Every second point lies in a column of nodes, where the layout has left room for the edge.
    const lanes = points.slice(1, -1).filter((_, at) => at % 2);
    let [x, y] = [start.x + WIDTH / 2, start.y];
    let d = `M${x} ${y}`;
    for (const next of [...lanes, end]) {
      const left = next.x - WIDTH / 2;
      d += `C${(x + left) / 2} ${y} ${(x + left) / 2} ${next.y} ${left} ${next.y}`;
      [x, y] = [next.x + WIDTH / 2, next.y];
      if (next !== end) d += `H${x}`;
    }
    edges.get(from).push(lines.appendChild(svg("path", { d })));
  }
  const boxes = new Map(nodes.map((node) => [node.id, box(node, graph.node(`n${node.id}`))]));
  const { width, height } = graph.graph();
  Object.assign(sheet.style, { width: `${width}px`, height: `${height + 12}px` });
  sheet.replaceChildren(lines, ...boxes.values());
  return { boxes, edges, width };
}

function box({ kind, detail }, { x, y }) {
  const isEnd = kind === "source" || kind === "view";
  const [name, about] = isEnd ? (SOURCE.exec(detail)?.slice(1) ?? [detail, kind]) : [kind.replaceAll("_", " "), detail];
  const made = h(
    isEnd ? `.node.${kind}` : ".node",
    h("", h("b.cut", name), h("span.rate")),
    h(".detail", h("span.cut", about || "\u00a0")),
    h(".figures", h("span.held"), h("span.lag")),
    h("i.queue"),
  );
  const place = { left: x - WIDTH / 2, top: y - HEIGHT / 2, width: WIDTH, height: HEIGHT };
  for (const [side, pixels] of Object.entries(place)) made.style[side] = `${pixels}px`;
  return made;
}

function fill(box, { rate, rows, stateBytes, lag, queue }) {
  const part = (name) => box.querySelector(`.${name}`);
  write(part("rate"), `${short(rate)}/s`);
  part("rate").classList.toggle("idle", !rate);
  write(part("held"), stateBytes ? `holds ${bytes(stateBytes)}` : `${short(rows)} rows`);
  write(part("lag"), lag ? `lag ${duration(lag)}` : "");
  part("queue").style.width = `${100 * queue}%`;
}

const figuresOf = (node) => [
  ["rows", `${fixed(node.rows)}, ${short(node.rate)} a second`],
  ["busy", `${fixed(100 * node.busy, 1)}%`],
  ["queue", `${fixed(100 * node.queue)}% full`],
  ["state", `${fixed(node.stateRows)} rows, ${bytes(node.stateBytes)}`],
  ["watermark lag", node.lag === null ? "no watermark" : duration(node.lag)],
];
