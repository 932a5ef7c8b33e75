// A step's time is its period everywhere: here, in the verdict and on the timeline.
import { bar, chart, partName, partsBar, partsLegend, present } from "./charts.js";
import { PART_COLOURS } from "./colours.js";
import { isServed, overall } from "./data.js";
import { column, h, shareColumn, svg, table, textColumn, wideColumn } from "./dom.js";
import { facts, grouped, liveSection, mostly } from "./facts.js";
import { duration, largest, sum, whole } from "./format.js";
import { lineLink } from "./source.js";
import { chooseSteps, isSearchedFor, selectionTest, state } from "./state.js";
import { showGap } from "./timeline.js";

const MOST_BARS = 400;
const MOST_GAPS = 10;

// Steps that a window cut short count only where there are no others.
export function meanStep(steps) {
  const counted = steps.some((step) => step.whole) ? steps.filter((step) => step.whole) : steps;
  const parts = {};
  for (const step of counted) for (const [part, time] of Object.entries(step.parts)) parts[part] = (parts[part] ?? 0) + time / counted.length;
  return counted.length ? { steps: counted.length, step_ns: sum(counted.map((step) => step.period)) / counted.length, parts } : null;
}

function stepChart() {
  const isChosen = selectionTest();
  const byNumber = [...Map.groupBy(facts.sent.steps.filter(({ rank }) => isChosen({ rank })), (step) => step.step)].sort(([one], [other]) => one - other);
  if (byNumber.length < 2) return null;
  const each = Math.ceil(byNumber.length / MOST_BARS);
  const bars = [...Map.groupBy(byNumber, (_, at) => Math.floor(at / each)).values()].map((run) => {
    const steps = run.flatMap(([, ofRanks]) => ofRanks);
    return { first: run[0][0], last: run.at(-1)[0], stage: steps[0].stage, isChosen: steps.some(isChosen), ...meanStep(steps) };
  });
  const most = largest(bars.map((step) => step.step_ns)) || 1;
  const marks = bars.map((step, at) => {
    const numbers = step.first === step.last ? `${step.first}` : `${step.first}-${step.last}`;
    const since = Number.parseInt(state.step);
    const pick = (event) => chooseSteps({ step: event.shiftKey && since >= 0 ? `${Math.min(since, step.first)}-${Math.max(since, step.last)}` : state.step === numbers ? "" : numbers });
    let below = 0;
    return svg("g", { class: step.isChosen ? "step" : "step faded", onclick: pick }, present(step.parts).map(([part, time]) => {
      const title = `step ${numbers}${step.stage.startsWith("[") ? "" : ` ${step.stage}`}: ${duration(step.step_ns)}\n${partName(part)}: ${duration(time)}`;
      below += time;
      return bar(at, bars.length, (below - time) / most, time / most, PART_COLOURS[part], title);
    }));
  });
  const title = `Each step${overall.ranks.length > 1 ? ", as the mean of the selected ranks" : ""}`;
  return [h("h3", {}, title, h("span", { class: "hint" }, "Click one to select it, and shift-click for a range")),
    chart(title, most, duration, [`step ${bars[0].first}`, `step ${bars.at(-1).last}`], marks)];
}

export const stepsSection = () => liveSection("steps", "Steps", ["phase", "q"], () => {
  const isNarrowed = !isServed && (state.rank || state.step || state.stage) && facts.sent.steps.length;
  const mean = isNarrowed ? meanStep(facts.sent.steps.filter(selectionTest())) : facts.sent.breakdown;
  return [
    mean && [h("p", { class: "figure" }, h("b", {}, duration(mean.step_ns)), mean.steps ? " a step, as the mean of its periods" : " in all, with no steps"),
      partsBar(mean.parts), partsLegend(mean.parts)],
    stepChart(),
  ];
});

export const pathSection = () => liveSection("path", "Critical path", [], () => {
  const causes = grouped("path", (_, cause) => facts.sent.causes[cause]);
  const [total, parts] = [sum(causes.map((cause) => cause.time)), Object.fromEntries(causes.map((cause) => [cause.key, cause.time]))];
  if (!total || !sum(Object.values(overall.path))) return null;
  const rows = causes.filter((cause) => cause.time > total / 200).map((cause) => ({ ...cause, op: mostly(cause, "op"), line: mostly(cause, "line") }));
  const isPart = state.phase || state.q || (state.rank && !isServed);
  return [
    h("p", { class: "figure" }, h("b", {}, causes[0].key), isPart ? " has the most of the path that is in the selection" : " is the bottleneck: it has the most of what the steps wait for"),
    partsBar(parts, null, String),
    table([
      textColumn("waits for", "key"), shareColumn("share", (row) => row.time / total), column("time", "time", duration),
      wideColumn("mostly in", (row) => row.op), wideColumn("mostly at", (row) => row.line, (line) => lineLink(line)),
    ], rows),
  ];
});

export const gapsSection = () => liveSection("gaps", "Idle gaps", ["phase"], () => table([
  { title: "starved for", value: (row) => row.duration_ns, show: (time, row) =>
    h("button", { class: "link", title: "Show it on the timeline", onclick: () => showGap(row) }, duration(time)) },
  overall.ranks.length > 1 && column("rank", "rank"),
  column("step", "step"),
  wideColumn("the host was in", (row) => row.call ?? row.op ?? (row.line ? "Python" : row.cause)),
  wideColumn("at", (row) => row.line, (line) => lineLink(line)),
  wideColumn("next kernel", (row) => row.next, (name, row) => h("span", { title: row.next_kernel }, name)),
], facts.sent.gaps.filter(selectionTest()).filter((gap) => isSearchedFor(gap.call, gap.op, gap.line, gap.next_kernel)).slice(0, MOST_GAPS)));

export const stagesSection = () => liveSection("stages", "Stages", ["phase", "q", ...(isServed ? [] : ["rank", "step"])], () => table([
  { title: "stage", kind: "text", value: (row) => row.stage, show: (stage, row) =>
    (row.steps ? h("button", { class: "link", "data-key": stage, onclick: () => chooseSteps({ stage }) }, stage) : stage) },
  column("batch", "batch_size"),
  { title: "steps", value: (row) => row.steps || null },
  column("p50", "p50_ns", duration), column("p90", "p90_ns", duration), column("p99", "p99_ns", duration),
  column("tokens/s", "tokens_per_second", whole),
  shareColumn("busy", (row) => row.device_busy_share),
  column("host gap", "host_gap_ns", duration), column(overall.metrics[0], "time_ns", duration),
  wideColumn("top ops", (row) => row.top_ops.map((top) => `${top.op} ${Math.round((100 * top.time_ns) / row.time_ns)}%`).join(", ")),
], facts.sent.stages.filter(({ stage }) => selectionTest()({ stage }))));
