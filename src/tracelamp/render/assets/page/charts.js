import { PART_COLOURS } from "./colours.js";
import { overall } from "./data.js";
import { h, legend, svg } from "./dom.js";
import { duration, percent, sum } from "./format.js";

const [CHART_TOP, CHART_BOTTOM, CHART_LEFT] = [8, 112, 58];
export const partName = (part) => overall.partNames[part] ?? part;
export const present = (parts) => Object.entries(parts).filter(([, time]) => time > 0);

export const partsBar = (parts, style, name = partName) => h("div", { class: "stack", style }, present(parts).map(([part, time]) =>
  h("div", { style: `flex:${time} 0 0;background:${PART_COLOURS[part]}`, title: `${name(part)}: ${duration(time)}` })));

export function partsLegend(parts, name = partName) {
  const total = sum(Object.values(parts));
  return legend(present(parts).filter(([, time]) => time >= total / 2000).map(([part, time]) =>
    [PART_COLOURS[part], `${name(part)} `, h("span", { class: "dim" }, `${duration(time)}, ${percent(time / total)}`)]));
}

// The marks are placed in a box of 1000 by 100, whose y runs up.
export function chart(label, most, show, ends, marks) {
  const height = CHART_BOTTOM - CHART_TOP;
  const ticks = [0, 0.5, 1].flatMap((share) => {
    const y = CHART_BOTTOM - share * height;
    return [svg("line", { x1: CHART_LEFT, x2: "100%", y1: y, y2: y }),
      svg("text", { x: CHART_LEFT - 6, y: y + 4, "text-anchor": "end" }, share ? show(most * share) : "0")];
  });
  const plot = svg("svg", {
    viewBox: "0 -100 1000 100", preserveAspectRatio: "none",
    style: `position:absolute;left:${CHART_LEFT}px;top:${CHART_TOP}px;width:calc(100% - ${CHART_LEFT}px);height:${height}px`,
  }, svg("g", { transform: "scale(1 -1)" }, marks));
  return h("div", { style: "position:relative", role: "img", "aria-label": label },
    svg("svg", { class: "chart" }, ticks,
      svg("text", { x: CHART_LEFT, y: 127 }, ends[0]), svg("text", { x: "100%", y: 127, "text-anchor": "end" }, ends[1])),
    plot);
}

export function bar(at, count, from, size, colour, title) {
  const [slot, gap] = [1000 / count, count > 80 ? 0 : count < 4 ? 0.6 : 0.2];
  return svg("rect", { x: slot * (at + gap / 2), width: slot * (1 - gap), y: 100 * from, height: 100 * size, fill: colour }, svg("title", {}, title));
}
