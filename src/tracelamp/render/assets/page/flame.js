const BOX_HEIGHT = 20;
const NARROWEST = 0.0015;
const flameRoot = { kind: "", label: "all", name: "all", line: null, parent: null, depth: 0, children: [] };
const flameNodes = [];
for (const [parent, ...named] of data.flame.nodes) {
  const [kind, label, name, line] = named.map(text);
  const above = flameNodes[parent] ?? flameRoot;
  flameNodes.push({ kind, label, name, line, parent: above, depth: above.depth + 1, children: [] });
  above.children.push(flameNodes.at(-1));
}

// Puts each node's total, with its descendants', in `field`.
function sumFlame(field, phase, stage) {
  const metric = data.metrics.indexOf(state.metric);
  for (const node of [flameRoot, ...flameNodes]) node[field] = 0;
  for (const [node, ofMetric, ofPhase, ofStage, value] of data.flame.samples) {
    if (ofMetric === metric && (!phase || text(ofPhase) === phase) && (!stage || text(ofStage) === stage)) {
      (flameNodes[node] ?? flameRoot)[field] += value;
    }
  }
  for (let at = flameNodes.length - 1; at >= 0; at--) flameNodes[at].parent[field] += flameNodes[at][field];
}

// Each line's time with all that it calls. A line that recurses counts once.
function timeWithCalls() {
  sumFlame("unfiltered");
  const [totals, open, waiting] = [new Map(), new Set(), [flameRoot]];
  while (waiting.length) {
    const node = waiting.pop();
    if (typeof node === "string") {
      open.delete(node);
      continue;
    }
    if (node.kind === "python" && node.line && node.unfiltered && !open.has(node.line)) {
      totals.set(node.line, { total: (totals.get(node.line)?.total ?? 0) + node.unfiltered, function: node.name.split(" (")[0] });
      open.add(node.line);
      waiting.push(node.line);
    }
    node.children.forEach((child) => waiting.push(child));
  }
  return totals;
}

function flameSection() {
  if (!flameNodes.length) return null;
  const hint = "Click a box to zoom in and see its source. Arrow keys move, Enter zooms, Escape zooms out.";
  const [boxes, status, matched] = [h("div"), h("div", { class: "status", "aria-live": "polite" }, hint), h("span", { id: "matched", class: "dim" })];
  const search = h("input", { id: "search", type: "search", placeholder: "Search (/)", "aria-label": "Search", size: 14, oninput: draw });
  const filter = (label, column) => {
    const names = [...new Set(data.flame.samples.map((sample) => text(sample[column])))].sort();
    return h("select", { "aria-label": label, onchange: refresh, style: names.length < 2 ? "display:none" : null },
      h("option", { value: "" }, `Every ${label.toLowerCase()}`), names.map((name) => h("option", { value: name }, name)));
  };
  const [phase, stage] = [filter("Phase", 2), filter("Stage", 3)];
  let [zoomed, current] = [flameRoot, null];

  const widest = (node) => node.children.filter((child) => child.value).sort((one, other) => other.value - one.value);
  const describe = (node) => (status.textContent = `${amount(node.value)}, ${percent(node.value / (flameRoot.value || 1))}  ·  ${node.name}`);

  function refresh() {
    sumFlame("value", phase.value, stage.value);
    while (zoomed !== flameRoot && !zoomed.value) zoomed = zoomed.parent;
    draw();
  }

  function choose(node, zoom) {
    [current, zoomed] = [node, zoom || node.depth < zoomed.depth ? node : zoomed];
    draw();
    describe(node);
    if (node.line) showLine(node.line);
    boxes.querySelector(".current")?.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const wanted = search.value.toLowerCase();
    let [found, deepest] = [0, 0];
    for (const node of flameNodes) {
      node.matches = wanted !== "" && node.name.toLowerCase().includes(wanted);
      node.inMatch = node.matches || node.parent.inMatch;
      if (node.matches && !node.parent.inMatch) found += node.value;
    }
    matched.textContent = wanted ? `${percent(found / (flameRoot.value || 1))} matched` : "";
    const drawn = document.createDocumentFragment();
    const place = (node, left, width, extra) => {
      deepest = Math.max(deepest, node.depth);
      drawn.append(h("div", {
        class: ["box", extra, node.matches && "match", node === current && "current"].filter(Boolean).join(" "),
        style: `left:${100 * left}%;width:${100 * width}%;top:${node.depth * BOX_HEIGHT}px;background:${boxColour(node.kind, node.label)}`,
        onclick: () => choose(node, true), onmousemove: () => describe(node),
      }, width > 0.02 ? (node === flameRoot ? `all: ${amount(node.value)}` : node.label) : ""));
    };
    for (let caller = zoomed.parent; caller; caller = caller.parent) place(caller, 0, 1, "caller");
    for (const waiting = [[zoomed, 0]]; waiting.length; ) {
      let [node, left] = waiting.pop();
      place(node, left, node.value / zoomed.value || 1);
      for (const child of widest(node)) {
        if (child.value / zoomed.value < NARROWEST) break;
        waiting.push([child, left]);
        left += child.value / zoomed.value;
      }
    }
    boxes.style.height = `${(deepest + 1) * BOX_HEIGHT}px`;
    boxes.replaceChildren(drawn);
  }

  function onKey(event) {
    const node = current ?? zoomed;
    const siblings = node === zoomed || !node.parent ? [node] : widest(node.parent);
    const next = {
      ArrowDown: widest(node)[0], ArrowUp: node.parent, Enter: node,
      ArrowLeft: siblings[siblings.indexOf(node) - 1], ArrowRight: siblings[siblings.indexOf(node) + 1],
    };
    if (!(event.key in next)) return;
    event.preventDefault();
    if (next[event.key]) choose(next[event.key], event.key === "Enter");
  }

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      [search.value, zoomed, current, status.textContent] = ["", flameRoot, null, hint];
      draw();
    } else if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
  metricListeners.push(refresh);
  refresh();
  return section("flame", "Flame graph", [matched, metricSwitch(), phase, stage, search],
    h("div", { id: "graph", tabindex: 0, role: "application", "aria-label": `Flame graph. ${hint}`, onkeydown: onKey }, boxes),
    status, kindLegend(new Set(flameNodes.map((node) => node.kind))));
}
