import { overall } from "./data.js";
import { column, endShown, h, shareColumn, switcher, table, wideColumn } from "./dom.js";
import { amount, facts, grouped, kernelOf, liveSection, mostly } from "./facts.js";
import { bytes, isOwner, sum, whole } from "./format.js";
import { lineLink, textOfLine } from "./source.js";
import { choose, state } from "./state.js";
import { canAskWhatIf, whatIfPanel } from "./whatif.js";

const MOST_TABLE_ROWS = 200;
const thunkNotes = new Map(overall.thunkNotes);

export function tablesSection() {
  const panel = whatIfPanel();
  return liveSection("tables", "Tables", [], () => {
    const leaves = grouped(state.metric, (leaf) => leaf).map((group) => group.key);
    const keys = facts.sent.keys.filter((key) => leaves.some((leaf) => isOwner(leaf[key])));
    if (!keys.length) return null;
    const key = keys.includes(state.by) ? state.by : keys[0];
    const ownerOf = (leaf) => leaf.numbers[facts.sent.keys.indexOf(key)];
    const groups = grouped(state.metric, ownerOf);
    const total = sum(groups.map((group) => group.time)) || 1;
    const freed = new Map(state.metric === "memory" ? grouped("freed", ownerOf).map((group) => [group.key, group.time]) : []);
    const rows = groups.slice(0, MOST_TABLE_ROWS).map((group) => {
      const [name, kernel] = [group.leaves.keys().next().value[key], key === "kernel" ? kernelOf(group) : {}];
      return { ...group, name, label: kernel.short ?? name, launch: kernel.launch, line: mostly(group, "line"), freed: freed.get(group.key) };
    });
    const beside = (row) => thunkNotes.get(row.name) ?? (row.line && (key === "line" ? textOfLine(row.line) : row.line));
    const whatIf = (_, row) => h("button", {
      class: "link", "aria-label": `What if ${row.label} were faster?`, onclick: () => panel.open(row.label, { key, owner: row.key }, !mostly(row, "kernel", 0)),
    }, "what if…");
    return [
      switcher("Group by", keys, key, (by) => choose({ by })),
      table([
        column(state.metric === "memory" ? "allocated" : state.metric, "time", amount),
        column("freed", "freed", bytes),
        shareColumn("share", (row) => row.time / total),
        { title: "calls", value: (row) => row.count || null, show: whole },
        wideColumn(key, (row) => row.label, (label, row) => lineLink(row.line, key === "line" ? endShown(label) : label, { title: row.name })),
        wideColumn("launched with", (row) => row.launch),
        wideColumn(key === "line" ? "source" : "mostly at", beside, (said, row) =>
          h("code", { class: "dim", title: said }, said && said === row.line ? endShown(said) : said)),
        canAskWhatIf() && { title: "", value: () => 1, show: whatIf },
      ], rows),
      groups.length > rows.length && h("p", { class: "dim" },
        `${whole(groups.length - rows.length)} more rows have ${amount(sum(groups.slice(rows.length).map((group) => group.time)))}. Search finds them.`),
      panel,
    ];
  });
}
