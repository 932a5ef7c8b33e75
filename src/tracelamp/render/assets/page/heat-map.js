// Ranks run across. Where there are more than there is room for, a column shows the worst of its ranks.
import { build, h, legend } from "./dom.js";
import { duration, largest } from "./format.js";
import { selectionTest } from "./state.js";

const HEAT_LEFT = 58;
const heatColour = (share) => (share < 0.03 ? "#8882" : `rgb(229 72 45 / ${0.1 + 0.9 * share})`);

// `element.paint` draws it again. `pick` is called with a cell's rank and step.
export function heatMap(heat, late, pick) {
  const meaning = heat.shows === "delay" ? "How late each rank came to its collectives" : "Each rank's step time";
  const hint = "Click a cell, or use the arrow keys and Enter, to put that rank beside a healthy one.";
  const canvas = h("canvas", { tabindex: 0, role: "application", "data-key": "heat", "aria-label": `${meaning}. ${hint}` });
  const status = h("div", { class: "status", "aria-live": "polite" }, hint);
  const values = heat.values_ns.flat().filter((value) => value !== null);
  const least = heat.shows === "delay" ? 0 : values.reduce((one, other) => Math.min(one, other));
  // Noise must not be stretched to the full scale.
  const range = Math.max(largest(values) - least, heat.step_ns / 5, 1);
  const rowHeight = Math.max(Math.min(24, 260 / heat.steps.length), 5);
  const bottom = 14 + rowHeight * heat.steps.length;
  let [columns, cursor] = [[], null];
  const worst = (row, [first, last]) => {
    const cells = heat.values_ns[row].slice(first, last);
    return cells.every((cell) => cell === null) ? null : first + cells.indexOf(largest(cells));
  };

  function paint() {
    const [width, pen, isChosen] = [canvas.clientWidth, canvas.getContext("2d"), selectionTest()];
    [canvas.width, canvas.height, canvas.style.height] = [width * devicePixelRatio, (bottom + 18) * devicePixelRatio, `${bottom + 18}px`];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const count = Math.max(Math.min(heat.ranks.length, Math.floor((width - HEAT_LEFT) / 4)), 1);
    const [each, edge] = [(width - HEAT_LEFT) / count, (at) => Math.floor((at * heat.ranks.length) / count)];
    columns = Array.from({ length: count }, (_, at) => [edge(at), edge(at + 1)]);
    heat.steps.forEach((step, row) => {
      const y = 14 + row * rowHeight;
      columns.forEach((ranks, at) => {
        const rank = worst(row, ranks);
        if (rank === null) return;
        pen.globalAlpha = heat.ranks.slice(...ranks).some((number) => isChosen({ rank: number, step })) ? 1 : 0.25;
        pen.fillStyle = heatColour((heat.values_ns[row][rank] - least) / range);
        pen.fillRect(HEAT_LEFT + at * each, y, each - (each > 8), rowHeight - 1);
      });
      [pen.globalAlpha, pen.fillStyle, pen.strokeStyle] = [1, "#8891a0", "#8891a0"];
      if (cursor?.[0] === row) pen.strokeRect(HEAT_LEFT + cursor[1] * each, y, each - 1, rowHeight - 1);
      if (step !== null && row % Math.ceil(12 / rowHeight) === 0) pen.fillText(`step ${step}`, 0, y + Math.max(rowHeight / 2 + 3, 8));
    });
    pen.fillText("rank", 0, bottom + 12);
    pen.textAlign = "center";
    let labelledTo = 0;
    columns.forEach(([first, last], at) => {
      const [x, blamed] = [HEAT_LEFT + (at + 0.5) * each, heat.ranks.slice(first, last).find((rank) => late.has(rank))];
      pen.fillStyle = "#8891a0";
      if (at % Math.ceil(44 / each) === 0) pen.fillText(heat.ranks[first], x, bottom + 12);
      if (blamed === undefined || x < labelledTo) return;
      pen.fillStyle = "#e5482d";
      pen.fillText(`▾${blamed}`, Math.min(x, width - 18), 10);
      labelledTo = x + 36;
    });
  }

  function point(row, at, picks) {
    const rank = columns[at] && heat.values_ns[row] ? worst(row, columns[at]) : null;
    const step = heat.steps[row] === null ? "" : `, step ${heat.steps[row]}`;
    status.textContent = rank === null ? hint : `rank ${heat.ranks[rank]}${step}: ${heat.shows} ${duration(heat.values_ns[row][rank])}`;
    if (picks && rank !== null) pick(heat.ranks[rank], heat.steps[row]);
  }
  const onPointer = (event) => point(Math.floor((event.offsetY - 14) / rowHeight),
    Math.floor(((event.offsetX - HEAT_LEFT) / (canvas.clientWidth - HEAT_LEFT)) * columns.length), event.type === "click");
  build(canvas, { onpointermove: onPointer, onclick: onPointer, onkeydown: (event) => {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], Enter: [0, 0] }[event.key];
    if (!move) return;
    event.preventDefault();
    cursor = [heat.steps.length, columns.length].map((count, axis) => (cursor ? (cursor[axis] + move[axis] + count) % count : 0));
    paint();
    point(...cursor, event.key === "Enter");
  } });
  new ResizeObserver(() => requestAnimationFrame(paint)).observe(canvas);
  const scale = legend([0, 0.5, 1].map((share) => [heatColour(share), duration(least + share * range)]));
  return Object.assign(h("div", {}, h("h3", {}, meaning), canvas, scale, status), { paint });
}
