// The bars of the rows that match. A click on one keeps only its rows.

import { ask } from "./api.js";
import { $, button, counted, element, percent, text, whenPlayerIsClosed } from "./dom.js";
import { addCondition, offerClasses } from "./filters.js";
import { whenPageIsComplete } from "./grid.js";
import { filterBy, filterOf } from "./view.js";

const FEW_CLASSES = 10;
// Nobody has asked for the bars, so they do not go on reading a large pack, perhaps at a price, unbidden.
const UNASKED_MILLISECONDS = 30_000;

let showsAllClasses = false;

export async function showCharts(view, signal) {
  $("charts").ariaBusy = "true";
  $("count-on").hidden = $("counting").hidden = true;
  let allowedMilliseconds = UNASKED_MILLISECONDS;
  for (;;) {
    const asked = performance.now();
    const summary = await ask("bars", filterOf(view), signal);
    allowedMilliseconds -= performance.now() - asked;
    offerClasses(summary.classes.map(({ name }) => name).filter((name) => name !== null));
    const isDone = summary.scanned === summary.total;
    if (isDone || !$("charts").matches(":active")) draw(summary); // a bar that is replaced loses its click
    if (isDone) return;
    if (allowedMilliseconds < 0) {
      await countOnIsClicked();
      allowedMilliseconds = Infinity;
    }
    // Counting slows the server, so the matches and their pictures come first.
    await whenPageIsComplete();
    await whenPlayerIsClosed();
  }
}

export function showChartsError(message) {
  $("charts").replaceChildren(element("p", "faint", `No bars: ${message}`));
  $("charts").ariaBusy = "false";
}

async function countOnIsClicked() {
  $("count-on").hidden = false;
  await new Promise((resume) => ($("count-on").onclick = resume));
  $("count-on").hidden = true;
}

function draw(summary) {
  const { scanned, total, fields_left_out: fieldsLeftOut } = summary;
  $("counting").hidden = scanned === total;
  $("counting").textContent = `These bars count the first ${counted(scanned, "row")} (${percent(scanned, total)}).`;
  const charts = summary.charts.map(({ title, bars }) => chart(title, bars, ({ where }) => addCondition(where)));
  if (summary.classes.some(({ name }) => name !== null)) charts.unshift(classChart(summary));
  if (fieldsLeftOut) charts.push(element("p", "faint", `No bars for ${counted(fieldsLeftOut, "more field")}.`));
  $("charts").replaceChildren(...charts);
  $("charts").ariaBusy = "false";
}

function classChart(summary) {
  const { classes } = summary;
  const shown = showsAllClasses ? classes : classes.slice(0, FEW_CLASSES);
  const choose = ({ name }) => (name === null ? addCondition("label < 0") : filterBy({ label: name }));
  const section = chart("Classes", shown, choose);
  if (classes.length > FEW_CLASSES) {
    const toggle = () => {
      showsAllClasses = !showsAllClasses;
      draw(summary);
    };
    const title = showsAllClasses ? "Show fewer" : `Show ${(classes.length - FEW_CLASSES).toLocaleString("en")} more`;
    section.append(button("link", toggle, title));
  }
  return section;
}

function chart(title, bars, choose) {
  const most = Math.max(...bars.map(({ count }) => count));
  const buttons = bars.map((bar) => {
    const name = text("span", "name", bar.name ?? "(no class)");
    const parts = [name, element("span", "count", bar.count.toLocaleString("en"))];
    const made = Object.assign(button("bar", () => choose(bar), ...parts), { disabled: !bar.count });
    made.style.setProperty("--share", `${(100 * bar.count) / most}%`);
    return made;
  });
  const section = element("section", "", text("h2", "", title), element("div", "bars", ...buttons));
  section.dataset.title = title;
  return section;
}
