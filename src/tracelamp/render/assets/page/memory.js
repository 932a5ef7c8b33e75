import { chart } from "./charts.js";
import { overall } from "./data.js";
import { column, endShown, h, shareColumn, svg, table, wideColumn } from "./dom.js";
import { facts, grouped, liveSection, mostly } from "./facts.js";
import { bytes, duration, isOwner } from "./format.js";
import { lineLink } from "./source.js";
import { isSearchedFor, selectionTest } from "./state.js";

const heldTable = (title, rows, total, lineOf = () => null) => table([
  column("bytes", "bytes", bytes),
  shareColumn("share", (row) => row.bytes / (total || 1)),
  wideColumn(title, (row) => row.owner, (owner, row) => lineLink(lineOf(owner, row), endShown(owner))),
], rows.filter((row) => row.bytes && isSearchedFor(row.owner)));

function outOfMemory(lack) {
  return [h("h3", {}, `${lack.device}: ${bytes(lack.held_bytes)} of tensors as it ran out`),
    h("div", { class: "pair" }, heldTable("kind", lack.by_kind, lack.held_bytes),
      heldTable("variable", lack.holders.map((row) => ({ ...row, owner: row.name })), lack.held_bytes, (_, row) => row.line))];
}

function memoryOfDevice(use) {
  const [first, length, most] = [use.curve[0][0], use.curve.at(-1)[0] - use.curve[0][0] || 1, use.peak_bytes || 1];
  const x = (time) => (1000 * (time - first)) / length;
  const outline = use.curve.map(([time, level]) => `H${x(time)}V${(100 * level) / most}`).join("");
  const marks = [svg("path", { d: `M0 0${outline}V0Z`, fill: "#4d8fe0", "fill-opacity": 0.6 }),
    svg("rect", { x: Math.min(x(use.peak_ns), 998), width: 2, y: 0, height: 100, fill: "#e5484d" }, svg("title", {}, "peak"))];
  const alive = (key, lineOf) => heldTable(`alive at the peak, by ${key}`, use[`by_${key}`], most, lineOf);
  const modules = new Map(grouped("memory", (leaf) => leaf.module, () => true).map((group) => [group.key, mostly(group, "line")]));
  const said = [
    `${use.device}${overall.ranks.length > 1 ? ` of rank ${use.rank}` : ""}: peak ${bytes(use.peak_bytes)}`,
    use.growth_bytes && `${use.growth_bytes < 0 ? "" : "+"}${bytes(use.growth_bytes)} a step`,
    use.reserved_bytes && `${bytes(use.reserved_bytes)} reserved`,
  ];
  return [
    h("h3", {}, said.filter(Boolean).join(", ")),
    !use.has_earlier && h("p", { class: "problem" }, "This curve and its peak lack the blocks that were allocated before the window, such as weights."),
    chart(`Memory on ${use.device}`, most, bytes, [duration(first), duration(first + length)], marks),
    h("div", { class: "pair" }, alive("kind"), alive("line", (owner) => (isOwner(owner) ? owner : null)),
      use.by_module.some((row) => isOwner(row.owner)) && alive("module", (owner) => modules.get(owner))),
  ];
}

export const memorySection = () => liveSection("memory", "Memory", ["step", "stage", "phase"], () => {
  const chosen = facts.sent.memory.filter(({ rank }) => selectionTest()({ rank }));
  const highest = [...Map.groupBy(chosen, (use) => use.device === "CPU").values()]
    .map((uses) => uses.reduce((most, use) => (use.peak_bytes > most.peak_bytes ? use : most)));
  return [overall.outOfMemory?.held_bytes > 0 && outOfMemory(overall.outOfMemory), highest.map(memoryOfDevice)];
});
