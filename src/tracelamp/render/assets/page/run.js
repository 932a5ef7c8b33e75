// The whole run, from its samples and its step log.
import { bar, chart, partsBar, partsLegend } from "./charts.js";
import { overall } from "./data.js";
import { column, h, legend, shareColumn, table, textColumn, wideColumn } from "./dom.js";
import { liveSection } from "./facts.js";
import { duration, largest, whole } from "./format.js";
import { lineLink } from "./source.js";
import { isSearchedFor, selectionTest, state } from "./state.js";

function wholeRunChart(run) {
  // A first step or a stall would flatten the rest, so the scale stops at the tallest recorded or usual step.
  const usual = largest([4 * run.median_ns, ...run.points.filter((point) => point.recorded).slice(2).map((point) => point.mean_ns)]);
  const [most, isChosen] = [Math.min(run.longest_ns, usual) || 1, selectionTest()];
  const marks = run.points.map((point, at) => {
    const steps = point.count > 1 ? `${point.count} steps from ${point.step}, the longest` : `step ${point.step}`;
    const colour = point.longest_ns > most ? "#e5484d" : point.recorded ? "#f0a020" : "#8fa3bb";
    const mark = bar(at, run.points.length, 0, Math.min(point.longest_ns / most, 1), colour, `${steps}: ${duration(point.longest_ns)}`);
    mark.classList.toggle("faded", ![point.step, point.step + point.count - 1].some((step) => isChosen({ step })));
    return mark;
  });
  const title = `All ${whole(run.steps)} steps${overall.runs.length > 1 ? ` of rank ${run.rank}` : ""}`;
  const key = [["#f0a020", "recorded"], ...(run.longest_ns > most ? [["#e5484d", "off the scale"]] : [])];
  return [h("h3", {}, title, h("span", { class: "hint" }, "By the host's clock, with the profiler's cost in recorded steps")),
    chart(title, most, duration, ["step 0", `step ${run.steps - 1}`], marks), legend(key)];
}

function slowSteps() {
  const rows = overall.runs.flatMap((run) => run.slow_steps.map((step) => ({ ...step, rank: run.rank })))
    .filter(({ rank, step, lines }) => selectionTest()({ rank, step }) && isSearchedFor(lines[0]?.line));
  return rows.length > 0 && [h("h3", {}, "Slow steps"), table([
    column("rank", "rank"), column("step", "step"),
    column("took", "duration_ns", duration), column("usually", "usual_ns", duration), column("collecting", "gc_ns", duration),
    wideColumn("where", (row) => row.lines[0]?.line, (line) => lineLink(line)),
    wideColumn("source", (row) => row.lines[0]?.source, (said, row) => h("code", { title: row.lines[0]?.stack.join("\n") }, said)),
  ], rows)];
}

function runPhases(run) {
  const [share, time] = [shareColumn("share", (row) => row.time_ns / run.duration_ns), column("time", "time_ns", duration)];
  const causes = [run.startup, ...run.slow_steps]
    .filter((cause) => cause && [cause.phase, ""].includes(state.phase) && isSearchedFor(cause.line, cause.source));
  return [
    h("p", { class: "figure" }, h("b", {}, duration(run.duration_ns)), ` from start to end${overall.ranks.length > 1 ? `, on rank ${run.rank}` : ""}`),
    partsBar(run.phases), partsLegend(run.phases, String),
    h("div", { class: "pair" },
      table([time, share, column("times", "count", whole), column("steps apart", "every", whole), textColumn("phase", "phase"),
        wideColumn("mostly at", (row) => row.line, (line) => lineLink(line))], causes),
      table([time, share, wideColumn("import", (row) => row.package)], run.imports.filter((row) => isSearchedFor(row.package)))),
  ];
}

export const runSection = () => liveSection("run", "The whole run", ["stage"], () => [
  overall.run && runPhases(overall.run),
  overall.runs.filter(({ rank }) => selectionTest()({ rank })).slice(0, 1).map(wholeRunChart),
  slowSteps(),
]);
