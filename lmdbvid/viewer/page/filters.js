// The controls that choose rows, and a chip for each filter that is set.

import { ask, unlessAborted } from "./api.js";
import { $, button, counted, text } from "./dom.js";
import { NO_FILTERS, currentView, filterBy, splitOf } from "./view.js";

const TYPING_PAUSE_MILLISECONDS = 300;
const byName = new Intl.Collator(undefined, { numeric: true });

const classNames = new Set();
let versions = [];
let classesLeftOut = 0;
let typingTimer = null;
let isTyping = false; // one search is one step of the history, however slowly it is typed

export function offerPack(pack) {
  $("split").replaceChildren(...pack.splits.map((name) => new Option(name, name)), new Option("every item", ""));
  const title = ({ number, tags, summary }) => `${[number, ...tags].join(", ")}: ${summary}`;
  versions = pack.versions;
  $("at").replaceChildren(...versions.map((version) => new Option(title(version), version.number)));
  $("at").value = pack.version;
}

export async function offerChoices(split, signal) {
  const choices = await ask("choices", split, signal);
  $("sort").replaceChildren(new Option("row", ""), ...choices.columns.map((name) => new Option(name, name)));
  $("where").title = `A condition in SQL, as for lmdbvid select. The columns are ${choices.columns.join(", ")}.`;
  classNames.clear();
  classesLeftOut = choices.classes_left_out;
  $("label").replaceChildren();
  offerClasses(choices.classes);
}

// Classes that have only a number become known as their rows are counted.
export function offerClasses(names) {
  if ($("label").length && names.every((name) => classNames.has(name))) return;
  for (const name of names) classNames.add(name);
  const options = [...classNames].sort(byName.compare).map((name) => new Option(name, name));
  $("label").replaceChildren(new Option("all", ""), ...options);
  if (classesLeftOut) {
    const more = new Option(`Search for any of ${counted(classesLeftOut, "more class", "more classes")}`);
    $("label").append(Object.assign(more, { disabled: true }));
  }
  showFilters(currentView());
}

export function showFilters(view) {
  for (const name of ["split", "label", "sort"]) $(name).value = view[name];
  if (typingTimer === null && $("find").value.trim() !== view.find) $("find").value = view.find;
  $("order").hidden = !view.sort;
  $("order").textContent = view.order === "descending" ? "Highest first" : "Lowest first";
  const chips = view.where.map((sql) => chip(sql, { where: view.where.filter((other) => other !== sql) }));
  if (view.label) chips.unshift(chip(view.label, { label: "" }));
  if (view.find) chips.unshift(chip(view.find, { find: "" }));
  $("chips").replaceChildren(...chips);
}

export function addCondition(sql) {
  filterBy({ where: [...new Set([...currentView().where, sql])] });
}

function chip(filter, without) {
  return Object.assign(button("", () => filterBy(without), text("span", "", filter)), { title: "Remove this filter" });
}

function search() {
  clearTimeout(typingTimer);
  typingTimer = null;
  const find = $("find").value.trim();
  if (find === currentView().find) return;
  filterBy({ find }, { replace: isTyping });
  isTyping = true;
}

$("find").oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(search, TYPING_PAUSE_MILLISECONDS);
};
$("search").onsubmit = (event) => {
  event.preventDefault();
  search();
  isTyping = false;
};
$("find").onblur = () => (isTyping = false);
addEventListener("popstate", () => (isTyping = false));

// Another split has other classes and columns, but the same words may be wanted in it.
$("split").onchange = () => {
  filterBy({ ...NO_FILTERS, find: currentView().find, split: $("split").value, sort: "", order: "ascending" });
};
$("at").onchange = () => {
  const { number, splits } = versions[$("at").selectedIndex];
  const { split } = currentView();
  const lacksSplit = split && !splits.includes(split);
  filterBy({ at: number, ...(lacksSplit && { ...NO_FILTERS, split: "", sort: "" }) });
};
$("label").onchange = () => filterBy({ label: $("label").value });
$("sort").onchange = () => filterBy({ sort: $("sort").value });
$("order").onclick = () => filterBy({ order: currentView().order === "descending" ? "ascending" : "descending" });

// A condition with a mistake stays in its box, to be mended.
$("condition").onsubmit = async (event) => {
  event.preventDefault();
  const sql = $("where").value.trim();
  try {
    await ask("rows", { ...splitOf(currentView()), where: JSON.stringify([sql]) });
  } catch (error) {
    unlessAborted((message) => Object.assign($("mistake"), { hidden: false, textContent: message }))(error);
    return;
  }
  $("where").value = "";
  $("mistake").hidden = true;
  addCondition(sql);
};
$("where").oninput = () => ($("mistake").hidden = true);
