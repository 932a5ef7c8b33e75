// What a pinned box is, and the boxes that it leads to.
import { h } from "./dom.js";
import { duration, percent, prefixed, whole } from "./format.js";
import { lineLink, textOfLine } from "./source.js";

const MOST_LISTED = 8;
const DEVICE_KINDS = ["kernel", "copy"];
// For an edge that ends at the box, and for one that starts there.
const LINK_TITLES = {
  wait: ["Waited for", "Let this start"], sync: ["Waited for", "Held up"], backward: ["Its forward", "Its backward"],
  handoff: ["Followed", "Handed over to"], cause: ["The host was in", "Starved the device"], next: ["Idle before it", "Next on the device"],
};

function callersOf(box, chunk) {
  const found = [];
  for (let above = chunk.byId.get(box.parent); above; above = chunk.byId.get(above.parent)) found.push(above);
  return found;
}

// The boxes that it leads to, by title, and an arrow for each: from a box and a time, to a box and a time.
export function edgesOf(box, chunk, isOnDevice) {
  const [listed, arrows, callers] = [new Map(), [], callersOf(box, chunk)];
  const list = (title, other) => listed.set(title, [...listed.get(title) ?? [], other]);
  const launch = (work) => arrows.push([chunk.byId.get(work.parent), chunk.byId.get(work.parent).start, work, work.start]);
  const isLaunched = (other) => other.parent !== null && (DEVICE_KINDS.includes(other.label.kind) || (other.label.kind === "collective" && isOnDevice(other)));
  if (callers.length && (isLaunched(box) || box.label.kind.startsWith("path"))) {
    if (isLaunched(box)) launch(box);
    list(isLaunched(box) ? "Launched by" : "Part of", callers.shift());
  }
  callers.forEach((caller) => list("Inside", caller));
  if (!isLaunched(box)) {
    const launched = chunk.boxes.filter((other) => isLaunched(other) && callersOf(other, chunk).includes(box));
    for (const work of launched.sort((one, other) => other.end - other.start - one.end + one.start).slice(0, 3 * MOST_LISTED)) {
      launch(work);
      list("Launched", work);
    }
  }
  for (const [kind, from, to, inferred] of chunk.links.filter((link) => link[1] === box.id || link[2] === box.id)) {
    const [source, target] = [chunk.byId.get(from), chunk.byId.get(to)];
    if (!source || !target) continue;
    list(`${LINK_TITLES[kind][Number(source === box)]}${inferred ? " (inferred)" : ""}`, source === box ? target : source);
    const until = kind === "sync" ? target.end : kind === "cause" ? Math.min(Math.max(source.start, target.start), target.end) : target.start;
    arrows.push([source, kind === "cause" ? until : Math.min(source.end, until), target, until]);
  }
  return { listed, arrows };
}

function rateOf({ flopRate, byteRate, bound, limitShare }) {
  return [flopRate && prefixed("FLOP/s")(flopRate), byteRate && prefixed("B/s")(byteRate),
    bound && `bound by ${bound}`, limitShare && `${percent(limitShare)} of that limit`].filter(Boolean).join(", ");
}

// `go.pin` pins another box, and `go.addRank` shows a rank beside the others.
export function boxDetails({ box, listed }, outline, go) {
  const { label, join } = box;
  const step = outline.steps[box.step];
  const told = [
    ["Time", `${duration(box.end - box.start)}, from ${whole(box.start)} ns`],
    box.count > 1 && ["Merged", `${whole(box.count)} short spans, of which this is the longest. tracelamp view has each.`],
    ["Where", [`rank ${outline.rank}`, outline.tracks[box.track].title, step && `step ${step.step}`, label.phase, box.onPath && "on the critical path"].filter(Boolean).join(" · ")],
    label.line && ["Line", [lineLink(label.line), " ", h("code", {}, textOfLine(label.line))]],
    label.module && ["Module", label.module],
    label.op && label.op !== label.name && ["Operator", label.op],
    ...box.arguments.map(([key, value]) => [key[0].toUpperCase() + key.slice(1), value]),
    box.rate && ["Rate", rateOf(box.rate)],
    join && ["Last to arrive", join.lastRank === outline.rank ? "this rank" : [
      h("button", { class: "link", onclick: () => go.addRank(join.lastRank) }, `rank ${join.lastRank}`), `, for which this one waited ${duration(join.waited)}`]],
  ];
  const edgeButton = (other) => h("button", { class: "edge", title: other.label.name, style: `--colour:${other.label.colour}`, onclick: () => go.pin(other) },
    h("span", {}, other.label.short), h("span", { class: "dim" }, duration(other.end - other.start)));
  const edges = [...listed].map(([title, others]) => [title, [others.slice(0, MOST_LISTED).map(edgeButton), others.length > MOST_LISTED && " and more"]]);
  const pairs = (rows) => h("dl", {}, rows.filter(Boolean).map(([title, said]) => [h("dt", {}, title), h("dd", {}, said)]));
  return [h("h3", {}, h("span", { class: "kind", style: `background:${label.colour}` }, label.kind), label.name), h("div", { class: "pair" }, pairs(told), pairs(edges))];
}
