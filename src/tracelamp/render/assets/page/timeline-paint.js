// Draws the part of the timeline that is in sight. `scene` is described in timeline.js.
import { TIME_UNITS, duration } from "./format.js";
import { state } from "./state.js";
import { chosenSteps, labelIsChosen } from "./timeline-data.js";
import { RULER, laneTop } from "./timeline-rows.js";

const TICK_PIXELS = 120;
const [FADED, LABEL_INK, LETTER] = [0.16, "#15191e", 6.1];
const FONT = "11px system-ui, sans-serif";
const ALWAYS_CHOSEN = ["period", "step", "pause"];

// In the largest unit that keeps every tick a whole number, so that no two read alike.
function ticks(from, to, width) {
  const least = Math.max(((to - from) * TICK_PIXELS) / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
  const [size, unit] = TIME_UNITS.find(([each]) => step >= each);
  const found = [];
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) found.push([time, `${(Math.round(time / size) + 0).toLocaleString("en")} ${unit}`]);
  return found;
}

function themeOf(canvas) {
  const style = getComputedStyle(canvas);
  return { ink: style.color, paper: style.backgroundColor, rule: style.borderTopColor, dim: style.borderBottomColor, wash: style.borderLeftColor, accent: style.borderRightColor };
}

function paintLane(pen, scene, lane, y, height, isChosen) {
  let paintedTo = -Infinity;
  for (const box of lane) {
    if (box.end < scene.from || box.start > scene.to) continue;
    const [left, right, chosen] = [Math.max(scene.x(box.start), -2), Math.min(scene.x(box.end), scene.width + 2), isChosen(box)];
    if (right < paintedTo + 0.3 && right - left < 1 && !(chosen && scene.isNarrowed)) continue;
    const width = Math.max(right - left - (right - left > 4 ? 0.6 : 0), 0.8);
    paintedTo = left + width;
    pen.globalAlpha = !chosen ? FADED : box.count > 1 ? 0.35 + 0.65 * Math.min(box.busy / (box.end - box.start || 1), 1) : 1;
    pen.fillStyle = box.label.colour;
    pen.fillRect(left, y, width, height);
    if (width < 26 || height < 12) continue;
    const [said, room] = [box.count > 1 ? `${box.count} merged` : box.label.short, Math.floor((width - 6) / LETTER)];
    [pen.globalAlpha, pen.fillStyle] = chosen ? [1, LABEL_INK] : [0.55, scene.theme.dim];
    pen.fillText(said.length > room ? `${said.slice(0, room - 1)}…` : said, Math.max(left, 0) + 3, y + 12, width - 5);
  }
  pen.globalAlpha = 1;
}

function paintRows(pen, scene) {
  const steps = new Map(scene.outlines.map((outline) => [outline.window, chosenSteps(outline)]));
  const labels = new Set(scene.chunks.flatMap((chunk) => chunk.labels.filter((label) => ALWAYS_CHOSEN.includes(label.kind) || labelIsChosen(label))));
  const isChosen = (box) => labels.has(box.label) && steps.get(box.window)?.at(box.step) && (!state.path || box.onPath || ALWAYS_CHOSEN.includes(box.label.kind));
  for (const row of scene.layout.rows) {
    if (row.y + row.height < scene.top || row.y > scene.top + scene.height) continue;
    pen.fillStyle = row.lanes ? scene.theme.rule : scene.theme.wash;
    pen.fillRect(0, row.lanes ? row.y + row.height - 1 : row.y, scene.width, row.lanes ? 0.5 : row.height);
    row.lanes?.forEach((lane, depth) => paintLane(pen, scene, lane, laneTop(row, depth), row.lane - (row.lane > 6), isChosen));
  }
}

function middleOf(scene, box) {
  const row = scene.layout.rowOf(box);
  return row && laneTop(row, box.depth) + row.lane / 2;
}

// Each collective's shares are joined where they begin, so a slope is one rank's wait for another.
function paintJoins(pen, scene) {
  const shares = scene.chunks.flatMap((chunk) => chunk.boxes.filter((box) => box.join && middleOf(scene, box)));
  const inSight = [...Map.groupBy(shares, (box) => box.join.collective).values()]
    .filter((same) => same.some((box) => box.end >= scene.from && box.start <= scene.to && scene.x(box.end) - scene.x(box.start) > 1.5));
  [pen.strokeStyle, pen.fillStyle, pen.lineWidth] = ["#9467d6", "#9467d61c", 1];
  for (const same of inSight.filter((each) => each.length > 1)) {
    const edge = (key) => same.map((box) => [scene.x(box[key]), middleOf(scene, box)]);
    pen.beginPath();
    edge("start").forEach((point) => pen.lineTo(...point));
    pen.stroke();
    edge("end").reverse().forEach((point) => pen.lineTo(...point));
    pen.fill();
  }
  return inSight.filter((each) => each.length > 1).length;
}

function paintPinned(pen, scene) {
  const { box, arrows } = scene.pinned;
  const [row, clamp] = [scene.layout.rowOf(box), (x) => Math.max(Math.min(x, 4 * scene.width), -3 * scene.width)];
  [pen.strokeStyle, pen.fillStyle, pen.lineWidth] = [scene.theme.ink, scene.theme.ink, 1];
  for (const [source, since, target, until] of arrows) {
    const [x0, y0, x1, y1] = [clamp(scene.x(since)), middleOf(scene, source), clamp(scene.x(until)), middleOf(scene, target)];
    if (!y0 || !y1) continue;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0 + 24, y0, x1 - 28, y1, x1 - 5, y1);
    pen.stroke();
    pen.fill(new Path2D(`M${x1} ${y1}l-7 -3.5v7z`));
  }
  if (!row) return;
  const left = clamp(scene.x(box.start));
  pen.lineWidth = 2;
  pen.strokeRect(left, laneTop(row, box.depth), Math.max(clamp(scene.x(box.end)) - left, 2), row.lane - 1);
}

function paintRuler(pen, scene, marks) {
  const { theme, measured } = scene;
  pen.fillStyle = theme.paper;
  pen.fillRect(0, 0, scene.width, RULER);
  pen.fillStyle = theme.dim;
  pen.fillRect(0, RULER - 1, scene.width, 0.5);
  for (const [time, label] of marks) {
    pen.fillRect(scene.x(time), 6, 0.7, RULER - 6);
    pen.fillText(label, scene.x(time) + 4, 15);
  }
  if (!measured) return;
  const [left, right, said] = [...measured.map(scene.x).sort((one, other) => one - other), duration(Math.abs(measured[1] - measured[0]))];
  const [middle, half] = [Math.min(Math.max((left + right) / 2, 40), scene.width - 40), pen.measureText(said).width / 2 + 6];
  [pen.fillStyle, pen.globalAlpha] = [theme.accent, 0.13];
  pen.fillRect(left, 0, right - left, scene.height);
  pen.globalAlpha = 1;
  for (const x of [left, right]) pen.fillRect(x, 0, 1, scene.height);
  pen.fillRect(middle - half, 3, 2 * half, 17);
  pen.fillStyle = theme.paper;
  pen.fillText(said, middle - half + 6, 15);
}

export function paintTimeline(canvas, scene) {
  const [pen, marks] = [canvas.getContext("2d"), ticks(scene.from, scene.to, scene.width)];
  [canvas.width, canvas.height] = [scene.width * devicePixelRatio, scene.height * devicePixelRatio];
  Object.assign(scene, { theme: themeOf(canvas), isNarrowed: Boolean(state.q || state.phase || state.path) });
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.fillStyle] = [FONT, scene.theme.wash];
  for (const [time] of marks) pen.fillRect(scene.x(time), 0, 1, scene.height);
  pen.save();
  pen.translate(0, -scene.top);
  paintRows(pen, scene);
  const joins = paintJoins(pen, scene);
  if (scene.pinned) paintPinned(pen, scene);
  pen.restore();
  paintRuler(pen, scene, marks);
  // What is drawn, for those who cannot see it.
  Object.assign(canvas.dataset, { from: scene.from, to: scene.to, ticks: marks.map(([, label]) => label).join("; "), joins });
}
