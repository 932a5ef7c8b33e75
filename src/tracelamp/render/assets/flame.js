(() => {
  const [status, matched, search] = ["status", "matched", "search"].map((id) => document.getElementById(id));
  const hint = status.textContent;
  const boxes = Array.from(document.getElementById("boxes").children, (element) => {
    const tooltip = element.firstElementChild.textContent;
    const [start, ns, depth] = [element.dataset.start, element.dataset.ns, element.dataset.depth].map(Number);
    return { element, tooltip, name: tooltip.split("\n")[0].toLowerCase(), start, end: start + ns, depth };
  });
  const root = boxes[0];

  function zoom(target) {
    const percent = (ns) => `${(100 * ns) / (target.end - target.start)}%`;
    for (const box of boxes) {
      const start = Math.max(box.start, target.start);
      const width = Math.min(box.end, target.end) - start;
      box.element.style.display = width > 0 ? "" : "none";
      if (width > 0) {
        box.element.classList.toggle("caller", box.depth < target.depth);
        box.element.setAttribute("x", percent(start - target.start));
        box.element.setAttribute("width", percent(width));
      }
    }
  }

  function highlight() {
    const wanted = search.value.toLowerCase();
    let found = 0;
    let countedTo = 0;
    // Boxes are in depth-first order, so a match inside another match is not counted again.
    for (const box of boxes) {
      const matches = wanted !== "" && box !== root && box.name.includes(wanted);
      box.element.classList.toggle("match", matches);
      if (matches && box.start >= countedTo) {
        found += box.end - box.start;
        countedTo = box.end;
      }
    }
    matched.textContent = wanted ? `${((100 * found) / root.end).toFixed(1)}% matched` : "";
  }

  for (const box of boxes) {
    box.element.addEventListener("click", () => zoom(box));
    box.element.addEventListener("mouseenter", () => {
      status.textContent = box.tooltip.split("\n").reverse().join("  ·  ");
    });
    box.element.addEventListener("mouseleave", () => (status.textContent = hint));
  }
  search.addEventListener("input", highlight);
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      search.value = "";
      highlight();
      zoom(root);
    } else if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
})();
