// The controls that choose rows, and a chip for each filter that is set.

import { ask } from "./api.js";
import { $, button, counted } from "./dom.js";
import { NO_FILTERS, currentView, filterBy, go } from "./view.js";

const TYPING_PAUSE_MILLISECONDS = 300;
const SIGNS = { ">=": "\u2265", "<=": "\u2264" };
const byName = new Intl.Collator(undefined, { numeric: true });

const classNames = new Map(); // by label
let classesLeftOut = 0;
let typingTimer = null;
let isTyping = false; // one search is one step of the history, however slowly it is typed

export function offerSplits(pack) {
  const title = (name) => (name === pack.training_split ? `${name} (training reads this)` : name);
  const splits = pack.splits.map((name) => new Option(title(name), name));
  $("split").replaceChildren(...splits, new Option("every item", ""));
}

export async function offerChoices(split, signal) {
  const choices = await ask("choices", { split }, signal);
  const options = () => choices.columns.map((name) => new Option(name, name));
  $("column").replaceChildren(...options());
  $("sort").replaceChildren(new Option("row", ""), ...options());
  classNames.clear();
  classesLeftOut = choices.classes_left_out;
  $("label").replaceChildren();
  offerClasses(choices.classes);
}

// Classes without a name become known only as their rows are counted.
export function offerClasses(classes) {
  if ($("label").length && classes.every(({ label }) => classNames.has(label))) return;
  for (const { label, name } of classes) classNames.set(label, name);
  const sorted = [...classNames].sort(([, one], [, other]) => byName.compare(one, other));
  $("label").replaceChildren(new Option("all", ""), ...sorted.map(([label, name]) => new Option(name, label)));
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
  const chips = view.where.map((condition) =>
    chip(readable(condition), { where: view.where.filter((other) => other !== condition) }),
  );
  if (view.label) chips.unshift(chip(classNames.get(view.label) ?? `class ${view.label}`, { label: "" }));
  if (view.find) chips.unshift(chip(view.find, { find: "" }));
  $("chips").replaceChildren(...chips);
}

export function addConditions(conditions) {
  filterBy({ where: [...new Set([...currentView().where, ...conditions])] });
}

function chip(text, without) {
  return Object.assign(button("", () => filterBy(without), text), { title: "Remove this filter" });
}

function readable(condition) {
  return condition.replace(/ = none$/, " has no value").replace(/[<>]=(?= \S+$)/, (sign) => SIGNS[sign]);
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
  go({ ...NO_FILTERS, find: currentView().find, split: $("split").value, sort: "", order: "ascending", start: 0 });
};
$("label").onchange = () => filterBy({ label: $("label").value });
$("sort").onchange = () => filterBy({ sort: $("sort").value });
$("order").onclick = () => filterBy({ order: currentView().order === "descending" ? "ascending" : "descending" });
$("comparison").onchange = () => ($("value").hidden = $("value").disabled = $("comparison").value === "none");
$("condition").onsubmit = (event) => {
  event.preventDefault();
  const test = $("comparison").value === "none" ? "= none" : `${$("comparison").value} ${$("value").value}`;
  addConditions([`${$("column").value} ${test}`]);
  $("value").value = "";
};
