const rateColumns = [
  { title: "FLOP/s", value: (row) => row.flops_per_second || null, show: prefixed("") },
  { title: "bytes/s", value: (row) => row.bytes_per_second, show: prefixed("") },
  { title: "bound by", kind: "text", value: (row) => row.bound },
  shareColumn("of limit", (row) => row.limit_share),
];
const exposureColumns = [
  { title: "time", value: (row) => row.time_ns, show: duration },
  { title: "exposed", value: (row) => row.exposed_ns, show: duration },
  { title: "hidden", value: (row) => row.hidden_ns, show: duration },
  { title: "calls", value: (row) => row.count, show: whole },
];
const lineColumn = { title: "mostly at", kind: "wide", value: (row) => row.line, show: (line) => lineLink(line) };
const filledTable = (columns, rows) => rows.length > 0 && sortableTable(filled(columns, rows), rows);

function categoriesSection() {
  if (data.categories.every((row) => row.category === "other")) return null;
  return section("categories", "Categories", [], filledTable([
    { title: data.metrics[0], value: (row) => row.time_ns, show: duration },
    shareColumn("share", (row) => row.share),
    { title: "category", kind: "text", value: (row) => row.category },
    shareColumn("has a model", (row) => row.modelled_share || null),
    ...rateColumns,
    { title: "mostly", kind: "wide", value: (row) => row.mostly, show: (name, row) => h("span", { title: row.kernel }, name) },
  ], data.categories));
}

function ratesSection() {
  if (!data.rates.length) return null;
  const shapes = (row) => [row.shape || row.line, row.dtype].filter(Boolean).join(" ");
  return section("rates", "Roofline", [], filledTable([
    { title: "to save", value: (row) => row.saving_ns, show: duration },
    { title: "time", value: (row) => row.time_ns, show: duration },
    { title: "calls", value: (row) => row.count, show: whole },
    { title: "op", kind: "wide", value: (row) => row.op, show: (op, row) => lineLink(row.line, op.replace(/^aten::(_scaled_dot_product_)?/, ""), { title: row.kernel }) },
    { title: "inputs", kind: "wide", value: shapes, show: (said) => h("span", { title: said }, said) },
    ...rateColumns,
  ], data.rates));
}

function transfersSection() {
  if (!data.collectives.length && !data.copies.length) return null;
  return section("transfers", "Transfers", [],
    filledTable([
      { title: "collective", kind: "text", value: (row) => row.op },
      { title: "group", kind: "text", value: (row) => row.group },
      { title: "ranks", value: (row) => row.ranks },
      { title: "size", value: (row) => row.bytes, show: bytes },
      ...exposureColumns,
      { title: "algorithm/s", value: (row) => row.algorithm_bytes_per_second, show: bytes },
      { title: "bus/s", value: (row) => row.bus_bytes_per_second, show: bytes },
      lineColumn,
    ], data.collectives),
    filledTable([
      { title: "copies", kind: "text", value: (row) => row.direction },
      { title: "host memory", kind: "text", value: (row) => row.memory && (row.inferred ? `probably ${row.memory}` : row.memory) },
      { title: "in all", value: (row) => row.bytes, show: bytes },
      ...exposureColumns,
      { title: "bytes/s", value: (row) => row.bytes_per_second, show: bytes },
      lineColumn,
    ], data.copies));
}
