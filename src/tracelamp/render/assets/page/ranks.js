import { partsBar } from "./charts.js";
import { overall } from "./data.js";
import { column, h, table, textColumn, wideColumn } from "./dom.js";
import { facts, liveSection } from "./facts.js";
import { bytes, distinct, duration, prefixed } from "./format.js";
import { heatMap } from "./heat-map.js";
import { lineLink } from "./source.js";
import { choose, chooseSteps, selectionTest, state } from "./state.js";
import { meanStep } from "./steps.js";
import { revealTimeline } from "./timeline.js";

const MOST_RANK_ROWS = 200;

export function ranksSection() {
  if (!overall.cluster) return null;
  const { stragglers, collectives, heat } = overall.cluster;
  const [late, busy] = [new Map(stragglers.map((known) => [known.rank, known.delay_ns])), new Map(overall.busy)];
  const clocks = new Map(overall.cluster.clocks.map((clock) => [clock.rank, clock]));

  function compare(rank, step = null) {
    const healthy = overall.ranks.find((other) => other !== rank && !late.has(other)) ?? rank;
    chooseSteps({ rank: distinct([rank, healthy]).join(), step: step ?? state.step });
    revealTimeline();
  }
  const map = heat && heatMap(heat, late, compare);
  const titled = (title, made) => made && [h("h3", {}, title), made];
  const rankColumn = (act) => column("rank", "rank", (rank) => h("button", { class: "link", "data-key": `rank ${rank}`, onclick: () => act(rank) }, rank));

  return liveSection("ranks", "Ranks", ["phase", "q"], () => {
    const isChosen = selectionTest();
    const stepsOf = Map.groupBy(facts.sent.steps.filter(isChosen), (step) => step.rank);
    const rows = overall.ranks.filter((rank) => isChosen({ rank }))
      .sort((one, other) => (late.get(other) ?? 0) - (late.get(one) ?? 0)).slice(0, MOST_RANK_ROWS)
      .map((rank) => ({ rank, ...meanStep(stepsOf.get(rank) ?? []), clock: clocks.get(rank) }));
    if (map) requestAnimationFrame(map.paint);
    return [
      map,
      titled("Late for their collectives, over all steps", table([
        rankColumn(compare), textColumn("host", "host"), column("late by", "delay_ns", duration), column("±", "uncertainty_ns", duration),
        wideColumn("beside its peers", (row) => row.why, (why, row) => lineLink(row.causes[0]?.line, why, { title: why })),
      ], stragglers.filter(({ rank }) => isChosen({ rank })))),
      titled("One call of each collective, as the mean of all ranks and steps", table([
        textColumn("op", "op"), column("ranks", "ranks"), column("size", "bytes", bytes), column("calls", "calls"),
        column("waiting", "wait_ns", duration), column("transfer", "transfer_ns", duration), column("bandwidth", "bytes_per_second", prefixed("B/s")),
      ], collectives)),
      titled("Each rank", table([
        rankColumn((rank) => choose({ rank, span: "" })), column("mean step", "step_ns", duration),
        !state.step && !state.stage && { title: "device busy", value: (row) => busy.get(row.rank), show: duration },
        { title: "clock", value: (row) => row.clock?.offset_ns, show: (offset, row) => row.clock && `${duration(offset)} ±${duration(row.clock.uncertainty_ns)}` },
        wideColumn("breakdown", (row) => row.step_ns, (_, row) => row.parts && partsBar(row.parts, "height:12px")),
      ], rows)),
    ];
  });
}
