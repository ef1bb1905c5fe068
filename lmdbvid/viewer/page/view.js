// All that the page shows is in its URL, so that a reload, Back and a copied link give the same view.

// `split` is null for the one that the page opens on, and empty for every item. `frame` counts in the whole video.
const DEFAULTS = {
  at: "", split: null, find: "", label: "", sort: "", order: "ascending", start: "0", row_id: "", medium: "", frame: "",
};

export const NO_CLIP = { row_id: "", medium: "", frame: "" };
export const NO_FILTERS = { find: "", label: "", where: [] };

let firstSplit = "";
let draw = () => {};

export function watchView(pack, onChange) {
  firstSplit = pack.first_split;
  draw = window.onpopstate = onChange;
}

export function currentView() {
  const given = new URLSearchParams(location.search);
  const view = { where: given.getAll("where") };
  for (const [name, usual] of Object.entries(DEFAULTS)) view[name] = given.get(name) ?? usual;
  view.split ??= firstSplit;
  return view;
}

export function linkTo(changes) {
  const view = { ...currentView(), ...changes };
  const parameters = new URLSearchParams();
  for (const [name, usual] of Object.entries({ ...DEFAULTS, split: firstSplit })) {
    const maySplitDiffer = name === "split" && view.at; // each version has its own first split
    if (String(view[name]) !== usual || maySplitDiffer) parameters.set(name, view[name]);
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

// Another list starts at its top.
export function filterBy(changes, options = {}) {
  go({ ...changes, start: 0 }, options);
  scrollTo(0, 0);
}

// These are as the server takes them.

export function splitOf({ at, split }) {
  return { at, split };
}

export function filterOf(view) {
  return { ...splitOf(view), find: view.find, label: view.label, where: JSON.stringify(view.where) };
}

export function listOf(view) {
  return { ...filterOf(view), sort: view.sort, order: view.order };
}

export function pageOf(view) {
  return { ...listOf(view), start: view.start };
}

export function clipOf(view) {
  return { ...splitOf(view), row_id: view.row_id, medium: view.medium };
}
