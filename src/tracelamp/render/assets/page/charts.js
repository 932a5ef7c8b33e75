const PART_COLOURS = {
  compute: "#2f9e6e", communication: "#9467d6", copies: "#2aa3b8", idle_data: "#e5484d", idle_sync: "#d6619f",
  idle_launching: "#f0a020", idle_python: "#4d8fe0", idle_compiling: "#a9844f", idle_unknown: "#9aa4b0", paused: "#c9ced6",
  idle_queued: "#b5c94d", unrecorded: "#6b7685",
  data: "#e5484d", forward: "#2f9e6e", backward: "#9467d6", optimizer: "#f0a020", other: "#9aa4b0",
  startup: "#6b7685", compiling: "#a9844f", evaluation: "#4d8fe0", checkpoint: "#d6619f", profiler: "#c9ced6",
};
const [CHART_TOP, CHART_BOTTOM, CHART_LEFT] = [8, 112, 58];
const present = (parts) => Object.entries(parts).filter(([, time]) => time > 0);

const partsBar = (parts, style) => h("div", { class: "stack", style }, present(parts).map(([part, time]) =>
  h("div", { style: `flex:${time} 0 0;background:${PART_COLOURS[part]}`, title: `${data.partNames[part] ?? part}: ${duration(time)}` })));

// The marks are placed in a box of 1000 by 100, whose y runs up.
function chart(label, most, show, ends, marks) {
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

function column(at, count, from, size, fill, title) {
  const [slot, gap] = [1000 / count, count > 80 ? 0 : count < 4 ? 0.6 : 0.2];
  return svg("rect", { x: slot * (at + gap / 2), width: slot * (1 - gap), y: 100 * from, height: 100 * size, fill }, svg("title", {}, title));
}

function recordedChart() {
  const most = largest(data.steps.map((step) => step.period_ns)) || 1;
  const marks = data.steps.flatMap((step, at) => {
    let below = 0;
    return present(step.breakdown).map(([part, time]) => {
      const title = `step ${step.step} ${step.stage ?? ""}: ${duration(step.period_ns)}\n${data.partNames[part]}: ${duration(time)}`;
      below += time;
      return column(at, data.steps.length, (below - time) / most, time / most, PART_COLOURS[part], title);
    });
  });
  const title = `Recorded steps${data.stepsRank === null ? "" : ` of rank ${data.stepsRank}`}`;
  return h("div", {}, h("h3", {}, title),
    chart(title, most, duration, [`step ${data.steps[0].step}`, `step ${data.steps.at(-1).step}`], marks));
}

function wholeRunChart(run) {
  // A first step or a stall would flatten the rest, so the scale stops at the tallest recorded or usual step.
  const usual = largest([4 * run.median_ns, ...run.points.filter((point) => point.recorded).slice(2).map((point) => point.mean_ns)]);
  const most = Math.min(run.longest_ns, usual) || 1;
  const marks = run.points.map((point, at) => {
    const steps = point.count > 1 ? `${point.count} steps from ${point.step}, the longest` : `step ${point.step}`;
    const fill = point.longest_ns > most ? "#e5484d" : point.recorded ? "#f0a020" : "#8fa3bb";
    return column(at, run.points.length, 0, Math.min(point.longest_ns / most, 1), fill, `${steps}: ${duration(point.longest_ns)}`);
  });
  const title = `All ${whole(run.steps)} steps${data.runs.length > 1 ? ` of rank ${run.rank}` : ""}`;
  const key = [["#f0a020", "recorded"], ...(run.longest_ns > most ? [["#e5484d", "off the scale"]] : [])];
  return h("div", {}, h("h3", {}, title), chart(title, most, duration, ["step 0", `step ${run.steps - 1}`], marks), legend(key));
}

function slowStepsTable() {
  const rows = data.runs.flatMap((run) => run.slow_steps.map((step) => ({ ...step, rank: run.rank })));
  return rows.length > 0 && [h("h3", {}, "Slow steps"), sortableTable([
    { title: "rank", value: (row) => row.rank },
    { title: "step", value: (row) => row.step },
    { title: "took", value: (row) => row.duration_ns, show: duration },
    { title: "usually", value: (row) => row.usual_ns, show: duration },
    { title: "collecting", value: (row) => row.gc_ns, show: duration },
    { title: "where", kind: "wide", value: (row) => row.lines[0]?.line ?? "",
      show: (line, row) => h("code", { title: row.lines[0]?.stack.join("\n") }, line, " ", row.lines[0]?.source) },
  ], rows)];
}

function stepsSection() {
  const { breakdown } = data;
  if (!breakdown && !data.runs.length) return null;
  const title = !breakdown ? "Steps" : `${breakdown.steps ? "A mean step" : "The whole trace"}: ${duration(breakdown.step_ns)}`;
  const shown = breakdown && present(breakdown.parts).filter(([, time]) => time >= breakdown.step_ns / 2000);
  const made = section("steps", title, [],
    breakdown && [partsBar(breakdown.parts), legend(shown.map(([part, time]) =>
      [PART_COLOURS[part], `${data.partNames[part]} `, h("span", { class: "dim" }, `${duration(time)}, ${percent(time / breakdown.step_ns)}`)]))],
    h("div", { class: "pair" }, data.steps.length > 1 && recordedChart(), data.runs.slice(0, 1).map(wholeRunChart)),
    slowStepsTable());
  return build(made, { "aria-label": "Steps" }, []);
}

function runSection() {
  const { run } = data;
  if (!run) return null;
  const share = shareColumn("share", (row) => row.time_ns / run.duration_ns);
  const time = { title: "time", value: (row) => row.time_ns, show: duration };
  const causes = [run.startup, ...run.slow_steps].filter(Boolean);
  const made = section("run", `The whole run: ${duration(run.duration_ns)}`, [], partsBar(run.phases),
    legend(present(run.phases).map(([phase, ns]) =>
      [PART_COLOURS[phase], `${phase} `, h("span", { class: "dim" }, `${duration(ns)}, ${percent(ns / run.duration_ns)}`)])),
    h("div", { class: "pair" },
      causes.length > 0 && sortableTable(filled([time, share,
        { title: "times", value: (row) => row.count, show: whole },
        { title: "steps apart", value: (row) => row.every, show: whole },
        { title: "phase", kind: "text", value: (row) => row.phase },
        { title: "mostly at", kind: "wide", value: (row) => row.line, show: (line, row) => lineLink(line, line, { title: row.source }) },
      ], causes), causes),
      run.imports.length > 0 && sortableTable([time, share, { title: "import", kind: "wide", value: (row) => row.package }], run.imports)));
  return build(made, { "aria-label": "Run" }, []);
}

const heldTable = (title, rows, total, lineOf = () => null) => rows.some((row) => row.bytes) && sortableTable([
  { title: "bytes", value: (row) => row.bytes, show: bytes },
  shareColumn("share", (row) => row.bytes / (total || 1)),
  { title, kind: "wide", value: (row) => row.owner, show: (owner, row) => lineLink(lineOf(owner, row), owner, { title: owner }) },
], rows.filter((row) => row.bytes));
const ownLine = (owner) => (owner.startsWith("[") ? null : owner);

function outOfMemoryTables() {
  const lack = data.outOfMemory;
  return lack?.held_bytes > 0 && [h("h3", {}, `${lack.device}: ${bytes(lack.held_bytes)} of tensors as it ran out`),
    h("div", { class: "pair" }, heldTable("kind", lack.by_kind, lack.held_bytes),
      heldTable("variable", lack.holders.map((row) => ({ ...row, owner: row.name })), lack.held_bytes, (_, row) => row.line))];
}

function memorySection() {
  if (!data.memory.length && !data.outOfMemory?.held_bytes) return null;
  return section("memory", "Memory", [], outOfMemoryTables(), data.memory.map((use) => {
    const [first, length] = [use.curve[0][0], use.curve.at(-1)[0] - use.curve[0][0] || 1];
    const most = use.peak_bytes || 1;
    const x = (time) => (1000 * (time - first)) / length;
    const outline = use.curve.map(([time, level]) => `H${x(time)}V${(100 * level) / most}`).join("");
    const marks = [svg("path", { d: `M0 0${outline}V0Z`, fill: "#4d8fe0", "fill-opacity": 0.6 }),
      svg("rect", { x: Math.min(x(use.peak_ns), 998), width: 2, y: 0, height: 100, fill: "#e5484d" }, svg("title", {}, "peak"))];
    const alive = (key, lineOf) => heldTable(`alive at the peak, by ${key}`, use[`by_${key}`], most, lineOf);
    const reserved = use.reserved_bytes ? `, ${bytes(use.reserved_bytes)} reserved` : "";
    const growth = !use.growth_bytes ? "" : `, ${use.growth_bytes < 0 ? "" : "+"}${bytes(use.growth_bytes)} a step`;
    return h("div", {}, h("h3", {}, `${use.device}: peak ${bytes(use.peak_bytes)}${growth}${reserved}`),
      chart(`Memory on ${use.device}`, most, bytes, [duration(first), duration(first + length)], marks),
      h("div", { class: "pair" }, alive("line", ownLine), use.by_module.some((row) => !row.owner.startsWith("[")) && alive("module", lineOfModule), alive("kind")));
  }));
}
