// One selection for the whole page. It lives in the URL, with the timeline's zoom and the chosen span, box and line.
import { overall } from "./data.js";

const DEFAULTS = {
  metric: overall.metrics[0] ?? "", rank: "", step: "", stage: "", phase: "", q: "", by: "", from: "", to: "", span: "", path: "", box: "", line: "",
};
export const state = { ...DEFAULTS };
const watchers = [];
let unsaved = null;

export const watch = (keys, watcher) => watchers.push([keys, watcher]);

function apply(values) {
  const changed = Object.keys(values).filter((key) => state[key] !== values[key]);
  Object.assign(state, values);
  for (const [keys, watcher] of watchers) if (keys.some((key) => changed.includes(key))) watcher(changed);
  return changed.length > 0;
}

function save(method) {
  clearTimeout(unsaved);
  unsaved = null;
  const given = Object.entries(state).filter(([key, value]) => value !== DEFAULTS[key]);
  try {
    history[method](null, "", `#${new URLSearchParams(given)}`);
  } catch {
    // In a notebook's frame there is no URL to keep it in.
  }
}

// A small change, such as a key of a search or a turn of the wheel, makes no entry for Back.
export function choose(values, { isSmall = false } = {}) {
  if (!isSmall && unsaved) save("replaceState");
  if (!apply(Object.fromEntries(Object.entries(values).map(([key, value]) => [key, String(value)])))) return;
  if (isSmall) unsaved ??= setTimeout(save, 120, "replaceState");
  else save("pushState");
}

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const values = Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, given.get(key) ?? value]));
  apply({ ...values, metric: overall.metrics.includes(values.metric) ? values.metric : DEFAULTS.metric });
}
addEventListener("popstate", readUrl);
readUrl();

// From a text such as "0,4-7" to a test of a number. Null where it is no such text.
export function numbersIn(text) {
  const ranges = text.split(",").map((part) => /^(\d+)(?:-(\d+))?$/.exec(part));
  if (ranges.includes(null)) return text ? null : () => true;
  return (number) => number !== null && ranges.some(([, first, last]) => number >= Number(first) && number <= Number(last ?? first));
}

// A test of anything that has a rank, a step and a stage.
export function selectionTest() {
  const [hasRank, hasStep] = [state.rank, state.step].map((text) => numbersIn(text) ?? (() => false));
  return ({ rank, step, stage }) =>
    (rank === undefined || hasRank(rank)) && (step === undefined || hasStep(step)) && (stage === undefined || !state.stage || stage === state.stage);
}

export const isSearchedFor = (...texts) => !state.q || texts.some((text) => text?.toLowerCase().includes(state.q.toLowerCase()));
export const chooseSteps = (values) => choose({ ...values, from: "", to: "", span: "" });
