function scaled(value, units) {
  if (value === null || value === undefined) return "";
  const [size, unit] = units.find(([each]) => Math.abs(value) >= each) ?? units.at(-1);
  const shown = value / size;
  return `${shown.toFixed(size === 1 ? 0 : Math.abs(shown) < 10 ? 2 : 1)} ${unit}`;
}
export const prefixed = (unit) => (value) =>
  scaled(value, [[1e15, `P${unit}`], [1e12, `T${unit}`], [1e9, `G${unit}`], [1e6, `M${unit}`], [1e3, `k${unit}`], [1, unit]]);
export const TIME_UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
export const duration = (ns) => scaled(ns, TIME_UNITS);
export const bytes = prefixed("B");
export const percent = (share) => (share === null ? "" : `${(100 * share).toFixed(1)}%`);
export const whole = (count) => (count === null ? "" : Math.round(count).toLocaleString("en"));
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const distinct = (values) => [...new Set(values)];
export const isOwner = (name) => Boolean(name) && !/^\[[a-z -]+\]$/.test(name);

export function hashOf(text, hash = 0) {
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) >>> 0;
  return hash;
}
