import { isServed, overall } from "./data.js";
import { fill, h, switcher } from "./dom.js";
import { amount, facts, grouped, onSelection } from "./facts.js";
import { distinct, percent, sum } from "./format.js";
import { choose, chooseSteps, numbersIn, state, watch } from "./state.js";

const METRIC_NAMES = { memory: "memory allocated", critical: "critical path" };

function numbersInput(key, label, [first, last], isValid, set) {
  const apply = () => {
    const text = input.value.replaceAll(" ", "").replaceAll("–", "-");
    input.setCustomValidity(isValid(text) ? "" : `Give a number or a range such as ${first}-${last}.`);
    if (input.reportValidity() && text !== state[key]) set({ [key]: text });
  };
  const input = h("input", {
    size: 7, placeholder: first === last ? `${first}` : `${first}-${last}`, "aria-label": label, value: state[key], onchange: apply, onkeydown: (event) => event.key === "Enter" && apply(),
  });
  watch([key], () => (input.value = state[key]));
  return h("label", {}, label, input);
}

function nameSelect(key, label, names, set) {
  const select = h("select", { "aria-label": label, onchange: () => set({ [key]: select.value }) });
  const made = h("label", {}, label, select);
  onSelection(() => {
    const options = distinct([...names(), state[key]]).filter(Boolean).sort();
    fill(select, h("option", { value: "" }, "all"), options.map((name) => h("option", { value: name }, name)));
    [select.value, made.hidden] = [state[key], options.length < 2 && !state[key]];
  });
  return made;
}

function selectedTotal() {
  const total = (isChosen) => sum(grouped(state.metric, () => 0, isChosen).map((group) => group.time));
  const [chosen, unsearched] = [total(), total((leaf) => leaf.inPhase)];
  const summed = isServed ? [] : [state.rank && !facts.sent.byRank && "ranks", state.step && !facts.sent.byStep && "steps"].filter(Boolean);
  if (facts.error) return h("span", { class: "problem" }, facts.error);
  return [
    h("b", {}, amount(chosen)), ` of ${METRIC_NAMES[state.metric] ?? `${state.metric} time`} `,
    state.q && h("span", { id: "matched" }, `${percent(chosen / (unsearched || 1))} matched`),
    summed.length > 0 && h("span", { class: "problem" }, ` This file's tables sum all ${summed.join(" and ")}. To choose, run ${overall.command}`),
  ];
}

export function selectionBar() {
  const [metrics, total] = [h("span"), h("span", { id: "total", class: "dim", "aria-live": "polite" })];
  const search = h("input", {
    id: "search", type: "search", placeholder: "Search ( / )", "aria-label": "Search", size: 16, value: state.q,
    oninput: () => choose({ q: search.value }, { isSmall: Boolean(state.q) }),
  });
  const clear = h("button", { class: "link", onclick: () => chooseSteps({ rank: "", step: "", stage: "", phase: "", q: "", box: "" }) }, "Clear");
  watch(["q"], () => search.value !== state.q && (search.value = state.q));
  onSelection(() => {
    fill(metrics, switcher("Metric", overall.metrics, state.metric, (metric) => choose({ metric })));
    fill(total, state.metric && selectedTotal());
    clear.hidden = !(state.rank || state.step || state.stage || state.phase || state.q);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    search.focus({ preventScroll: true });
  });
  const { ranks, stepRange } = overall;
  return h("div", { id: "selection", role: "search" }, metrics,
    ranks.length > 1 && numbersInput("rank", "Ranks", [ranks[0], ranks.at(-1)], numbersIn, (values) => choose({ ...values, span: "" })),
    stepRange && numbersInput("step", "Steps", stepRange, (text) => numbersIn(text) && !text.includes(","), chooseSteps),
    nameSelect("stage", "Stage", () => overall.stages, chooseSteps),
    nameSelect("phase", "Phase", () => distinct(facts.leaves.map((leaf) => leaf.phase)), choose),
    search, clear, total);
}
