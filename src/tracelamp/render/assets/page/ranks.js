const HEAT_LEFT = 58;

// Ranks run across. Where there are more than there is room for, a column shows the worst of its ranks.
function heatMap(heat, late) {
  const hint = `Each rank's ${heat.shows} in each step. Point at a cell, or use ← and →.`;
  const [canvas, status] = [h("canvas", { tabindex: 0, role: "application", "aria-label": hint }), h("div", { class: "status", "aria-live": "polite" }, hint)];
  const values = heat.values_ns.flat().filter((value) => value !== null);
  const least = heat.shows === "delay" ? 0 : values.reduce((one, other) => Math.min(one, other));
  // Noise must not be stretched to the full scale.
  const range = Math.max(largest(values) - least, heat.step_ns / 5, 1);
  const rowHeight = Math.max(Math.min(24, 260 / heat.steps.length), 5);
  const bottom = 14 + rowHeight * heat.steps.length;
  let columns = [];
  let chosen = -1;
  const worst = (row, [first, last]) => {
    const cells = heat.values_ns[row].slice(first, last);
    return cells.every((cell) => cell === null) ? null : first + cells.indexOf(largest(cells));
  };

  function paint() {
    const [width, ratio, pen] = [canvas.clientWidth, devicePixelRatio, canvas.getContext("2d")];
    [canvas.width, canvas.height, canvas.style.height] = [width * ratio, (bottom + 18) * ratio, `${bottom + 18}px`];
    pen.scale(ratio, ratio);
    pen.font = "11px system-ui, sans-serif";
    const count = Math.max(Math.min(heat.ranks.length, Math.floor((width - HEAT_LEFT) / 4)), 1);
    const [each, edge] = [(width - HEAT_LEFT) / count, (at) => Math.floor((at * heat.ranks.length) / count)];
    columns = Array.from({ length: count }, (_, at) => [edge(at), edge(at + 1)]);
    heat.steps.forEach((step, row) => {
      const y = 14 + row * rowHeight;
      columns.forEach((column, at) => {
        const rank = worst(row, column);
        if (rank === null) return;
        const share = (heat.values_ns[row][rank] - least) / range;
        pen.fillStyle = share < 0.03 ? "#8881" : `rgb(229 72 45 / ${0.1 + 0.9 * share})`;
        pen.fillRect(HEAT_LEFT + at * each, y, each - (each > 8), rowHeight - 1);
      });
      pen.fillStyle = "#8891a0";
      if (step !== null && row % Math.ceil(12 / rowHeight) === 0) pen.fillText(`step ${step}`, 0, y + Math.max(rowHeight / 2 + 3, 8));
    });
    pen.textAlign = "center";
    const stride = Math.ceil(44 / each);
    let labelledTo = 0;
    columns.forEach(([first, last], at) => {
      const x = HEAT_LEFT + (at + 0.5) * each;
      pen.fillStyle = "#8891a0";
      if (at % stride === 0) pen.fillText(heat.ranks[first], x, bottom + 12);
      const blamed = heat.ranks.slice(first, last).find((rank) => late.has(rank));
      if (blamed === undefined || x < labelledTo) return;
      pen.fillStyle = "#e5482d";
      pen.fillText(`▾${blamed}`, Math.min(x, width - 18), 10);
      labelledTo = x + 36;
    });
  }

  function describe(row, column) {
    const rank = columns[column] && heat.values_ns[row] ? worst(row, columns[column]) : null;
    const step = heat.steps[row] === null ? "" : `, step ${heat.steps[row]}`;
    status.textContent = rank === null ? hint : `rank ${heat.ranks[rank]}${step}: ${heat.shows} ${duration(heat.values_ns[row][rank])}`;
  }
  build(canvas, {
    onpointermove: (event) => describe(Math.floor((event.offsetY - 14) / rowHeight),
      Math.floor(((event.offsetX - HEAT_LEFT) / (canvas.clientWidth - HEAT_LEFT)) * columns.length)),
    onkeydown: (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!move) return;
      chosen = (chosen + move + columns.length) % columns.length;
      const cells = heat.values_ns.map((row, at) => row[worst(at, columns[chosen])] ?? 0);
      describe(cells.indexOf(largest(cells)), chosen);
    },
  }, []);
  new ResizeObserver(paint).observe(document.documentElement);
  return [canvas, status];
}

function ranksSection() {
  if (!data.cluster) return null;
  const { stragglers, collectives, heat } = data.cluster;
  const clocks = new Map(data.cluster.clocks.map((clock) => [clock.rank, clock]));
  const time = (title, key) => ({ title, value: (row) => row[key], show: duration });
  const table = (title, columns, rows) => rows.length > 0 && [h("h3", {}, title), sortableTable(filled(columns, rows), rows)];
  return section("ranks", "Ranks", [],
    heat && heatMap(heat, new Set(stragglers.map((late) => late.rank))),
    table("Late for their collectives", [
      { title: "rank", value: (row) => row.rank },
      { title: "host", kind: "text", value: (row) => row.host },
      time("late by", "delay_ns"), time("±", "uncertainty_ns"),
      { title: "beside its peers", kind: "wide", value: (row) => row.why, show: (why, row) => lineLink(row.causes[0]?.line, why, { title: why }) },
    ], stragglers),
    table("Collectives, in one call on one rank", [
      { title: "op", kind: "text", value: (row) => row.op },
      { title: "ranks", value: (row) => row.ranks },
      { title: "size", value: (row) => row.bytes, show: bytes },
      { title: "calls", value: (row) => row.calls },
      time("waiting", "wait_ns"), time("transfer", "transfer_ns"),
      { title: "bandwidth", value: (row) => row.bytes_per_second, show: prefixed("B/s") },
    ], collectives),
    table("Each rank", [
      { title: "rank", value: (row) => row.rank },
      time("mean step", "step_ns"), time("device busy", "busy_ns"),
      { title: "clock", value: (row) => clocks.get(row.rank)?.offset_ns,
        show: (offset, row) => (offset === undefined ? "" : `${duration(offset)} ±${duration(clocks.get(row.rank).uncertainty_ns)}`) },
      { title: "breakdown", kind: "wide", value: (row) => row.step_ns, show: (_, row) => partsBar(row.parts, "height:12px") },
    ], data.ranks));
}
