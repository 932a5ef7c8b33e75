const files = new Map(data.source.map(([path, lines]) => [text(path), lines]));
const sourceView = { path: files.keys().next().value, number: null };

function splitLine(line) {
  const colon = line.lastIndexOf(":");
  return [line.slice(0, colon), Number(line.slice(colon + 1))];
}

function textOfLine(line) {
  const [path, number] = splitLine(line);
  return text(files.get(path)?.find(([at]) => at === number)?.[1] ?? -1)?.trim() ?? "";
}

function showLine(line, reveal) {
  if (!sourceView.draw) return;
  [sourceView.path, sourceView.number] = splitLine(line);
  sourceView.draw();
  if (reveal) document.getElementById("source").scrollIntoView({ block: "nearest" });
}

function sourceRows(path) {
  const totals = timeWithCalls();
  const lines = new Map((files.get(path) ?? []).map(([number, said, own]) => [number, { said: text(said), own: own[state.metric] ?? [0, 0] }]));
  for (const [line, total] of totals) {
    const [file, number] = splitLine(line);
    if (file === path) lines.set(number, { said: "", own: [0, 0], ...lines.get(number), ...total });
  }
  return [...lines].sort(([one], [other]) => one - other);
}

function sourceSection() {
  if (!files.size) return null;
  const chooser = h("select", { "aria-label": "File", onchange: () => showLine(`${chooser.value}:0`) });
  const [listing, note] = [h("div", { class: "scroll", tabindex: 0 }), h("p", { class: "dim" })];
  sourceView.draw = () => {
    const { path, number } = sourceView;
    chooser.replaceChildren(...[...new Set([...files.keys(), path])].map((file) => h("option", { value: file }, file)));
    chooser.value = path;
    const rows = sourceRows(path);
    const most = largest(rows.flatMap(([, line]) => line.own)) || 1;
    const hottest = rows.find(([, line]) => line.own.includes(most))?.[0];
    const sides = rows.some(([, line]) => line.own[1]) ? ["forward", "backward"] : ["own"];
    const indent = Math.min(...rows.filter(([, line]) => line.said).map(([, line]) => line.said.search(/\S/)));
    const heat = (value) => h("td", { class: "number hot", style: `--heat:${(0.6 * Math.sqrt(value / most)).toFixed(2)}` }, value ? amount(value) : "");
    const body = rows.flatMap(([at, line], index) => [
      index > 0 && line.said && at - rows[index - 1][0] > 1 && h("tr", { style: "height:7px" }),
      h("tr", { class: at === (number || hottest) ? "current" : null },
        sides.map((_, side) => heat(line.own[side])),
        h("td", { class: "number dim" }, line.total > line.own[0] + line.own[1] ? amount(line.total) : ""),
        h("td", { class: "number dim" }, at), h("td", {}, line.said.slice(indent) || line.function || "")),
    ]);
    const heads = [...sides, "with calls", "line"].map((title) => h("th", { class: "number" }, title));
    listing.replaceChildren(h("table", {}, h("thead", {}, h("tr", {}, heads, h("th"))), h("tbody", {}, body)));
    note.textContent = rows.some(([, line]) => line.said) ? "" : "This trace has no source text. Record with tracelamp run for it.";
    const current = listing.querySelector(".current");
    if (current) listing.scrollTop = current.offsetTop - listing.clientHeight / 2;
  };
  metricListeners.push(sourceView.draw);
  const hasText = data.source.some(([, lines]) => lines.some(([, said]) => text(said)));
  return build(section("source", "Source", chooser, note, listing), { class: hasText ? "has-text" : null }, []);
}
