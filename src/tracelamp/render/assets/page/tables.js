function lineOfModule(module) {
  const rows = data.tables.find((table) => table.metric === "memory" && table.key === "module")?.rows ?? [];
  return text(rows.find((row) => text(row[1]) === module)?.[2] ?? -1);
}

function tablesSection() {
  if (!data.tables.length) return null;
  const [holder, keys] = [h("div"), [...new Set(data.tables.map((table) => table.key))]];
  let key = keys[0];
  function draw() {
    const table = data.tables.find((known) => known.metric === state.metric && known.key === key);
    if (!table) return holder.replaceChildren(h("p", { class: "dim" }, `No ${key} owns any of the ${state.metric} metric.`));
    const rows = table.rows.map(([label, name, line, value, count, freed, note, launch]) =>
      ({ label: text(label), name: text(name), line: text(line), value, count, freed, note: text(note), launch: text(launch) }));
    const isMemory = state.metric === "memory";
    const beside = (row) => row.note ?? (row.line && (key === "line" ? textOfLine(row.line) : row.line)) ?? "";
    holder.replaceChildren(sortableTable(filled([
      { title: isMemory ? "allocated" : state.metric, value: (row) => row.value, show: amount },
      { title: "freed", value: (row) => (isMemory ? row.freed : null), show: bytes },
      shareColumn("share", (row) => row.value / (table.total || 1)),
      { title: "count", value: (row) => row.count, show: whole },
      { title: key, kind: "wide", value: (row) => row.label, show: (label, row) => lineLink(row.line, label, { title: row.name }) },
      { title: "launched with", kind: "wide", value: (row) => row.launch, show: (said) => h("span", { class: "dim", title: said }, said) },
      { title: key === "line" ? "source" : "mostly at", kind: "wide", value: beside, show: (said) => h("code", { class: "dim", title: said }, said) },
    ], rows), rows));
  }
  metricListeners.push(draw);
  draw();
  return section("tables", "Tables", [metricSwitch(), switcher("Group by", keys, () => key, (chosen) => ((key = chosen), draw()))], holder);
}
