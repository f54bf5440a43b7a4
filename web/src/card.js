// What every component shares: a card in a shadow root, and the notebook's transport.
import cardCss from "./card.css";
import { h, sheet, write } from "./dom.js";
import themeCss from "./theme.css";
import { followTheme } from "./theme.js";

const ANSWER_MS = 700;

/** `build(card)` fills the card's body, and returns the function that takes each new state. */
export function component(css, build) {
  const sheets = [themeCss, cardCss, css].map(sheet);

  function mount(host, signal) {
    const [title, note, body, message] = [h("h2"), h("span.note"), h(".body"), h("p.message")];
    const header = h("header", title, note, h("slot"));
    const frame = h(".card", header, body, message);
    const root = host.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = sheets;
    root.append(frame);
    const card = {
      header, body, signal,
      label(name, remark) {
        write(title, name);
        write(note, remark);
      },
      /** Show a text in place of the body, or with none the body again. */
      say(text) {
        write(message, text || "");
        [body.hidden, message.hidden] = [!!text, !text];
      },
      colour: (name) => getComputedStyle(frame).getPropertyValue(`--${name}`).trim(),
      onProblem: (text) => card.say(text),
      onTheme() {},
      onResize(react) {
        const observer = new ResizeObserver(() => body.clientWidth && react());
        observer.observe(body);
        signal.addEventListener("abort", () => observer.disconnect());
      },
    };
    card.say();
    followTheme(frame, signal, () => card.onTheme());
    const update = build(card);
    return (state) => (state.kind === "problem" ? card.onProblem(state.text) : update(state));
  }

  function render({ model, el }) {
    const ending = new AbortController();
    const host = h(".flowgraph");
    el.append(host, h("style", `.${model.get("still")} { display: none; }`));
    const shown = [];
    let update, drawing, answering;
    const draw = () => {
      if (ending.signal.aborted) return;
      // Sizes and colours are known only within the document.
      if (!host.isConnected) return void setTimeout(requestAnimationFrame, 100, draw);
      drawing = null;
      update ??= mount(host, ending.signal);
      for (const number of [0, 1, 2]) {
        const json = model.get(`feed${number}`);
        if (json?.byteLength && json !== shown[number]) update(JSON.parse(new TextDecoder().decode(json)));
        shown[number] = json;
      }
      answering ??= setTimeout(() => {
        answering = null;
        if (!ending.signal.aborted) model.send(model.get("frame"));
      }, ANSWER_MS);
    };
    const drawSoon = () => (drawing ??= requestAnimationFrame(draw));
    model.on("change:frame", drawSoon);
    drawSoon();
    return () => ending.abort();
  }

  return { mount, render };
}

/** A box of a heading and pairs of a name and a value, beside the pointer. */
export function tooltip(parent) {
  const tip = Object.assign(h(".tip"), { hidden: true });
  parent.append(tip);
  return {
    hide: () => (tip.hidden = true),
    show(x, y, heading, pairs) {
      const rows = pairs.map(([name, value]) => h("", h("span", name), h("span", value)));
      tip.replaceChildren(h("b", heading), ...rows);
      tip.hidden = false;
      const left = x + 14 + tip.offsetWidth > parent.clientWidth ? x - 14 - tip.offsetWidth : x + 14;
      const top = Math.min(y + 14, parent.clientHeight - tip.offsetHeight - 4);
      Object.assign(tip.style, { left: `${Math.max(4, left)}px`, top: `${Math.max(4, top)}px` });
    },
  };
}
