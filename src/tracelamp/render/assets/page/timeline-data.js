// The timeline's boxes, from the file or from the server.
import { boxColour } from "./colours.js";
import { ask, embedded, isServed } from "./data.js";
import { selectionAsked } from "./facts.js";
import { isSearchedFor, selectionTest, state } from "./state.js";

const LABEL_KEYS = ["kind", "short", "name", "line", "module", "op", "phase"];

function decoded(chunk) {
  const text = (number) => chunk.texts[number] ?? null;
  const labels = chunk.labels.map((numbers) => Object.fromEntries(LABEL_KEYS.map((key, at) => [key, text(numbers[at])])));
  for (const label of labels) label.colour = boxColour(label.kind, label.short);
  const argumentSets = chunk.argumentSets?.map((pairs) => pairs.map((pair) => pair.map(text)));
  let [id, start] = [0, 0];
  const boxes = chunk.id.map((difference, at) => {
    [id, start] = [id + difference, start + chunk.start[at]];
    return {
      window: chunk.window, id, start, end: start + chunk.length[at], track: chunk.track[at], depth: chunk.depth[at], label: labels[chunk.label[at]],
      step: chunk.step[at], onPath: chunk.onPath[at], count: 1, parent: chunk.parent?.[at] ? id + chunk.parent[at] : null,
      arguments: argumentSets?.[chunk.arguments[at]],
    };
  });
  const byId = new Map(boxes.map((box) => [box.id, box]));
  for (const [at, count, busy] of chunk.merged) Object.assign(boxes[at], { count, busy });
  for (const [box, collective, lastRank, waited] of chunk.joins) byId.get(box).join = { collective, lastRank, waited };
  for (const [box, flopRate, byteRate, bound, limitShare] of chunk.rates ?? []) byId.get(box).rate = { flopRate, byteRate, bound, limitShare };
  return { window: chunk.window, boxes, labels, byId, links: chunk.links };
}

const decodedChunks = new Map();
function storedChunk(number) {
  const stored = embedded.chunks.find((chunk) => chunk.window === number);
  if (stored && !decodedChunks.has(number)) decodedChunks.set(number, decoded(stored));
  return decodedChunks.get(number);
}

export const outlinesOf = async (ranks) =>
  (isServed ? ask("outlines", { ranks }) : ranks.flatMap((rank) => embedded.outlines.filter((outline) => outline.rank === rank)));

const ranksOf = (outlines) => [...new Set(outlines.map((outline) => outline.rank))];

export async function chunksOf(outlines, from, to, pixels) {
  if (!isServed) return outlines.map((outline) => storedChunk(outline.window));
  return (await ask("boxes", { ranks: ranksOf(outlines), from: Math.floor(from), to: Math.ceil(to), pixels: Math.round(pixels) })).map(decoded);
}

// A box, and a chunk that has all that its details name.
export async function detailsOf(number, id) {
  const chunk = isServed ? decoded(await ask("box", { window: number, id })) : storedChunk(number);
  if (!chunk?.byId.has(id)) throw new Error("This file does not have that span.");
  return { box: chunk.byId.get(id), chunk };
}

export const labelIsChosen = (label) => (!state.phase || label.phase === state.phase) && isSearchedFor(label.name, label.line, label.module, label.op);

// Beside a window's steps, with one more at the end for boxes in none.
export const chosenSteps = (outline) => [...outline.steps, { step: null, stage: "[no stage]" }].map(selectionTest());

// The match after a place in time, or before it. The place is a box, or has only a start.
export async function findMatch(outlines, { start, window: number = -1, id = -1 }, isBack) {
  const after = Math.round(start);
  if (isServed) {
    return ask("find", { ...selectionAsked(), ranks: ranksOf(outlines), q: state.q, phase: state.phase, after, window: number, id, back: isBack ? "1" : "" });
  }
  const order = (one, other) => one.start - other.start || one.window - other.window || one.id - other.id;
  const matches = outlines.flatMap((outline) => {
    const [chunk, steps] = [storedChunk(outline.window), chosenSteps(outline)];
    const labels = new Set(chunk.labels.filter((label) => !label.kind.startsWith("path") && labelIsChosen(label)));
    return chunk.boxes.filter((box) => labels.has(box.label) && steps.at(box.step));
  }).sort(order);
  const passed = matches.filter((box) => order(box, { start: after, window: number, id }) < (isBack ? 0 : 1)).length;
  const position = (passed - isBack + matches.length) % matches.length;
  return { ...matches[position], count: matches.length, position };
}
