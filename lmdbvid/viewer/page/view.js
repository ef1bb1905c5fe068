// All that the page shows is in its URL, so that a reload, Back and a copied link give the same view.

// `split` is null for the one that training reads, and empty for every item.
const DEFAULTS = { split: null, find: "", label: "", sort: "", order: "ascending", start: "0", row: "", frame: "" };

export const NO_FILTERS = { find: "", label: "", where: [] };

let trainingSplit = "";
let draw = () => {};

export function watchView(pack, onChange) {
  trainingSplit = pack.training_split;
  draw = window.onpopstate = onChange;
}

export function currentView() {
  const given = new URLSearchParams(location.search);
  const view = { where: given.getAll("where") };
  for (const [name, usual] of Object.entries(DEFAULTS)) view[name] = given.get(name) ?? usual;
  view.split ??= trainingSplit;
  return view;
}

export function linkTo(changes) {
  const view = { ...currentView(), ...changes };
  const parameters = new URLSearchParams();
  for (const [name, usual] of Object.entries({ ...DEFAULTS, split: trainingSplit })) {
    if (String(view[name]) !== usual) parameters.set(name, view[name]);
  }
  for (const condition of view.where) parameters.append("where", condition);
  return `${location.pathname}?${parameters}`.replace(/\?$/, "");
}

// With `replace`, Back passes over the view that this leaves.
export function go(changes, { replace = false } = {}) {
  const link = linkTo(changes);
  if (link === location.pathname + location.search) return;
  history[replace ? "replaceState" : "pushState"](null, "", link);
  draw();
}

export function filterBy(changes, options = {}) {
  go({ ...changes, start: 0 }, options);
}

// These two are as the server takes them.

export function filterOf({ split, find, label, where }) {
  return { split, find, label, where: JSON.stringify(where) };
}

export function pageOf(view) {
  return { ...filterOf(view), sort: view.sort, order: view.order, start: view.start };
}
