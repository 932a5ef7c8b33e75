// Which rows the timeline has, and where. Ranks, their device and host, and single tracks can each be collapsed.
import { h } from "./dom.js";
import { overall } from "./data.js";

export const RULER = 24;
const [LANE, HEADING, COLLAPSED] = [17, 22, 20];
const GROUP_TITLES = { overview: "", device: "Device", host: "Host" };
const collapsedByUser = new Map();

// A track that several windows of a rank have is one row.
export function timelineRows(outlines) {
  const [rows, rowOfTrack, byRank] = [[], new Map(), Map.groupBy(outlines, (outline) => outline.rank)];
  let y = RULER;
  const add = (row, isCollapsed, height) => {
    row.isCollapsed = collapsedByUser.get(row.key) ?? isCollapsed;
    rows.push(Object.assign(row, { y, height: height(row.isCollapsed) }));
    y += row.height;
    return !row.isCollapsed;
  };
  for (const [rank, ofRank] of byRank) {
    if (overall.ranks.length > 1 && !add({ key: `${rank}`, title: `Rank ${rank}`, level: "rank" }, false, () => HEADING)) continue;
    const tracks = ofRank.flatMap((outline) => outline.tracks.map((track, at) => ({ ...track, place: `${outline.window}:${at}` })));
    const hasDevice = tracks.some((track) => track.group === "device");
    for (const [group, title] of Object.entries(GROUP_TITLES)) {
      const alike = Map.groupBy(tracks.filter((track) => track.group === group), (track) => track.title);
      if (alike.size && title && hasDevice && !add({ key: `${rank} ${group}`, title, level: "group" }, false, () => HEADING - 4)) continue;
      for (const [name, same] of alike) {
        const depth = Math.max(...same.map((track) => track.rows));
        const row = { key: `${rank} ${group} ${name}`, title: name, level: "track", rank, depth, lanes: Array.from({ length: depth }, () => []) };
        add(row, depth > 1 && (same[0].minor || (byRank.size > 1 && group === "host" && hasDevice)), (isCollapsed) => (isCollapsed ? COLLAPSED : depth * LANE + 3));
        row.lane = (row.height - 3) / depth;
        for (const track of same) rowOfTrack.set(track.place, row);
      }
    }
  }
  return { rows, height: y, rowOf: (box) => rowOfTrack.get(`${box.window}:${box.track}`) };
}

export function fillLanes(layout, chunks) {
  for (const row of layout.rows) row.lanes &&= row.lanes.map(() => []);
  for (const chunk of chunks) for (const box of chunk.boxes) layout.rowOf(box)?.lanes[box.depth].push(box);
}

export const laneTop = (row, depth) => row.y + 1 + depth * row.lane;

export const rowLabels = (layout, changed) => layout.rows.map((row) => {
  const attributes = { class: `row ${row.level}`, style: `height:${row.height}px`, title: row.title };
  if (row.depth === 1) return h("div", attributes, h("span", {}, row.title));
  const toggle = () => {
    collapsedByUser.set(row.key, !row.isCollapsed);
    changed();
  };
  return h("button", { ...attributes, "data-key": row.key, "aria-expanded": String(!row.isCollapsed), onclick: toggle }, h("span", {}, row.title));
});

// Opens whatever hides a box's track.
export function expandTo(outline, box) {
  const { group, title } = outline.tracks[box.track];
  for (const key of [`${outline.rank}`, `${outline.rank} ${group}`, `${outline.rank} ${group} ${title}`]) collapsedByUser.set(key, false);
}
