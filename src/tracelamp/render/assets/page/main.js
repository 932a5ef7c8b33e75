function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.dispatchEvent(new Event("theme"));
}

const sections = [
  verdictSection(), findingsSection(["error", "warning"], "findings", "Findings"), runSection(), ranksSection(), stepsSection(), gapsSection(), stagesSection(),
  categoriesSection(), ratesSection(), transfersSection(),
  flameSection(), tablesSection(), timelineSection(), memorySection(), findingsSection(["info"], "notes", "Notes"),
].filter(Boolean);
// Buttons and not links, which would leave the page when it is in a notebook's frame.
const goTo = (target) => h("button", { onclick: () => (target.scrollIntoView(), target.focus({ preventScroll: true })) }, target.getAttribute("aria-label"));
document.body.append(
  h("header", {}, h("b", {}, "tracelamp"), h("span", { class: "dim" }, data.name),
    h("nav", {}, sections.map(goTo), h("button", { "aria-label": "Switch between light and dark", onclick: switchTheme }, "◐"))),
  h("div", { class: "layout" }, h("main", {}, sections), sourceSection()));
const firstLine = data.cluster?.stragglers[0]?.causes[0]?.line ?? data.diagnosis.advice.find((advice) => advice.line)?.line;
if (firstLine) showLine(firstLine);
else sourceView.draw?.();
