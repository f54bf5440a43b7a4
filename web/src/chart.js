import uPlot from "uplot";
import plotCss from "uplot/dist/uPlot.min.css";
import { component, tooltip } from "./card.js";
import css from "./chart.css";
import { h, resize, write } from "./dom.js";
import { decimalsFor, figure, instant } from "./format.js";

const COLOURS = ["accent", "warn", "good", "bad", "violet", "cyan"];
const FEW_POINTS = 30;
const TIME_LABELS = [
  [86400 * 365, "{YYYY}"], [86400, "{D} {MMM}"], [60, "{HH}:{mm}"], [1, "{HH}:{mm}:{ss}"], [0, "{ss}.{fff}"],
].map(([step, form]) => [step, uPlot.fmtDate(form)]);
const utc = (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC");
/** JSON has one null for NULL, NaN and the infinities. */
const shown = (value, decimals) => (value === null ? "–" : figure(value, decimals));
const notationOf = (size) => (size >= 1e15 ? "scientific" : size >= 1e4 ? "compact" : "standard");

export default component(plotCss + css, (card) => {
  const painters = { bars, lines };
  let kind, paint;
  return (state) => {
    card.label(state.title, state.note);
    card.say((state.labels ?? state.x).length ? "" : "No rows yet");
    if (kind !== state.kind) {
      card.body.replaceChildren();
      paint = painters[(kind = state.kind)](card);
    }
    paint(state);
  };
});

function bars(card) {
  const list = h(".bars");
  card.body.append(list);
  let longest = 0; // It never shrinks, so that the bars keep still.
  return ({ labels, values }) => {
    longest = Math.max(longest, ...labels.map((each) => each.length));
    list.style.setProperty("--label", `${longest + 1}ch`);
    const largest = Math.max(...values.map(Math.abs)) || 1;
    const decimals = decimalsFor(values);
    const make = () => h("", h("span.cut"), h(".track", h("i")), h("span.value"));
    resize(list, labels.length, make).forEach(({ children: [label, track, value] }, at) => {
      write(label, (label.title = labels[at]));
      write(value, shown(values[at], decimals));
      track.firstChild.style.width = `${(100 * Math.abs(values[at])) / largest}%`;
      track.firstChild.className = values[at] < 0 ? "negative" : "";
    });
  };
}

function lines(card) {
  const [legend, area] = [h(".legend"), h(".plot")];
  card.body.append(legend, area);
  const tip = tooltip(area);
  const size = () => ({ width: area.clientWidth, height: area.clientHeight });
  let plot, shape, latest;

  function hover({ cursor: { idx, left, top }, data, over }) {
    if (idx == null || left < 0) return tip.hide();
    const values = data.slice(1).map((each) => each[idx]);
    const decimals = decimalsFor(values, 4);
    const pairs = latest.series.map(({ name }, at) => [name, shown(values[at], decimals)]);
    tip.show(left + over.offsetLeft, top, (latest.isTime ? instant : String)(data[0][idx]), pairs);
  }

  function create({ isTime, series }) {
    const axis = {
      stroke: card.colour("muted"), font: `11px ${getComputedStyle(area).fontFamily}`, ticks: { show: false },
    };
    const times = (_plot, ticks, _axis, _space, step) =>
      ticks.map((each) => TIME_LABELS.find(([least]) => step >= least)[1](utc(each)));
    const heights = (_plot, ticks) =>
      ticks.map((each) => each.toLocaleString("en", { notation: notationOf(Math.abs(each)), maximumSignificantDigits: 9 }));
    const room = (_plot, labels) => Math.max(48, ...(labels ?? []).map((each) => 16 + 7 * each.length));
    const colours = series.map((_, at) => card.colour(COLOURS[at % COLOURS.length]));
    legend.replaceChildren(...(series.length > 1 ? series : []).map(({ name }, at) => {
      const entry = h("span.cut", name);
      entry.style.setProperty("--series", colours[at]);
      return entry;
    }));
    plot?.destroy();
    plot = new uPlot({
      ...size(), tzDate: utc, legend: { show: false }, padding: [8, 22, 0, 0],
      cursor: { y: false, drag: { x: false } }, scales: { x: { time: isTime } }, hooks: { setCursor: [hover] },
      axes: [
        { ...axis, size: 28, space: 80, grid: { show: false }, ...(isTime && { values: times }) },
        { ...axis, size: room, space: 28, grid: { stroke: card.colour("line"), width: 1 }, values: heights },
      ],
      series: [{}, ...colours.map((stroke) => ({
        stroke, width: 1.75, spanGaps: true, fill: series.length === 1 ? `${stroke}1f` : undefined,
        points: { size: 4, fill: stroke, show: (each) => each.data[0].length < FEW_POINTS },
      }))],
    }, [[]], area);
  }

  function paint(state) {
    const wanted = JSON.stringify([state.isTime, state.series.map((each) => each.name), card.colour("card")]);
    latest = state;
    if (wanted !== shape) create(state);
    shape = wanted;
    plot.setData([state.x, ...state.series.map((each) => each.values)]);
  }

  card.onResize(() => plot?.setSize(size()));
  card.onTheme = () => paint(latest);
  return paint;
}
