const [LANE, TRACK_TITLE, AXIS] = [17, 19, 18];
const MOST_ARROWS = 60;

function layOut(step) {
  const boxes = step.boxes.map(([track, depth, start, length, kind, label, name, line]) =>
    ({ track, depth, start, length, label: text(label), name: text(name), line: text(line), kind: text(kind), fill: boxColour(text(kind), text(label)) }));
  let y = AXIS;
  const tracks = step.tracks.map((name, at) => {
    const top = y;
    y += TRACK_TITLE + LANE * (1 + largest(boxes.filter((box) => box.track === at).map((box) => box.depth))) + 4;
    return { name: text(name), top };
  });
  boxes.forEach((box) => (box.y = tracks[box.track].top + TRACK_TITLE + box.depth * LANE));
  return { ...step, boxes, tracks, height: y, arrows: step.arrows.map((ends) => ends.map((at) => boxes[at])) };
}

function paintTimeline(canvas, step, { from, span }, marked) {
  const [width, ratio, pen] = [canvas.clientWidth, devicePixelRatio, canvas.getContext("2d")];
  [canvas.width, canvas.height, canvas.style.height] = [width * ratio, step.height * ratio, `${step.height}px`];
  Object.assign(canvas.dataset, { from: Math.round(from), span: Math.round(span) });
  pen.scale(ratio, ratio);
  pen.font = "11px system-ui, sans-serif";
  const x = (time) => ((time - from) / span) * width;
  const ink = getComputedStyle(canvas).color;
  const tick = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(span / 7))).find((size) => size >= span / 7);
  for (let time = Math.ceil(from / tick) * tick; time < from + span; time += tick) {
    pen.fillStyle = "#8883";
    pen.fillRect(x(time), 0, 1, step.height);
    pen.fillStyle = "#8891a0";
    pen.fillText(time ? duration(time) : "0", x(time) + 4, 11);
  }
  pen.fillStyle = "#8882";
  for (const [start, end] of [...step.pauses, [step.step_ns, step.length_ns]]) pen.fillRect(x(start), 0, x(end) - x(start), step.height);
  pen.fillStyle = ink;
  step.tracks.forEach((track) => pen.fillText(track.name, 2, track.top + 13));
  for (const box of step.boxes) {
    const [left, right] = [Math.max(x(box.start), 0), Math.min(x(box.start + box.length), width)];
    if (right < left) continue;
    const size = right - left;
    pen.fillStyle = box.fill;
    pen.fillRect(left, box.y, Math.max(size > 3 ? size - 1 : size, 0.4), LANE - 1);
    pen.fillStyle = "#15191e";
    if (size > 30) pen.fillText(box.label.slice(0, (size - 6) / 6), left + 3, box.y + 12, size - 6);
  }
  const inView = step.arrows.filter(([launch, work]) => launch.start < from + span && work.start > from);
  const stride = Math.ceil(inView.length / MOST_ARROWS);
  const arrows = inView.filter((ends, at) => at % stride === 0 || ends.includes(marked));
  canvas.dataset.arrows = arrows.length;
  pen.strokeStyle = pen.fillStyle = ink;
  for (const [launch, work] of arrows) {
    pen.globalAlpha = launch === marked || work === marked ? 1 : 0.18;
    const [tail, head] = [x(launch.start), x(work.start)];
    pen.stroke(new Path2D(`M${tail} ${launch.y + LANE}L${head} ${work.y - 4}`));
    pen.fill(new Path2D(`M${head} ${work.y}l-3 -5h6z`));
  }
  pen.globalAlpha = 1;
  if (marked) pen.strokeRect(x(marked.start), marked.y, Math.max(x(marked.start + marked.length) - x(marked.start), 1), LANE - 1);
}

function timelineSection() {
  const steps = data.timelines.filter((step) => step.boxes.length).map(layOut);
  if (!steps.length) return null;
  const hint = "Ctrl and the wheel, or + and -, zoom. Drag, or ← and →, to move. N and P step through spans, and 0 resets.";
  const [status, about] = [h("div", { class: "status", "aria-live": "polite" }, hint), h("span", { class: "dim" })];
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline. ${hint}` });
  let step, range, marked, dragged;

  function show(from, span) {
    span = Math.min(Math.max(span, 100), step.length_ns);
    range = { from: Math.min(Math.max(from, 0), step.length_ns - span), span };
    paintTimeline(canvas, step, range, marked);
  }
  const zoom = (factor, at = 0.5) => show(range.from + range.span * at * (1 - factor), range.span * factor);
  function open(title) {
    [step, marked] = [steps.find((known) => known.title === title), null];
    about.textContent = `${step.step === null ? "" : `step ${step.step}, `}rank ${step.rank}, period ${duration(step.period_ns)}, ${duration(step.step_ns)} on the host`;
    show(0, step.length_ns);
  }
  function mark(box, chosen) {
    marked = box;
    status.textContent = box ? [duration(box.length), box.name, box.kind !== "python" && box.line].filter(Boolean).join("  ·  ") : hint;
    if (chosen && box?.line) showLine(box.line);
    show(range.from, range.span);
  }
  function boxAt(event) {
    const pixel = range.span / canvas.clientWidth;
    const time = range.from + event.offsetX * pixel;
    return step.boxes.findLast((box) => event.offsetY >= box.y && event.offsetY < box.y + LANE
      && time >= box.start - pixel && time <= box.start + box.length + pixel);
  }
  function walk(direction) {
    const wide = step.boxes.filter((box) => box.length > range.span / 100 && box.start < range.from + range.span && box.start + box.length > range.from);
    mark(wide.at((wide.indexOf(marked) + direction) % wide.length), true);
  }
  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => show(0, Infinity), n: () => walk(1), p: () => walk(-1),
    ArrowLeft: () => show(range.from - range.span / 5, range.span), ArrowRight: () => show(range.from + range.span / 5, range.span),
  };
  build(canvas, {
    onkeydown: (event) => !event.ctrlKey && !event.metaKey && event.key in keys && (event.preventDefault(), keys[event.key]()),
    onwheel: (event) => (event.ctrlKey || event.metaKey) && (event.preventDefault(), zoom(1.004 ** event.deltaY, event.offsetX / canvas.clientWidth)),
    onpointerdown: () => (dragged = 0),
    onpointermove: (event) => {
      if (!event.buttons) return mark(boxAt(event));
      dragged += Math.abs(event.movementX);
      show(range.from - (event.movementX * range.span) / canvas.clientWidth, range.span);
    },
    onclick: (event) => dragged > 4 || mark(boxAt(event), true),
    ondblclick: (event) => (boxAt(event) ? show(boxAt(event).start, boxAt(event).length) : show(0, Infinity)),
  }, []);
  open(steps[0].title);
  new ResizeObserver(() => show(range.from, range.span)).observe(document.documentElement);
  document.addEventListener("theme", () => show(range.from, range.span));
  const zoomButtons = h("div", { class: "switch" },
    h("button", { "aria-label": "Zoom in", onclick: keys["+"] }, "+"), h("button", { "aria-label": "Zoom out", onclick: keys["-"] }, "−"));
  return section("timeline", "Timeline", [about, switcher("Step", steps.map((known) => known.title), () => step.title, open), zoomButtons],
    h("div", { class: "lanes" }, canvas), status);
}
