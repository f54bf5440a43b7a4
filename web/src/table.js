import { component } from "./card.js";
import { h, resize, write } from "./dom.js";
import { decimalsFor, figure } from "./format.js";
import css from "./table.css";

const DEGREES = /(^|_)(lon|lng|lat|longitude|latitude)$/i;

export default component(css, (card) => {
  const [head, body] = [h("tr"), h("tbody")];
  card.body.append(h("table", h("thead", head), body));

  return ({ title, note, columns }) => {
    const count = columns[0]?.cells.length ?? 0;
    card.label(title, note);
    card.say(count ? "" : "No rows yet");
    const names = resize(head, columns.length, () => h("th"));
    const rows = resize(body, count, () => h("tr")).map((row) => resize(row, columns.length, () => h("td")));
    columns.forEach(({ name, isNumber, isTime, cells }, at) => {
      const decimals = DEGREES.test(name) ? 5 : decimalsFor(cells, 4);
      const hasFractions = isTime && cells.some((each) => each?.includes("."));
      const text = (value) => (hasFractions ? `${value}${value.includes(".") ? "" : "."}000`.slice(0, 23) : value);
      write(names[at], name);
      names[at].className = isNumber ? "number" : "";
      cells.forEach((value, row) => {
        const cell = rows[row][at];
        write(cell, value === null ? "NULL" : typeof value === "number" ? figure(value, decimals) : text(value));
        cell.title = value ?? "";
        cell.className = `${names[at].className} ${value === null ? "null" : ""}`;
      });
    });
  };
});
