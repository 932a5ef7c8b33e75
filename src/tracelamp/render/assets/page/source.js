// The source, with each line's time by phase. On a narrow screen it opens over the foot of the page.
import { overall } from "./data.js";
import { build, endShown, fill, h, section } from "./dom.js";
import { amount, facts, grouped, onSelection } from "./facts.js";
import { distinct, isOwner, largest, sum } from "./format.js";
import { choose, state, watch } from "./state.js";

const files = new Map(overall.source.map(([path, lines]) => [path, new Map(lines)]));
const splitLine = (line) => [line.slice(0, line.lastIndexOf(":")), Number(line.slice(line.lastIndexOf(":") + 1))];

export function textOfLine(line) {
  const [path, number] = splitLine(line);
  return files.get(path)?.get(number)?.trim() ?? "";
}

export const lineLink = (line, label = line && endShown(line), attributes = {}) =>
  (line ? h("button", { class: "link", ...attributes, onclick: () => choose({ line }) }, label) : h("span", attributes, label));

// By line: its own time by phase, and its time with all that it calls. A line that recurses counts once.
function timesOfLines() {
  const lines = new Map();
  const of = (line) => lines.get(line) ?? lines.set(line, { own: new Map(), total: 0, function: "" }).get(line);
  for (const { key: leaf, time } of grouped(state.metric, (each) => each)) {
    if (isOwner(leaf.line)) of(leaf.line).own.set(leaf.phase, (of(leaf.line).own.get(leaf.phase) ?? 0) + time);
    const seen = new Set();
    for (let node = leaf.node; node; node = node.parent) {
      if (node.kind !== "python" || !node.line || seen.has(node.line)) continue;
      seen.add(node.line);
      Object.assign(of(node.line), { total: of(node.line).total + time, function: node.name.split(" (")[0] });
    }
  }
  return lines;
}

function listing(path, chosen, times) {
  const rows = new Map([...files.get(path) ?? []].map(([number, said]) => [number, { said, own: new Map(), total: 0 }]));
  if (chosen && !rows.has(chosen)) rows.set(chosen, { said: "", own: new Map(), total: 0 });
  for (const [line, time] of times) {
    const [file, number] = splitLine(line);
    if (file === path) rows.set(number, { said: "", ...rows.get(number), ...time });
  }
  const sorted = [...rows].sort(([one], [other]) => one - other);
  // Backward work has a column of its own, beside the work that caused it. A column for each phase would leave the code no room.
  const backward = (line) => line.own.get("backward") ?? 0;
  const others = (line) => [...line.own].filter(([phase, time]) => phase !== "backward" && time).sort((one, other) => other[1] - one[1]);
  const direct = (line) => sum(others(line).map(([, time]) => time));
  const hasBackward = sorted.some(([, line]) => backward(line));
  const most = largest(sorted.flatMap(([, line]) => [direct(line), backward(line)])) || 1;
  const indent = Math.min(...sorted.filter(([, line]) => line.said.trim()).map(([, line]) => line.said.search(/\S/)));
  const heat = (value) => h("td", { class: "number hot", style: `--heat:${(0.6 * Math.sqrt(value / most)).toFixed(2)}` }, value ? amount(value) : "");
  const body = sorted.map(([number, line], at) => [
    at > 0 && line.said && number - sorted[at - 1][0] > 1 && h("tr", { style: "height:7px" }),
    h("tr", { class: number === chosen ? "current" : null },
      h("td", { class: "number dim" }, number),
      h("td", { class: "number dim", title: others(line).map(([phase, time]) => `${phase} ${amount(time)}`).join(", ") }, others(line)[0]?.[0] ?? ""),
      heat(direct(line)), hasBackward && heat(backward(line)),
      h("td", { class: "number dim" }, line.total > sum([...line.own.values()]) ? amount(line.total) : ""),
      h("td", {}, line.said.slice(indent) || line.function || "")),
  ]);
  const heads = ["line", "phase", "self", ...(hasBackward ? ["backward"] : []), "with calls"].map((title) => h("th", { class: "number" }, title));
  return h("table", {}, h("thead", {}, h("tr", {}, heads, h("th"))), h("tbody", {}, body));
}

export function sourceSection() {
  const chooser = h("select", { "aria-label": "File", onchange: () => choose({ line: `${chooser.value}:0` }) });
  const close = h("button", { class: "close", "aria-label": "Close the source", onclick: () => choose({ line: "" }) }, "✕");
  const [holder, note] = [h("div", { class: "scroll", tabindex: 0 }), h("p", { class: "dim" })];
  const made = section("source", "Source", [chooser, close], note, holder);
  const blamed = overall.cluster?.stragglers[0]?.causes[0]?.line ?? overall.diagnosis.advice.find((advice) => advice.line)?.line;
  let times = new Map();

  function draw() {
    const own = ([, time]) => sum([...time.own.values()]);
    const hottest = [...times].reduce((most, next) => (!most || own(next) > own(most) ? next : most), null)?.[0];
    const [path, number] = splitLine(state.line || blamed || hottest || `${files.keys().next().value ?? ""}:0`);
    made.classList.toggle("open", Boolean(state.line));
    fill(chooser, distinct([...[...times.keys()].map((line) => splitLine(line)[0]), ...files.keys(), path]).map((file) =>
      h("option", { value: file, title: file }, file.length > 40 ? `…${file.slice(-39)}` : file)));
    chooser.value = path;
    fill(holder, listing(path, number, times));
    note.textContent = files.has(path) ? "" : "This trace has no source text. Record with tracelamp run for it.";
    const current = holder.querySelector(".current");
    if (current) holder.scrollTop = current.offsetTop - holder.clientHeight / 2;
  }
  onSelection(() => {
    times = timesOfLines();
    draw();
  });
  watch(["line"], () => facts.sent && draw());
  return build(made, { class: files.size ? "has-text" : null });
}
