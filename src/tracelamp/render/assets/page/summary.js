function verdictSection() {
  const { healthy, verdict, advice } = data.diagnosis;
  const card = (item) => h("div", { class: "advice" },
    item.ceiling_ns
      ? h("div", { class: "gain" }, h("b", {}, `${Math.round(100 * item.ceiling_share)}%`), `of ${item.scope === "run" ? "the run" : data.breakdown.steps ? "a step" : "the trace"}: up to ${duration(item.ceiling_ns)}`)
      : h("div", { class: "gain" }, h("b", {}, item.code === "out-of-memory" ? "Failed" : "Leak")),
    h("div", {},
      h("p", {}, h("b", {}, item.code), " ", item.message),
      item.line && h("p", { class: "mono" }, lineLink(item.line), " ", item.source),
      h("p", { class: "dim" }, item.remedy)));
  const facts = data.overview.filter(([label]) => label && label !== "Breakdown");
  return h("section", { id: "verdict", class: healthy ? "healthy" : null, tabindex: -1, "aria-label": "Verdict" },
    h("h1", {}, verdict), advice.map(card),
    h("dl", {}, facts.flatMap(([label, said]) => [h("dt", {}, label), h("dd", {}, said)])));
}

function findingsSection(severities, id, title) {
  const findings = data.findings.filter((finding) => severities.includes(finding.severity));
  const cut = severities.includes("info") && data.leftOut.length > 0;
  if (!findings.length && !cut) return null;
  return section(id, title, [],
    findings.map((finding) => h("p", { class: `finding ${finding.severity}` },
      h("b", {}, finding.heading), " ", finding.message, " ", h("span", { class: "dim" }, finding.remedy))),
    cut && h("p", { id: "left-out", class: "finding info" }, h("b", {}, "Left out of this page"), ` ${data.leftOut.join("; ")}. `,
      h("span", { class: "dim" }, "tracelamp top, export and sql have everything.")));
}

function gapsSection() {
  if (!data.gaps.length) return null;
  return section("gaps", "Longest idle gaps", [], sortableTable(filled([
    { title: "starved for", value: (row) => row.duration_ns, show: duration },
    { title: "rank", value: (row) => (data.ranks.length ? row.rank : null) },
    { title: "step", value: (row) => row.step },
    { title: "the host was in", kind: "wide", value: (row) => row.cause, show: (cause, row) => lineLink(row.line, cause) },
    { title: "next kernel", kind: "wide", value: (row) => row.next, show: (name, row) => h("span", { title: row.next_kernel }, name) },
  ], data.gaps), data.gaps));
}

function stagesSection() {
  if (!data.stages.length) return null;
  const time = (title, key) => ({ title, value: (row) => row[key], show: duration });
  const topOps = (row) => row.top_ops.map((top) => `${top.op} ${Math.round((100 * top.time_ns) / row.time_ns)}%`).join(", ");
  return section("stages", "Stages", [], sortableTable(filled([
    { title: "stage", kind: "text", value: (row) => row.stage },
    { title: "batch", value: (row) => row.batch_size },
    { title: "steps", value: (row) => row.steps || null },
    time("p50", "p50_ns"), time("p90", "p90_ns"), time("p99", "p99_ns"),
    { title: "tokens/s", value: (row) => row.tokens_per_second, show: whole },
    shareColumn("busy", (row) => row.device_busy_share),
    time("host gap", "host_gap_ns"), time(data.metrics[0], "time_ns"),
    { title: "top ops", kind: "wide", value: topOps, show: (said) => h("span", { title: said }, said) },
  ], data.stages), data.stages));
}
