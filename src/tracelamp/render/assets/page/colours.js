import { legend } from "./dom.js";
import { hashOf } from "./format.js";

export const PART_COLOURS = {
  compute: "#2f9e6e", communication: "#9467d6", copies: "#2aa3b8", idle_data: "#e5484d", idle_sync: "#d6619f",
  idle_launching: "#f0a020", idle_python: "#4d8fe0", idle_compiling: "#a9844f", idle_unknown: "#9aa4b0", paused: "#c9ced6",
  idle_queued: "#b5c94d", unrecorded: "#6b7685", input: "#e5484d", host: "#f0a020", unknown: "#9aa4b0",
  data: "#e5484d", forward: "#2f9e6e", backward: "#9467d6", optimizer: "#f0a020", other: "#9aa4b0",
  startup: "#6b7685", compiling: "#a9844f", evaluation: "#4d8fe0", checkpoint: "#d6619f", profiler: "#c9ced6",
};
// Hue and saturation. A kernel is green as compute is in the charts, and a gap red.
const HUES = {
  python: [210, 80], module: [232, 70], annotation: [52, 75], op: [32, 88], runtime: [325, 65], kernel: [150, 48], copy: [187, 55],
  collective: [268, 70], gap: [2, 85], backward: [290, 45], program: [95, 45],
};
const PATH_KINDS = { compute: "kernel", communication: "collective", copies: "copy", input: "gap", host: "op" };

export function boxColour(kind, name) {
  const hue = HUES[kind.startsWith("path ") ? PATH_KINDS[kind.slice(5)] : kind];
  if (!hue) return "#ccd2da";
  const hash = kind.startsWith("path ") || !name ? 4 : hashOf(name.slice(0, 60)) % 9973;
  return `hsl(${hue[0] + 2 * (hash % 9) - 8} ${hue[1]}% ${66 + (hash % 14)}%)`;
}

export const kindLegend = (kinds) =>
  legend(Object.keys(HUES).filter((kind) => kinds.has(kind)).map((kind) => [boxColour(kind, ""), kind === "gap" ? "idle gap" : kind]));
