import { isServed, overall } from "./data.js";
import { h } from "./dom.js";
import { facts, liveSection, onSelection } from "./facts.js";
import { duration } from "./format.js";
import { lineLink } from "./source.js";
import { state } from "./state.js";

// These have sections of their own, which follow the selection.
const SHOWN_BELOW = ["", "Breakdown", "Waits for"];

function adviceCard(item) {
  const of = item.scope === "run" ? "the run" : overall.stepRange ? "a step" : "the trace";
  const gain = item.ceiling_ns
    ? [h("b", {}, `${Math.round(100 * item.ceiling_share)}%`), `of ${of}: up to ${duration(item.ceiling_ns)}`]
    : h("b", {}, { "out-of-memory": "Failed", "memory-growth": "Leak" }[item.code] ?? "");
  return h("div", { class: "advice" }, h("div", { class: "gain" }, gain), h("div", {},
    h("p", {}, h("b", {}, item.code), " ", item.message),
    item.line && h("p", { class: "mono" }, lineLink(item.line), " ", item.source),
    h("p", { class: "dim" }, item.remedy)));
}

export function verdictSection() {
  const { healthy, verdict, advice } = overall.diagnosis;
  const caveat = h("p", { class: "caveat" }, "This is of the whole recording. What follows is of the selection.");
  onSelection(() => (caveat.hidden = !(state.rank || state.step || state.stage || state.phase || state.q)));
  return h("section", { id: "verdict", class: healthy ? "healthy" : null, tabindex: -1, "aria-label": "Verdict" },
    h("h1", {}, verdict), advice.map(adviceCard),
    h("dl", {}, overall.overview.filter(([label]) => !SHOWN_BELOW.includes(label)).map(([label, said]) => [h("dt", {}, label), h("dd", {}, said)])),
    caveat);
}

const findingsOf = (isChosen) => overall.findings.filter(isChosen).map((finding) =>
  h("p", { class: `finding ${finding.severity}` }, h("b", {}, finding.heading), " ", finding.message, " ", h("span", { class: "dim" }, finding.remedy)));

export const findingsSection = () => liveSection("findings", "Findings", [], () => findingsOf((finding) => finding.severity !== "info"));

export const notesSection = () => liveSection("notes", "Notes", [], () => {
  const cut = [...facts.sent.leftOut, ...overall.leftOut];
  const command = h("code", {}, overall.command);
  return [
    findingsOf((finding) => finding.severity === "info"),
    (cut.length > 0 || !isServed) && h("p", { id: "left-out", class: "finding info" },
      h("b", {}, "Left out of this page"), ` ${[...cut, ...(isServed ? [] : ["what-ifs"])].join("; ")}. `,
      h("span", { class: "dim" }, isServed ? "Select fewer ranks or steps for those." : [command, " has every rank, step and span."])),
  ];
});
