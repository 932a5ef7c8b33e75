// Everything from the trace reaches the page as a text node or an attribute, never as markup.
import { percent } from "./format.js";

export function build(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}
export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A control with a data-key keeps the focus when it is drawn again.
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren();
  build(element, {}, children);
  if (key) [...element.querySelectorAll("[data-key]")].find((at) => at.dataset.key === key)?.focus({ preventScroll: true });
}

export const section = (id, title, controls, ...children) =>
  h("section", { id, tabindex: -1, "aria-label": title }, h("div", { class: "bar" }, h("h2", {}, title), controls), children);

export const legend = (entries) =>
  h("div", { class: "legend" }, entries.map(([colour, ...label]) => h("span", {}, h("i", { style: `background:${colour}` }), label)));

export const switcher = (label, options, current, choose) => options.length > 1 &&
  h("div", { class: "switch", role: "group", "aria-label": label }, options.map((option) =>
    h("button", { "data-key": `${label} ${option}`, "aria-pressed": String(option === current), onclick: () => choose(option) }, option)));

// It is cut at the front, so that the file and the line's number stay in sight.
export const endShown = (said) => h("span", { class: "end-shown", title: said }, h("bdi", {}, said));

// Each column has a title and a value, and may have a way to show it, a class and a style.
export function table(everyColumn, rows) {
  if (!rows.length) return null;
  const columns = everyColumn.filter((column) => column && rows.some((row) => (column.value(row) ?? "") !== ""));
  const body = h("tbody");
  const show = (sorted) => fill(body, sorted.map((row) => h("tr", { class: row.isChosen ? "current" : null }, columns.map((column) =>
    h("td", { class: column.kind ?? "number", style: column.style?.(row) },
      column.show ? column.show(column.value(row) ?? null, row) : column.value(row))))));
  const heads = columns.map((column) => {
    const head = h("th", { class: column.kind === "wide" || column.kind === "text" ? null : "number", scope: "col" });
    const sort = () => {
      const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      show([...rows].sort((one, other) => {
        const [left, right] = [column.value(one) ?? -Infinity, column.value(other) ?? -Infinity];
        return sign * (typeof left === "string" ? left.localeCompare(right, "en", { numeric: true }) : left - right);
      }));
    };
    return build(head, {}, [column.title && h("button", { onclick: sort }, column.title)]);
  });
  show(rows);
  return h("div", { class: "scroll", tabindex: 0 }, h("table", {}, h("thead", {}, h("tr", {}, heads)), body));
}

export const shareColumn = (title, value) =>
  ({ title, value, show: percent, kind: "number share", style: (row) => `--share:${100 * (value(row) ?? 0)}%` });
export const column = (title, key, show) => ({ title, value: (row) => row[key], show });
export const textColumn = (title, key) => ({ title, kind: "text", value: (row) => row[key] });
export const wideColumn = (title, value, show = (said) => h("span", { title: said }, said)) => ({ title, kind: "wide", value, show });
