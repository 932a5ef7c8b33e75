// The timeline's mouse and keys, which are Perfetto's.
import { build } from "./dom.js";
import { RULER, laneTop } from "./timeline-rows.js";

const [KEY_ZOOM, KEY_PAN, LEAST_DRAG, NEAR_PIXELS] = [1.5, 0.15, 4, 3];
export const TIMELINE_HINT = "W and S or ctrl+wheel zoom · A and D or shift+drag move · drag measures · click or arrow keys pin · F fits · 0 shows all";

const distance = (box, time) => Math.max(box.start - time, time - box.end, 0);
const nearest = (lane, time) => lane.reduce((best, box) => (!best || distance(box, time) < distance(best, time) ? box : best), null);

function boxAt(scene, x, y) {
  const row = y > RULER && scene.layout.rows.find((each) => each.lanes && y + scene.top >= each.y && y + scene.top < each.y + each.height);
  if (!row) return null;
  const box = nearest(row.lanes[Math.max(Math.floor((y + scene.top - laneTop(row, 0)) / row.lane), 0)] ?? [], scene.time(x));
  return box && scene.x(scene.from + distance(box, scene.time(x))) <= NEAR_PIXELS ? box : null;
}

// Left and right go along a lane. Up and down go to the nearest box in sight on the next lane that has one.
function neighbour(scene, key) {
  const inSight = (box) => box.end >= scene.from && box.start <= scene.to;
  const lanes = scene.layout.rows.flatMap((row) => row.lanes ?? []);
  const box = scene.pinned?.box;
  const at = box ? lanes.indexOf(scene.layout.rowOf(box)?.lanes[box.depth]) : -1;
  if (at >= 0 && key === "ArrowRight") return lanes[at].find((other) => other.window === box.window ? other.id > box.id : other.start > box.start);
  if (at >= 0 && key === "ArrowLeft") return lanes[at].findLast((other) => other.window === box.window ? other.id < box.id : other.start < box.start);
  const lane = (key === "ArrowUp" && at >= 0 ? lanes.slice(0, at).reverse() : lanes.slice(at + 1)).find((each) => each.some(inSight));
  const [from, to] = [Math.max(box?.start ?? scene.from, scene.from), Math.min(box?.end ?? scene.to, scene.to)];
  return lane && nearest(lane.filter(inSight), (from + to) / 2);
}

// `act` has zoomTo(from, to), pin(box), hover(box), measure(times), find(isBack) and showAll().
export function listenToTimeline(canvas, scene, act) {
  let [pointer, drag] = [null, null];
  const span = () => scene.to - scene.from;
  const zoomBy = (factor, x = pointer ?? scene.width / 2) =>
    act.zoomTo(scene.time(x) - (x / scene.width) * span() * factor, scene.time(x) + (1 - x / scene.width) * span() * factor, scene.time(x));
  const panBy = (ns) => act.zoomTo(scene.from + ns, scene.to + ns);
  const keyPan = () => Math.max(KEY_PAN * span(), 1);
  const pinnedTimes = () => scene.pinned && [scene.pinned.box.start, scene.pinned.box.end];

  function fit() {
    const [from, to] = (scene.measured ?? pinnedTimes() ?? []).toSorted((one, other) => one - other);
    if (to !== undefined) act.zoomTo(from - (to - from) / 10, to + (to - from) / 10);
  }
  const keys = {
    w: () => zoomBy(1 / KEY_ZOOM), s: () => zoomBy(KEY_ZOOM), "+": () => zoomBy(1 / KEY_ZOOM), "-": () => zoomBy(KEY_ZOOM),
    a: () => panBy(-keyPan()), d: () => panBy(keyPan()), f: fit, enter: fit, 0: act.showAll,
    m: () => act.measure(scene.measured ? null : pinnedTimes()), n: (event) => act.find(event.shiftKey),
    escape: () => (scene.measured ? act.measure(null) : act.pin(null)),
  };
  function onKey(event) {
    const action = event.key.startsWith("Arrow") ? () => act.pin(neighbour(scene, event.key) ?? scene.pinned?.box, { isSmall: true }) : keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  }
  // As in Perfetto, the pointer over it is enough for WASD.
  document.addEventListener("keydown", (event) => {
    if (pointer !== null && event.target !== canvas && !event.target.matches("input, select") && /^[wasd]$/i.test(event.key)) onKey(event);
  });
  canvas.addEventListener("wheel", (event) => {
    const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 16 : 1));
    if (event.ctrlKey || event.metaKey || (event.offsetY < RULER && !across)) zoomBy(2 ** (Math.max(Math.min(down, 200), -200) / 200), event.offsetX);
    else if (event.shiftKey || Math.abs(across) > Math.abs(down)) panBy(((across || down) / scene.width) * span());
    else return;
    event.preventDefault();
  }, { passive: false });
  build(canvas, {
    onkeydown: onKey,
    onpointerdown: (event) => {
      if (event.button > 1) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.offsetX, time: scene.time(event.offsetX), pans: event.shiftKey || event.button === 1 || event.pointerType === "touch", hasMoved: false };
    },
    onpointermove: (event) => {
      pointer = event.offsetX;
      if (drag) drag.hasMoved ||= Math.abs(pointer - drag.x) > LEAST_DRAG;
      if (!drag?.hasMoved) act.hover(boxAt(scene, pointer, event.offsetY));
      else if (drag.pans) panBy(drag.time - scene.time(pointer));
      else act.measure([drag.time, scene.time(pointer)]);
    },
    onpointerup: (event) => {
      if (drag && !drag.hasMoved) {
        act.measure(null);
        act.pin(boxAt(scene, event.offsetX, event.offsetY));
      }
      drag = null;
    },
    onpointercancel: () => (drag = null),
    onpointerleave: () => {
      pointer = null;
      act.hover(null);
    },
    ondblclick: fit,
  });
}
