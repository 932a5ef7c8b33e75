// The sums behind every table, chart and flame graph, narrowed to the selection.
import { ask, embedded, isServed, latestOnly } from "./data.js";
import { fill, h, section } from "./dom.js";
import { bytes, duration, hashOf, isOwner } from "./format.js";
import { isSearchedFor, selectionTest, state, watch } from "./state.js";

const SUMMED_OVER = -1;
const SEARCHED_KEYS = ["line", "module", "op", "kernel", "function", "range"];
const FACET_NAMES = { rank: "rank", step: "steps", stage: "stage", phase: "phase", q: "search" };
const NOTHING = { keys: [], owners: [], texts: [], nodes: [], leaves: [], cells: [], tables: {}, steps: [], stages: [], gaps: [], memory: [], leftOut: [] };
export const facts = { sent: null, error: "", root: null, nodes: [], leaves: [], cellIsChosen: [] };
const drawers = [];

export const amount = (value) => (state.metric === "memory" ? bytes(value) : duration(value));
export const onSelection = (draw) => drawers.push(draw);

function take(sent, error = "") {
  const text = (number) => sent.texts[number] ?? null;
  const root = { kind: "", label: "all", name: "all", key: "", line: null, parent: null, depth: 0, children: [] };
  const nodes = [];
  for (const [above, ...named] of sent.nodes) {
    const [[kind, label, name, line], parent] = [named.map(text), nodes[above] ?? root];
    const key = hashOf(`${parent.key} ${kind} ${name}`).toString(36);
    nodes.push({ number: nodes.length, kind, label, name, key, line, parent, depth: parent.depth + 1, children: [] });
    parent.children.push(nodes.at(-1));
  }
  const leaves = sent.leaves.map(([node, ...numbers]) => ({
    node: nodes[node] ?? root,
    numbers,
    ...Object.fromEntries(sent.keys.map((key, at) => [key, text(sent.owners[numbers[at]])])),
  }));
  Object.assign(facts, { sent, error, root, nodes, leaves });
  narrow();
}

function narrow() {
  if (!facts.sent) return;
  const isChosen = selectionTest();
  const own = (value) => (isServed || value === SUMMED_OVER ? undefined : value);
  facts.cellIsChosen = facts.sent.cells.map(([rank, step, stage]) => isChosen({ rank: own(rank), step: own(step), stage: own(stage) }));
  for (const node of facts.nodes) {
    node.matches = state.q !== "" && isSearchedFor(node.name);
    node.inMatch = node.matches || node.parent.inMatch;
  }
  for (const leaf of facts.leaves) {
    leaf.inPhase = !state.phase || leaf.phase === state.phase;
    leaf.isChosen = leaf.inPhase && (leaf.node.inMatch || isSearchedFor(...SEARCHED_KEYS.map((key) => leaf[key]).filter(isOwner)));
  }
  drawers.forEach((draw) => draw());
}

const takeLatest = latestOnly(take, (error) => take(NOTHING, error.message));
export const selectionAsked = () => ({ rank: state.rank, step: state.step, stage: state.stage });

export function startFacts() {
  const load = () => takeLatest(ask("selected", selectionAsked()));
  watch(["metric", "rank", "step", "stage", "phase", "q", "by"], (changed) =>
    (isServed && changed.some((key) => key in selectionAsked()) ? load() : narrow()));
  if (isServed) load();
  else take(embedded.selected);
}

// Sums a table's selected rows by a key of each one's leaf and kind. The longest come first.
export function grouped(name, keyOf, isChosen = (leaf) => leaf.isChosen) {
  const { leaf: leaves = [], cell, kind, ...sums } = facts.sent.tables[name] ?? {};
  const [groups, columns] = [new Map(), Object.entries(sums)];
  leaves.forEach((number, row) => {
    const leaf = facts.leaves[number];
    if (!facts.cellIsChosen[cell[row]] || !isChosen(leaf)) return;
    const key = keyOf(leaf, kind[row]);
    if (!groups.has(key)) groups.set(key, { key, kind: kind[row], leaves: new Map(), ...Object.fromEntries(columns.map(([each]) => [each, 0])) });
    const group = groups.get(key);
    for (const [each, values] of columns) group[each] += values[row];
    group.leaves.set(leaf, (group.leaves.get(leaf) ?? 0) + sums.time[row]);
  });
  return [...groups.values()].sort((one, other) => other.time - one.time);
}

// The owner that has the most of a group, unless that is less than the share `least` of it.
export function mostly(group, key, least = 0.2) {
  const times = new Map();
  for (const [leaf, time] of group.leaves) if (isOwner(leaf[key])) times.set(leaf[key], (times.get(leaf[key]) ?? 0) + time);
  const [owner, time] = [...times].reduce((most, next) => (next[1] > most[1] ? next : most), [null, -1]);
  return time >= least * group.time ? owner : null;
}

// A kernel's short name, and how it was launched.
export function kernelOf(group) {
  const name = mostly(group, "kernel");
  const leaf = [...group.leaves.keys()].find((known) => known.kernel === name);
  const [short, launch] = (facts.sent.kernels[leaf?.numbers[facts.sent.keys.indexOf("kernel")]] ?? []).map((at) => facts.sent.texts[at]);
  return { name, short, launch };
}

// A section that is drawn again with the selection. `ignored` are the parts of that which its figures cannot be split by.
export function liveSection(id, title, ignored, draw) {
  const [body, caveat] = [h("div"), h("span", { class: "caveat" })];
  const made = section(id, title, caveat, body);
  made.hidden = true;
  onSelection(() => {
    const content = [draw()].flat(3).filter(Boolean);
    const unheeded = ignored.filter((key) => state[key]).map((key) => FACET_NAMES[key]);
    caveat.textContent = unheeded.length ? `not split by ${unheeded.join(" or ")}` : "";
    made.hidden &&= !content.length;
    fill(body, content.length ? content : h("p", { class: "dim" }, "Nothing here is in the selection."));
  });
  return made;
}
