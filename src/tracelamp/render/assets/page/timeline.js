// The timeline's section. It keeps the zoom, the ranks and the pinned box in step with the page's selection.
import { kindLegend } from "./colours.js";
import { isServed, latestOnly, overall } from "./data.js";
import { fill, h, section } from "./dom.js";
import { distinct, duration, whole } from "./format.js";
import { choose, numbersIn, selectionTest, state, watch } from "./state.js";
import { chunksOf, detailsOf, findMatch, outlinesOf } from "./timeline-data.js";
import { boxDetails, edgesOf } from "./timeline-details.js";
import { TIMELINE_HINT, listenToTimeline } from "./timeline-input.js";
import { paintTimeline } from "./timeline-paint.js";
import { RULER, expandTo, fillLanes, laneTop, rowLabels, timelineRows } from "./timeline-rows.js";

const [MOST_RANKS_SHOWN, LEAST_SPAN_NS, FETCH_MARGIN] = [16, 8, 0.25];
const scene = {
  outlines: [], // One for each window that is shown.
  chunks: [], // Their boxes, for about the times in sight.
  layout: timelineRows([]),
  from: 0, to: 1, // The times in sight, and the canvas's size and scrolling.
  width: 1, height: 1, top: 0,
  pinned: null, measured: null,
  x: (time) => ((time - scene.from) / (scene.to - scene.from)) * scene.width,
  time: (x) => scene.from + (x / scene.width) * (scene.to - scene.from),
};
const tracks = h("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline. ${TIMELINE_HINT}` });
const gutter = h("div", { class: "gutter" });
const lanesInSight = h("div", { class: "lanes", tabindex: -1, onscroll: () => repaint() }, gutter, tracks);
const [hovered, pinnedDetails] = [h("div", { class: "status" }, TIMELINE_HINT), h("div", { id: "details", tabindex: -1, "aria-live": "polite" })];
const [timelineNote, matchCount, timelineKinds] = [h("p", { class: "problem" }), h("span", { id: "match-count", class: "dim" }), h("div")];
let [isPaintDue, isFetching, isStale, ranksShown] = [false, false, false, Promise.resolve()];

const outlineOf = (box) => scene.outlines.find((outline) => outline.window === box.window);
const extent = () => [Math.min(...scene.outlines.map((at) => at.from)), Math.max(...scene.outlines.map((at) => at.to))];
const sayProblem = (error) => (timelineNote.textContent = error.message);

function repaint() {
  if (isPaintDue) return;
  isPaintDue = true;
  requestAnimationFrame(() => {
    isPaintDue = false;
    tracks.style.height = `${lanesInSight.clientHeight}px`;
    Object.assign(scene, { width: tracks.clientWidth || 1, height: lanesInSight.clientHeight, top: lanesInSight.scrollTop });
    paintTimeline(tracks, scene);
  });
}

function layOut() {
  scene.layout = timelineRows(scene.outlines);
  fillLanes(scene.layout, scene.chunks);
  fill(gutter, h("div", { class: "corner", style: `height:${RULER}px` }), rowLabels(scene.layout, layOut));
  repaint();
}

// One request at a time. What is in hand is drawn at the new zoom meanwhile.
async function fetchBoxes() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    const [{ from, to, outlines }, margin] = [scene, (scene.to - scene.from) * FETCH_MARGIN];
    const chunks = await chunksOf(outlines, from - margin, to + margin, (tracks.clientWidth || 1000) * (1 + 2 * FETCH_MARGIN)).catch(sayProblem);
    if (!Array.isArray(chunks) || outlines !== scene.outlines) continue;
    scene.chunks = chunks;
    fillLanes(scene.layout, chunks);
    fill(timelineKinds, kindLegend(new Set(chunks.flatMap((chunk) => chunk.labels.map((label) => label.kind)))));
    repaint();
  }
  isFetching = false;
}

// With no zoom in the URL it shows the selected steps, or a typical one.
function timesForSelection() {
  const steps = scene.outlines.flatMap((outline) => outline.steps).filter(selectionTest());
  const numbers = distinct(steps.map((step) => step.step));
  const typical = numbers.includes(overall.notableSteps[0]) ? overall.notableSteps[0] : numbers[Math.floor(numbers.length / 2)];
  const shown = state.step ? steps : steps.filter((step) => step.step === typical);
  const [from, to] = shown.length ? [Math.min(...shown.map((step) => step.from)), Math.max(...shown.map((step) => step.to))] : extent();
  return [from - (to - from) / 50, to + (to - from) / 50];
}

function applyZoom() {
  if (!scene.outlines.length) return;
  const isGiven = state.from !== "" && Number(state.to) > Number(state.from) && Number.isFinite(state.to - state.from);
  [scene.from, scene.to] = isGiven ? [Number(state.from), Number(state.to)] : timesForSelection();
  scene.to = Math.max(scene.to, scene.from + LEAST_SPAN_NS);
  if (isServed || !scene.chunks.length) fetchBoxes();
  repaint();
}

function boundedZoom(from, to, centre = (from + to) / 2) {
  const [first, last] = extent();
  const span = Math.min(Math.max(to - from, LEAST_SPAN_NS), 1.2 * (last - first) + LEAST_SPAN_NS);
  const wanted = centre - span * ((centre - from) / (to - from) || 0.5);
  const start = Math.round(Math.max(Math.min(wanted, last - span / 10), first - 0.9 * span));
  return { from: start, to: start + Math.round(span) };
}

// The zoom that has a box in sight: this one, if it does.
function zoomFor(box) {
  const [length, span, middle] = [box.end - box.start, scene.to - scene.from, (box.start + box.end) / 2];
  if (length < span / 4000 && length) return boundedZoom(middle - 15 * length, middle + 15 * length);
  return box.end < scene.from || box.start > scene.to ? boundedZoom(middle - Math.max(span, 1.2 * length) / 2, middle + Math.max(span, 1.2 * length) / 2) : {};
}

const pinBox = (box, how) => choose(box ? { span: `${box.window}.${box.id}`, ...(how?.isFar ? zoomFor(box) : {}) } : { span: "" }, how);

function scrollToBox(box) {
  const row = scene.layout.rowOf(box);
  const y = row ? laneTop(row, box.depth) - lanesInSight.scrollTop : RULER;
  if (y < RULER || y > lanesInSight.clientHeight - 20) lanesInSight.scrollTop += y - lanesInSight.clientHeight / 2;
}

const showPinned = latestOnly((found) => {
  const [outline, hadFocus] = [found && outlineOf(found.box), pinnedDetails.contains(document.activeElement)];
  scene.pinned = outline ? { ...found, ...edgesOf(found.box, found.chunk, (box) => outline.tracks[box.track].group === "device") } : null;
  if (outline && (scene.layout.rowOf(found.box)?.isCollapsed ?? true)) {
    expandTo(outline, found.box);
    layOut();
  }
  const addRank = (rank) => choose({ rank: distinct([...scene.outlines.map((at) => at.rank), rank]).join() });
  fill(pinnedDetails, scene.pinned && boxDetails(scene.pinned, outline, { pin: (box) => pinBox(box, { isFar: true }), addRank }));
  if (outline) scrollToBox(found.box);
  if (hadFocus) pinnedDetails.focus({ preventScroll: true });
  repaint();
}, sayProblem);
const applyPin = () => showPinned(/^\d+\.\d+$/.test(state.span) ? detailsOf(...state.span.split(".").map(Number)) : Promise.resolve(null));

function wantedRanks() {
  const named = state.rank.split(",").flatMap((part) => overall.ranks.filter(numbersIn(part) ?? (() => false)));
  return state.rank ? distinct(named) : overall.firstRanks;
}

const showOutlines = latestOnly((outlines) => {
  const [wanted, shown] = [wantedRanks(), distinct(outlines.map((outline) => outline.rank))];
  const remedy = isServed || wanted.length > MOST_RANKS_SHOWN ? `It shows up to ${MOST_RANKS_SHOWN} at once.` : `For the others, run ${overall.command}`;
  timelineNote.textContent = shown.length < wanted.length ? `The timeline has ${shown.length} of these ${whole(wanted.length)} ranks. ${remedy}` : "";
  Object.assign(scene, { outlines, chunks: [] });
  layOut();
  applyZoom();
  applyPin();
}, sayProblem);
const applyRanks = () => (ranksShown = showOutlines(outlinesOf(wantedRanks().slice(0, MOST_RANKS_SHOWN))));

async function goToMatch(isBack) {
  const match = await findMatch(scene.outlines, scene.pinned?.box ?? { start: scene.from }, isBack).catch(sayProblem);
  matchCount.textContent = match.count ? `${whole(match.position + 1)} of ${whole(match.count)}` : "no match";
  if (match.count) pinBox((await detailsOf(match.window, match.id)).box, { isFar: true, isSmall: true });
}

export function revealTimeline() {
  tracks.closest("section").scrollIntoView();
  tracks.focus({ preventScroll: true });
}

export async function showGap({ rank, start_ns: start, duration_ns: length }) {
  choose({ rank: scene.outlines.some((outline) => outline.rank === rank) ? state.rank : rank, from: start - length, to: start + 2 * length, span: "" });
  revealTimeline();
  await ranksShown;
  const chunks = await chunksOf(scene.outlines.filter((outline) => outline.rank === rank), start, start + length, 1000);
  const isIt = (box) => box.label.kind === "gap" && box.start <= start && box.end >= start + length;
  pinBox(chunks.flatMap((chunk) => chunk.boxes).find(isIt), { isSmall: true });
}

export function timelineSection() {
  if (!overall.firstRanks.length || !overall.metrics.some((metric) => metric === "host" || metric === "device")) return null;
  const showAll = () => choose(boundedZoom(...extent()));
  listenToTimeline(tracks, scene, {
    zoomTo: (...times) => choose(boundedZoom(...times), { isSmall: true }), showAll, find: goToMatch,
    pin: (box, how) => pinBox(box, { ...how, isFar: Boolean(how) }),
    hover: (box) => (hovered.textContent = box ? `${duration(box.end - box.start)}  ·  ${box.count > 1 ? `${box.count} spans, the longest ` : ""}${box.label.name}` : TIMELINE_HINT),
    measure: (times) => {
      scene.measured = times;
      tracks.dataset.measured = times ? duration(Math.abs(times[1] - times[0])) : "";
      repaint();
    },
  });
  const button = (label, onclick, title) => h("button", { class: "action", onclick, title, "aria-label": title }, label);
  const showStep = (number) => {
    const steps = scene.outlines.flatMap((outline) => outline.steps).filter((step) => step.step === number);
    if (steps.length) choose(boundedZoom(Math.min(...steps.map((step) => step.from)), Math.max(...steps.map((step) => step.to))));
  };
  const [typical, slowest] = overall.notableSteps;
  const path = button("Critical path", () => choose({ path: state.path ? "" : "on" }));
  const matches = h("span", {}, matchCount, button("‹", () => goToMatch(true), "Previous match"), button("›", () => goToMatch(false), "Next match"));
  const showControls = () => {
    path.setAttribute("aria-pressed", Boolean(state.path));
    [matches.hidden, matchCount.textContent] = [!state.q, ""];
  };
  watch(["rank"], applyRanks);
  watch(["from", "to", "step", "stage"], (changed) => changed.includes("rank") || applyZoom());
  watch(["span"], (changed) => changed.includes("rank") || applyPin());
  watch(["q", "phase", "path"], () => [showControls(), repaint()]);
  document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.id === "search" && state.q && goToMatch(event.shiftKey));
  document.addEventListener("theme", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  new ResizeObserver(repaint).observe(lanesInSight);
  showControls();
  applyRanks();
  return section("timeline", "Timeline", [matches, path, typical !== slowest && [button("Typical step", () => showStep(typical)), button("Slowest step", () => showStep(slowest))], button("All", showAll)],
    timelineNote, lanesInSight, hovered, timelineKinds, pinnedDetails);
}
