import { boxColour, kindLegend } from "./colours.js";
import { fill, h, section } from "./dom.js";
import { amount, facts, grouped, onSelection } from "./facts.js";
import { isOwner, percent } from "./format.js";
import { choose, state, watch } from "./state.js";
import { canAskWhatIf, whatIfPanel } from "./whatif.js";

const FLAME_ROW = 20;
const NARROWEST_SHARE = 0.0015;
const FLAME_HINT = "Click a box to zoom in and see its source. Arrow keys move, Enter zooms, Escape zooms out.";
const widest = (node) => node.children.filter((child) => child.value).sort((one, other) => other.value - one.value);

// Gives each node its total with its descendants', and the leaf that has the most of that.
function sumFlame() {
  for (const node of [facts.root, ...facts.nodes]) Object.assign(node, { value: 0, heaviest: null, most: -1 });
  const offer = (node, leaf, time) => time > node.most && Object.assign(node, { heaviest: leaf, most: time });
  for (const { key: leaf, time } of grouped(state.metric, (each) => each)) {
    leaf.node.value += time;
    offer(leaf.node, leaf, isOwner(leaf.line) ? time : 0);
  }
  for (const node of facts.nodes.toReversed()) {
    node.parent.value += node.value;
    offer(node.parent, node.heaviest, node.most);
  }
}

export function flameSection() {
  const [boxes, status, kinds, panel] = [h("div"), h("div", { class: "status", "aria-live": "polite" }), h("div"), whatIfPanel()];
  const whatIf = h("button", { class: "action", onclick: () => panel.open(current.label, { node: current.number }, !isOwner(current.heaviest?.kernel)) },
    "What if this box were faster?");
  let [zoomed, current] = [null, null];

  const describe = (node) =>
    (status.textContent = node ? `${amount(node.value)}, ${percent(node.value / (facts.root.value || 1))}  ·  ${node.name}` : FLAME_HINT);

  function pick(node, zooms) {
    const line = node.line ?? node.heaviest?.line;
    current = node;
    choose({ box: zooms || node.depth < zoomed.depth ? node.key : state.box, line: isOwner(line) ? line : state.line }, { isSmall: !zooms });
    draw();
    boxes.querySelector(".current")?.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    if (!facts.sent) return;
    zoomed = facts.nodes.find((node) => node.key === state.box) ?? facts.root;
    while (zoomed.parent && !zoomed.value) zoomed = zoomed.parent;
    current = facts.nodes.find((node) => node.key === (current?.key ?? state.box) && node.value) ?? null;
    const [drawn, seen] = [[], new Set()];
    let deepest = 0;
    const place = (node, left, width, extra) => {
      deepest = Math.max(deepest, node.depth);
      seen.add(node.kind);
      drawn.push(h("div", {
        class: ["box", extra, node.matches && "match", node === current && "current"].filter(Boolean).join(" "),
        style: `left:${100 * left}%;width:${100 * width}%;top:${node.depth * FLAME_ROW}px;background:${boxColour(node.kind, node.label)}`,
        onclick: () => pick(node, true), onmousemove: () => describe(node),
      }, width > 0.02 ? (node.parent ? node.label : `all: ${amount(node.value)}`) : ""));
    };
    for (let caller = zoomed.parent; caller; caller = caller.parent) place(caller, 0, 1, "caller");
    for (const waiting = [[zoomed, 0]]; waiting.length; ) {
      const [node, from] = waiting.pop();
      let left = from;
      place(node, left, node.value / zoomed.value || 1);
      for (const child of widest(node)) {
        if (child.value / zoomed.value < NARROWEST_SHARE) break;
        waiting.push([child, left]);
        left += child.value / zoomed.value;
      }
    }
    boxes.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    fill(boxes, drawn);
    fill(kinds, kindLegend(seen));
    describe(current);
    whatIf.hidden = !current || !canAskWhatIf();
  }

  function onKey(event) {
    const node = current ?? zoomed;
    const siblings = node === zoomed || !node.parent ? [node] : widest(node.parent);
    const next = {
      ArrowDown: widest(node)[0], ArrowUp: node.parent, Enter: node, Escape: facts.root,
      ArrowLeft: siblings[siblings.indexOf(node) - 1], ArrowRight: siblings[siblings.indexOf(node) + 1],
    };
    if (!(event.key in next)) return;
    event.preventDefault();
    if (next[event.key]) pick(next[event.key], event.key === "Enter" || event.key === "Escape");
  }

  const graph = h("div", { id: "graph", tabindex: 0, role: "application", "aria-label": `Flame graph. ${FLAME_HINT}`, onkeydown: onKey, onmouseleave: () => describe(current) }, boxes);
  const made = section("flame", "Flame graph", whatIf, graph, status, kinds, panel);
  made.hidden = true;
  watch(["box"], draw);
  onSelection(() => {
    made.hidden &&= !facts.nodes.length;
    sumFlame();
    draw();
  });
  return made;
}
