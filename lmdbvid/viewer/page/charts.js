// The bars of the rows that match. A click on one keeps only its rows.

import { ask } from "./api.js";
import { $, button, counted, element, percent, whenPlayerIsClosed } from "./dom.js";
import { addConditions, offerClasses } from "./filters.js";
import { whenPageIsComplete } from "./grid.js";
import { filterBy, filterOf } from "./view.js";

const FEW_CLASSES = 10;
// Nobody has asked for the bars, so they do not go on reading a large pack, perhaps at a price, unbidden.
const UNASKED_MILLISECONDS = 30_000;
const TITLES = { seconds: "Length in seconds", num_frames: "Frames", fps: "Frames a second", short_side: "Short side" };

let showsAllClasses = false;

export async function showCharts(view, signal) {
  $("charts").ariaBusy = "true";
  $("count-on").hidden = $("counting").hidden = true;
  let allowedMilliseconds = UNASKED_MILLISECONDS;
  for (;;) {
    const asked = performance.now();
    const summary = await ask("summary", filterOf(view), signal);
    allowedMilliseconds -= performance.now() - asked;
    offerClasses(summary.classes);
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
  $("charts").replaceChildren(element("p", "error", message));
  $("charts").ariaBusy = "false";
}

async function countOnIsClicked() {
  $("count-on").hidden = false;
  await new Promise((resume) => ($("count-on").onclick = resume));
  $("count-on").hidden = true;
}

function draw(summary) {
  const { scanned, total, damaged, fields_left_out: fieldsLeftOut } = summary;
  const notes = [];
  if (scanned < total) notes.push(`These bars count the first ${counted(scanned, "row")} (${percent(scanned, total)}).`);
  if (damaged) notes.push(`They leave out ${counted(damaged, "row")} near damaged data.`);
  Object.assign($("counting"), { hidden: !notes.length, textContent: notes.join(" ") });
  const charts = summary.histograms.map(({ column, bars }) => {
    const title = Object.hasOwn(TITLES, column) ? TITLES[column] : column;
    return chart(title, column, bars, ({ where }) => addConditions(where));
  });
  if (summary.classes.some(({ label }) => label !== "-1")) charts.unshift(classChart(summary));
  if (fieldsLeftOut) charts.push(element("p", "faint", `No bars for ${counted(fieldsLeftOut, "more field")}.`));
  $("charts").replaceChildren(...charts);
  $("charts").ariaBusy = "false";
}

function classChart(summary) {
  const { classes, classes_left_out: leftOut } = summary;
  const shown = showsAllClasses ? classes : classes.slice(0, FEW_CLASSES);
  const section = chart("Classes", "label", shown, ({ label }) => filterBy({ label }));
  if (showsAllClasses && leftOut) {
    section.append(element("p", "faint", `And ${counted(leftOut, "rarer class", "rarer classes")}.`));
  }
  if (classes.length > FEW_CLASSES) {
    const toggle = () => {
      showsAllClasses = !showsAllClasses;
      draw(summary);
    };
    const text = showsAllClasses ? "Show fewer" : `Show ${(classes.length - FEW_CLASSES).toLocaleString("en")} more`;
    section.append(button("link", toggle, text));
  }
  return section;
}

function chart(title, column, bars, choose) {
  const most = Math.max(...bars.map(({ count }) => count));
  const buttons = bars.map((bar) => {
    const parts = [element("span", "name", bar.name), element("span", "count", bar.count.toLocaleString("en"))];
    const made = Object.assign(button("bar", () => choose(bar), ...parts), { disabled: !bar.count });
    made.style.setProperty("--share", `${(100 * bar.count) / most}%`);
    return made;
  });
  const section = element("section", "", element("h2", "", title), element("div", "bars", ...buttons));
  section.dataset.column = column;
  return section;
}
