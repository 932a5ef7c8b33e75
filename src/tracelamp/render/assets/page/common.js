// Everything from the trace reaches the page through textContent or an attribute, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const text = (number) => (number < 0 ? null : data.texts[number]);

const state = { metric: data.metrics[0] };
const metricListeners = [];
function setMetric(metric) {
  state.metric = metric;
  metricListeners.forEach((listener) => listener());
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}
const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, units) {
  if (value === null || value === undefined) return "";
  const [size, unit] = units.find(([size]) => Math.abs(value) >= size) ?? units.at(-1);
  const shown = value / size;
  return `${shown.toFixed(size === 1 ? 0 : Math.abs(shown) < 10 ? 2 : 1)} ${unit}`;
}
const prefixed = (unit) => (value) =>
  scaled(value, [[1e12, `T${unit}`], [1e9, `G${unit}`], [1e6, `M${unit}`], [1e3, `k${unit}`], [1, unit]]);
const duration = (ns) => scaled(ns, [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]);
const bytes = prefixed("B");
const amount = (value) => (state.metric === "memory" ? bytes(value) : duration(value));
const percent = (share) => (share === null ? "" : `${(100 * share).toFixed(1)}%`);
const whole = (count) => (count === null ? "" : Math.round(count).toLocaleString("en"));
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);

const HUES = {
  python: 208, module: 150, annotation: 55, op: 32, runtime: 325, kernel: 6, backward: 265, program: 180, collective: 280,
};
function boxColour(kind, name) {
  let hash = 0;
  for (const letter of name.slice(0, 40)) hash = (hash * 31 + letter.codePointAt(0)) % 9973;
  return kind in HUES ? `hsl(${HUES[kind] + (hash % 9) - 4} ${kind === "module" ? 50 : 80}% ${72 + (hash % 10)}%)` : "#c9ced6";
}

const legend = (entries) =>
  h("div", { class: "legend" }, entries.map(([colour, ...label]) =>
    h("span", {}, h("i", { style: `background:${colour}` }), ...label)));
const kindLegend = (kinds) =>
  legend(Object.keys(HUES).filter((kind) => kinds.has(kind)).map((kind) => [boxColour(kind, ""), kind]));

const section = (id, title, controls, ...children) =>
  h("section", { id, tabindex: -1, "aria-label": title },
    h("div", { class: "bar" }, h("h2", {}, title), controls), ...children);

function switcher(label, options, current, choose) {
  const group = h("div", { class: "switch", role: "group", "aria-label": label },
    options.map((option) => h("button", { onclick: () => (choose(option), group.refresh()) }, option)));
  group.refresh = () => options.forEach((option, at) => group.children[at].setAttribute("aria-pressed", option === current()));
  group.refresh();
  group.hidden = options.length < 2;
  if (group.hidden) group.style.display = "none";
  return group;
}

function metricSwitch() {
  const group = switcher("Metric", data.metrics, () => state.metric, setMetric);
  metricListeners.push(group.refresh);
  return group;
}

const lineLink = (line, label = line, attributes = {}) =>
  line ? h("button", { class: "link", ...attributes, onclick: () => showLine(line, true) }, label) : h("span", attributes, label);

// Each column has a title and a value, and may have a way to show it, a class and a style.
function sortableTable(columns, rows) {
  const body = h("tbody");
  const fill = (sorted) => body.replaceChildren(...sorted.map((row) => h("tr", {}, columns.map((column) =>
    h("td", { class: column.kind ?? "number", style: column.style?.(row) },
      column.show ? column.show(column.value(row), row) : column.value(row))))));
  const heads = columns.map((column) => {
    const head = h("th", { class: column.kind === "wide" || column.kind === "text" ? null : "number", scope: "col" });
    const sort = () => {
      const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      fill([...rows].sort((one, other) => {
        const [left, right] = [column.value(one) ?? -Infinity, column.value(other) ?? -Infinity];
        return sign * (typeof left === "string" ? left.localeCompare(right, "en", { numeric: true }) : left - right);
      }));
    };
    return build(head, {}, [h("button", { onclick: sort }, column.title)]);
  });
  fill(rows);
  return h("div", { class: "scroll", tabindex: 0 }, h("table", {}, h("thead", {}, h("tr", {}, heads)), body));
}
const shareColumn = (title, value) =>
  ({ title, value, show: percent, kind: "number share", style: (row) => `--share:${100 * (value(row) ?? 0)}%` });
const filled = (columns, rows) => columns.filter((column) => rows.some((row) => (column.value(row) ?? "") !== ""));
