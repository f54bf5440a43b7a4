const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const formats = [];

export const short = (number) => compact.format(number < 10 ? +number.toFixed(1) : Math.round(number));

export function fixed(number, decimals = 0) {
  if (decimals > 8 || Math.abs(number) >= 1e15) return number.toPrecision(4);
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return (formats[decimals] ??= new Intl.NumberFormat("en", digits)).format(number);
}

/** As `fixed`, but a value that is small beside its neighbours does not pass for zero. */
export const figure = (number, decimals) =>
  number && Math.abs(number) < 0.5 * 10 ** -decimals ? number.toPrecision(2) : fixed(number, decimals);

/** How many decimals show these numbers to about so many digits. */
export function decimalsFor(numbers, digits = 3) {
  const known = numbers.filter((each) => typeof each === "number");
  if (known.every(Number.isInteger)) return 0;
  const largest = known.reduce((most, each) => Math.max(most, Math.abs(each)), 0);
  return Math.max(largest < 1e5 ? 1 : 0, digits - 1 - Math.floor(Math.log10(largest)));
}

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(count || 1) / 3));
  return `${+(count / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1, "s"];
  return `${+(seconds / size).toFixed(seconds / size < 10 ? 1 : 0)} ${unit}`;
}

export const instant = (seconds) => (new Date(seconds * 1000).toJSON() ?? "").slice(0, 19).replace("T", " ");
