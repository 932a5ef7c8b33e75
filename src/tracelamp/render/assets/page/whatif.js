// Only the server can replay the trace.
import { ask, isServed, latestOnly, overall } from "./data.js";
import { fill, h } from "./dom.js";
import { selectionAsked } from "./facts.js";
import { duration } from "./format.js";
import { state, watch } from "./state.js";

export const canAskWhatIf = () => isServed && ["device", "host", "critical"].includes(state.metric);

// `panel.open` takes the work's name, and what tells the server which work that is.
export function whatIfPanel() {
  const panel = h("div", { class: "whatif", "aria-live": "polite" });
  panel.hidden = true;
  watch(["metric", "rank", "step", "stage", "phase"], () => (panel.hidden = true));
  panel.open = (name, work, isOnHost) => {
    const answer = h("div");
    const speedup = h("input", { "aria-label": "Times faster", value: "2", size: 3, title: "inf: it takes no time" });
    const sides = overall.metrics.filter((metric) => metric === "device" || metric === "host");
    const side = h("select", { "aria-label": "Which side of it" }, sides.map((each) => h("option", {}, each)));
    side.value = state.metric !== "critical" ? state.metric : isOnHost ? "host" : sides[0];
    const show = latestOnly(
      ({ lines, matched_ns: matched, doubts }) => fill(answer,
        h("dl", {}, [["Its time", duration(matched)], ...lines].map(([label, said]) => [h("dt", {}, label), h("dd", { class: label.toLowerCase() }, said)])),
        doubts.map((doubt) => h("p", { class: "problem" }, doubt))),
      (error) => fill(answer, h("p", { class: "problem" }, error.message)));
    const predict = (event) => {
      event?.preventDefault();
      fill(answer, h("p", { class: "dim" }, "Replaying…"));
      show(ask("whatif", { ...selectionAsked(), phase: state.phase, ...work, speedup: speedup.value, side: side.value }));
    };
    fill(panel, h("form", { onsubmit: predict }, "What if the ", side, " work of ", h("b", {}, name.slice(0, 80)), " were ", speedup, " times faster? ",
      h("button", { class: "action" }, "Predict"), h("button", { class: "close", type: "button", "aria-label": "Close the what-if", onclick: () => (panel.hidden = true) }, "✕")), answer);
    panel.hidden = false;
    speedup.focus();
    predict();
  };
  return panel;
}
