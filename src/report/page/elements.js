// Making elements, and showing numbers. Children that are strings become text, so no name is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child != null && child !== false) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const note = (text) => html("p", { class: "note" }, text);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), -Infinity);
const least = (items, of) => -largest(items, (item) => -of(item));
const cut = (text, length) => (text.length > length ? text.slice(0, length - 1) + "\u2026" : text);

function scaled(value, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}
const showBytes = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const showFlops = (flops) => scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"]);
const showTime = (us) => scaled(us, ["\u00b5s", "ms", "s"]);
const showShare = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const tenths = (value) => value.toFixed(1);

// A column is {title, of(row), show(value), numeric, style(value)}. Rows without a value sort last either way.
function table(columns, rows, layerOf) {
  const cell = (column, row) => {
    const value = column.of(row), text = value == null ? "" : String(column.show ? column.show(value) : value);
    const style = column.numeric ? "number" : text.includes("\n") ? "lines" : "";
    return html("td", { class: `${style} ${column.style?.(value) ?? ""}`, title: text.length > 40 ? text : null }, text);
  };
  const lines = rows.map((row) => [row, html("tr", { "data-layer": layerOf(row) }, columns.map((c) => cell(c, row)))]);
  const body = html("tbody", {}, lines.map(([, line]) => line));
  const sort = (column, head) => {
    const before = head.getAttribute("aria-sort");
    const falling = before ? before === "ascending" : Boolean(column.numeric);
    for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", falling ? "descending" : "ascending");
    const order = column.numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    lines.sort(([first], [second]) => {
      const a = column.of(first), b = column.of(second);
      return a == null || b == null ? (a == null) - (b == null) : falling ? order(b, a) : order(a, b);
    });
    filled(body, {}, lines.map(([, line]) => line));
  };
  const heads = columns.map((column) =>
    html("th", { class: column.numeric ? "number" : null, click: (event) => sort(column, event.target) }, column.title));
  return html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
}
