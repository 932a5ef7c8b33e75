import { overall } from "./data.js";
import { column, shareColumn, table, textColumn, wideColumn } from "./dom.js";
import { amount, facts, grouped, kernelOf, liveSection, mostly } from "./facts.js";
import { bytes, duration, sum, whole } from "./format.js";
import { rateColumns, selectedRates, shareOfPeak } from "./roofline.js";
import { lineLink } from "./source.js";
import { state } from "./state.js";

function ratesTogether(rates, ofTime) {
  const [time, judged] = [sum(rates.map((rate) => rate.time)), rates.filter((rate) => rate.limitShare)];
  const mean = (key) => sum(rates.map((rate) => rate[key] * rate.time)) / time;
  const byMemory = sum(rates.filter((rate) => rate.bound === "memory").map((rate) => rate.time));
  return time && {
    modelled: Math.min(time / ofTime, 1), flopRate: mean("flopRate"), byteRate: mean("byteRate"),
    bound: rates.some((rate) => rate.bound) ? (2 * byMemory > time ? "memory" : "compute") : null,
    limitShare: shareOfPeak(sum(judged.map((rate) => rate.limitShare * rate.time)), sum(judged.map((rate) => rate.time))),
  };
}

export const categoriesSection = () => liveSection("categories", "Categories", [], () => {
  const groups = grouped(state.metric, (leaf) => leaf.category);
  if (groups.every((group) => group.key === "other")) return null;
  const [total, rates] = [sum(groups.map((group) => group.time)), state.metric === overall.metrics[0] ? selectedRates() : []];
  return table([
    column(state.metric, "time", amount), shareColumn("share", (row) => row.time / total), textColumn("category", "key"),
    shareColumn("has a model", (row) => row.modelled), ...rateColumns,
    wideColumn("mostly", (row) => row.mostly),
  ], groups.map((group) => ({
    ...group, mostly: mostly(group, "op") ?? kernelOf(group).short, ...ratesTogether(rates.filter((rate) => rate.category === group.key), group.time),
  })));
});

const exposureColumns = [
  column("time", "time", duration), column("exposed", "exposed", duration),
  { title: "hidden", value: (row) => row.time - row.exposed, show: duration }, column("calls", "count", whole),
];
const mostlyAt = wideColumn("mostly at", (row) => mostly(row, "line"), (line) => lineLink(line));

export const transfersSection = () => liveSection("transfers", "Collectives and copies", [], () => [
  table([
    textColumn("collective", "op"), textColumn("group", "group"), { title: "ranks", value: (row) => row.group_size || null },
    { title: "size", value: (row) => row.bytes || null, show: bytes }, ...exposureColumns,
    { title: "algorithm/s", value: (row) => (row.bytes * row.count * 1e9) / row.time || null, show: bytes },
    { title: "bus/s", value: (row) => (row.passes * row.bytes * row.count * 1e9) / row.time || null, show: bytes },
    mostlyAt,
  ], grouped("collectives", (_, kind) => kind).slice(0, 100).map((group) => ({ ...group, ...facts.sent.messages[group.kind] }))),
  table([
    textColumn("copies", "direction"),
    { title: "host memory", kind: "text", value: (row) => row.memory && (row.inferred ? `probably ${row.memory}` : row.memory) },
    { title: "in all", value: (row) => row.bytes || null, show: bytes }, ...exposureColumns,
    { title: "bytes/s", value: (row) => (row.moving ? (row.bytes * 1e9) / row.moving : null), show: bytes },
    mostlyAt,
  ], grouped("copies", (_, kind) => kind).map((group) => ({ ...group, ...facts.sent.routes[group.kind] }))),
]);
