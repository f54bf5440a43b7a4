// The dashboard: the notebook's components in a grid, fed over one WebSocket.
import { button, h, sheet, write } from "./dom.js";
import { bytes, duration, fixed, short } from "./format.js";
import css from "./page.css";
import themeCss from "./theme.css";
import { followTheme } from "./theme.js";

const RETRY_MS = 2000;
const [status, title, figures, grid] = [h("span.status"), h("span.title"), h(".figures"), h("main")];
const panels = new Map();
const inSight = new Set();
const sight = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => inSight[isIntersecting ? "add" : "delete"](target)),
  { rootMargin: "200px" },
);
let socket;

/** A panel draws itself once its script has come. */
function add(name, kind, host) {
  const ending = new AbortController();
  const update = import(new URL(`${kind}.js`, import.meta.url)).then((e) => e.default.mount(host, ending.signal));
  panels.set(name, { host, update, ending });
  sight.observe(grid.appendChild(host));
  return host;
}

function remove(name) {
  const { host, ending } = panels.get(name);
  ending.abort();
  sight.unobserve(host);
  inSight.delete(host);
  host.remove();
  panels.delete(name);
}

function arrange({ title: name, hasMap, views }) {
  document.title = name ? `${name} · flowgraph` : "flowgraph";
  write(title, name);
  title.hidden = !name;
  if (hasMap && !panels.has("map")) add("map", "map", h(".map"));
  const wanted = new Set();
  const cards = views.map((each) => ({ ...each, isWide: !each.hasChart && each.width > 3 }));
  cards.sort((a, b) => b.hasChart - a.hasChart);
  // As many views as fit beside the map go above the graph, and leave no gap there.
  let room = hasMap ? 4 : 0;
  for (const card of cards) card.isLead = 1 + card.isWide <= room && (room -= 1 + card.isWide) >= 0;
  if (room % 2) cards.findLast((each) => each.isLead && !each.isWide).isWide = true;
  grid.className = ["", "", "sparse", "sparse", "bare"][room];
  for (const { name, hasChart, isWide, isLead } of cards) {
    const hosts = (hasChart ? ["chart", "table"] : ["table"]).map((kind) => {
      wanted.add(`${kind}:${name}`);
      return grid.appendChild(panels.get(`${kind}:${name}`)?.host ?? add(`${kind}:${name}`, kind, h()));
    });
    hosts.forEach((host, at) => {
      host.className = `view ${isWide ? "wide" : ""} ${isLead ? "lead" : ""}`;
      host.hidden = at > 0;
      const swap = () => hosts.forEach((each) => (each.hidden = each === host));
      host.replaceChildren(hasChart ? button(at ? "Chart" : "Table", swap) : "");
    });
  }
  for (const name of panels.keys()) if (name.includes(":") && !wanted.has(name)) remove(name);
}

function summarise(state) {
  tell(state.status);
  const shown = [
    [short(state.rate), "rows a second"],
    [fixed(state.read), "rows read"],
    [bytes(state.stateBytes), "state"],
    state.checkpointAge !== null && [duration(state.checkpointAge), "since checkpoint"],
    [fixed(state.rejected), "rejected", state.rejected],
    state.errors && [fixed(state.errors), "failed in a view", true],
  ];
  figures.replaceChildren(...shown.filter(Boolean).map(([value, name, isBad]) => h(isBad ? ".bad" : "", h("b", value), name)));
}

function tell(text) {
  write(status, text);
  status.className = `status ${text}`;
}

/** Only after a frame is drawn, and never in a hidden tab: so the server keeps to this page's pace. */
function ask() {
  const seen = [...panels].filter(([, { host }]) => inSight.has(host)).map(([name]) => name);
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(["index", "graph", ...seen]));
}

function connect() {
  socket = new WebSocket(new URL("../frames", import.meta.url).href.replace(/^http/, "ws"));
  socket.onopen = ask;
  socket.onclose = () => (tell("disconnected"), setTimeout(connect, RETRY_MS));
  socket.onmessage = async ({ data }) => {
    try {
      for (const [name, state] of JSON.parse(await data.text())) {
        if (name === "index") arrange(state);
        if (state.kind === "graph") summarise(state);
        (await panels.get(name)?.update)?.(state);
      }
    } finally {
      requestAnimationFrame(ask);
    }
  };
}

const theme = button("◐", () => {
  document.body.dataset.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
});
theme.title = "Light or dark";
const logo = Object.assign(h("img"), { src: new URL("logo.svg", import.meta.url), alt: "" });
document.adoptedStyleSheets = [sheet(themeCss + css)];
followTheme(document.documentElement);
document.body.append(h("header.top", logo, h("h1", "flowgraph"), title, status, figures, theme), grid);
add("graph", "graph", h(".graph"));
for (const name of ["rejected", "errors"]) add(name, "table", h(".report"));
connect();
