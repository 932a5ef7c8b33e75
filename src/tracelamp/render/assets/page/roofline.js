// Each operator against its device's two limits. docs/device.md defines the figures.
import { column, h, legend, shareColumn, svg, table, textColumn, wideColumn } from "./dom.js";
import { facts, grouped, kernelOf, liveSection, mostly } from "./facts.js";
import { distinct, duration, largest, prefixed, sum, whole } from "./format.js";
import { lineLink } from "./source.js";
import { choose } from "./state.js";

const MOST_RATES = 100;
const PLOT = { width: 900, height: 300, left: 78, bottom: 34, top: 10 };
const CATEGORY_COLOURS = {
  matmul: "#2f9e6e", attention: "#9467d6", convolution: "#4d8fe0", norm: "#2aa3b8", elementwise: "#f0a020", reduction: "#d6619f", optimizer: "#a9844f",
};
const categoryColour = (category) => CATEGORY_COLOURS[category] ?? "#9aa4b0";
export const shareOfPeak = (least, time) => (least > 0 && least <= time ? least / time : null);
export const rateColumns = [
  { title: "FLOP/s", value: (row) => row.flopRate || null, show: prefixed("") },
  { title: "bytes/s", value: (row) => row.byteRate || null, show: prefixed("") },
  textColumn("bound by", "bound"),
  shareColumn("of limit", (row) => row.limitShare),
];

export function selectedRates() {
  return grouped("rated", (leaf, cost) => `${cost} ${leaf.category} ${leaf.line}`).map((group) => {
    const { time, count } = group;
    const cost = facts.sent.costs[group.kind];
    const [compute, memory] = cost.least.map((ns) => ns * count);
    const isKnown = memory > 0 && (compute > 0 || !cost.flops);
    const limitShare = isKnown ? shareOfPeak(Math.max(compute, memory), time) : null;
    return {
      ...cost, time, count, limitShare, group, category: group.leaves.keys().next().value.category, line: mostly(group, "line"),
      flopRate: (cost.flops * count * 1e9) / time, byteRate: (cost.bytes * count * 1e9) / time,
      bound: isKnown ? (compute > memory ? "compute" : "memory") : null, saving: limitShare && time * (1 - limitShare),
    };
  }).sort((one, other) => (other.saving ?? 0) - (one.saving ?? 0) || other.time - one.time);
}

function rooflinePlot(rates) {
  const points = rates.filter((rate) => rate.flops && rate.bytes).sort((one, other) => other.time - one.time).slice(0, 300);
  if (!points.length) return null;
  const limited = points.filter((rate) => rate.least[0] && rate.least[1]);
  const bandwidth = limited.length ? (limited[0].bytes * 1e9) / limited[0].least[1] : 0;
  const peaks = distinct(limited.map((rate) => Number(((rate.flops * 1e9) / rate.least[0]).toPrecision(4)))).slice(0, 3);
  const decades = (values) => [Math.floor(Math.log10(Math.min(...values)) - 0.05), Math.ceil(Math.log10(Math.max(...values)) + 0.1)];
  const [left, right] = decades([...points.map((rate) => rate.flops / rate.bytes), ...peaks.map((peak) => peak / bandwidth)]);
  const [lowest, top] = decades([...points.map((rate) => rate.flopRate), ...peaks]);
  const [low, floor] = [Math.max(lowest, top - 6), PLOT.height - PLOT.bottom];
  const x = (value) => PLOT.left + ((Math.log10(value) - left) / (right - left)) * (PLOT.width - PLOT.left - 20);
  const y = (value) => floor - (Math.max(Math.log10(value) - low, 0) / (top - low)) * (floor - PLOT.top);
  const powers = (from, to) => Array.from({ length: to - from + 1 }, (_, at) => 10 ** (from + at));
  const [longest, start] = [largest(points.map((rate) => rate.time)), Math.max(10 ** left, 10 ** low / bandwidth)];
  return [
    svg("svg", { class: "chart plot", viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "Roofline plot. The table below has its points." },
      powers(left, right).map((value) => [svg("line", { x1: x(value), x2: x(value), y1: PLOT.top, y2: floor }),
        svg("text", { x: x(value), y: floor + 14, "text-anchor": "middle" }, value.toLocaleString("en", { maximumSignificantDigits: 1 }))]),
      powers(low, top).map((value) => [svg("line", { x1: PLOT.left, x2: x(10 ** right), y1: y(value), y2: y(value) }),
        svg("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, prefixed("FLOP/s")(value).replace(/\.0+/, ""))]),
      svg("text", { x: PLOT.width / 2, y: PLOT.height - 3, "text-anchor": "middle" }, "FLOPs for each byte moved"),
      peaks.map((peak) => [svg("path", { class: "roof", d: `M${x(start)} ${y(start * bandwidth)}L${x(peak / bandwidth)} ${y(peak)}H${x(10 ** right)}` }),
        svg("text", { x: x(10 ** right) - 4, y: y(peak) - 4, "text-anchor": "end" }, `peak ${prefixed("FLOP/s")(peak)}`)]),
      points.map((rate) => svg("circle", {
        cx: x(rate.flops / rate.bytes), cy: y(rate.flopRate), r: 2.5 + 11 * Math.sqrt(rate.time / longest), fill: categoryColour(rate.category),
        onclick: () => rate.line && choose({ line: rate.line }),
      }, svg("title", {}, `${rate.op} ${rate.shape} ${rate.dtype}\n${duration(rate.time)}, ${prefixed("FLOP/s")(rate.flopRate)}`)))),
    legend([...distinct(points.map((rate) => rate.category)).map((category) => [categoryColour(category), category]),
      ["none", h("span", { class: "dim" }, `A point's area is its time. ${bandwidth ? `The slope is memory's peak, ${prefixed("B/s")(bandwidth)}.` : "This device's peaks are not known."}`)]]),
  ];
}

export const ratesSection = () => liveSection("rates", "Roofline", [], () => {
  const rates = selectedRates();
  const name = (op, row) => {
    const { short, launch } = kernelOf(row.group);
    return lineLink(row.line, op.replace(/^aten::(_scaled_dot_product_)?/, ""), { title: [short, launch].filter(Boolean).join(": ") });
  };
  return [rooflinePlot(rates), table([
    column("to save", "saving", duration), column("time", "time", duration), column("calls", "count", whole),
    wideColumn("op", (row) => row.op, name),
    wideColumn("inputs", (row) => [row.shape || row.line, row.dtype].filter(Boolean).join(" ")),
    ...rateColumns,
  ], rates.slice(0, MOST_RATES)),
  rates.length > MOST_RATES && h("p", { class: "dim" }, `${whole(rates.length - MOST_RATES)} more rows have ${duration(sum(rates.slice(MOST_RATES).map((rate) => rate.time)))}. Search finds them.`)];
});
