import { overall } from "./data.js";
import { categoriesSection, transfersSection } from "./device.js";
import { fill, h } from "./dom.js";
import { onSelection, startFacts } from "./facts.js";
import { flameSection } from "./flame.js";
import { memorySection } from "./memory.js";
import { ranksSection } from "./ranks.js";
import { ratesSection } from "./roofline.js";
import { runSection } from "./run.js";
import { selectionBar } from "./selection-bar.js";
import { sourceSection } from "./source.js";
import { state } from "./state.js";
import { gapsSection, pathSection, stagesSection, stepsSection } from "./steps.js";
import { findingsSection, notesSection, verdictSection } from "./summary.js";
import { tablesSection } from "./tables.js";
import { revealTimeline, timelineSection } from "./timeline.js";

const NAV_TITLES = { path: "Path", gaps: "Gaps", flame: "Flame", transfers: "Transfers", run: "Run" };

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.dispatchEvent(new Event("theme"));
}

// Buttons and not links, which would leave the page when it is in a notebook's frame.
function navButton(target) {
  const go = () => {
    target.scrollIntoView();
    target.focus({ preventScroll: true });
  };
  return h("button", { "data-key": target.id, onclick: go }, NAV_TITLES[target.id] ?? target.getAttribute("aria-label"));
}

const sections = [
  verdictSection(), findingsSection(), timelineSection(), stepsSection(), pathSection(), gapsSection(), ranksSection(), stagesSection(),
  flameSection(), tablesSection(), categoriesSection(), ratesSection(), transfersSection(), memorySection(), runSection(), notesSection(),
].filter(Boolean);
const nav = h("nav");
const header = h("header", {},
  h("div", { class: "title" }, h("b", {}, "tracelamp"), h("span", { class: "dim" }, overall.name), nav,
    h("button", { "aria-label": "Switch between light and dark", onclick: switchTheme }, "◐")),
  selectionBar());
document.body.append(header, h("div", { class: "layout" }, h("main", {}, sections), sourceSection()));
new ResizeObserver(() => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`)).observe(header);
onSelection(() => fill(nav, sections.filter((each) => !each.hidden).map(navButton)));
startFacts();
if (state.span && document.getElementById("timeline")) requestAnimationFrame(revealTimeline);
