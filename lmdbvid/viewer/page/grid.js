// The page of cards, with its count and the way to other pages.

import { ask, unlessAborted } from "./api.js";
import { $, Latest, counted, element, percent, text, whenPlayerIsClosed } from "./dom.js";
import { NO_CLIP, currentView, go, linkTo, listOf, pageOf, splitOf } from "./view.js";

// A browser has six connections to a server, and searches and the player need some.
const THUMBNAILS_AT_ONCE = 3;

const loading = new Latest();
let page = null; // the server's last answer, with its `start`
let searched = Promise.resolve();
let thumbnailsLoaded = Promise.resolve();

export async function whenPageIsComplete() {
  await Promise.allSettled([searched]);
  await thumbnailsLoaded;
}

export function showPage(view, signal) {
  searched = search(view, signal);
  return searched;
}

// A long search shows what it has found so far.
async function search(view, signal) {
  loading.restart();
  page = null;
  $("grid").ariaBusy = "true";
  const cards = new Map(); // by row, so that a card outlasts the answers of one search
  let shownRows = null;
  do {
    page = { ...(await ask("rows", pageOf(view), signal)), start: Number(view.start) };
    showCount(view);
    const rows = `${page.rows.map((row) => row.row_id)}` || emptyText();
    if (rows !== shownRows) showCards(view, cards);
    shownRows = rows;
  } while (page.scanned < page.total);
}

export function showPageError(message) {
  page = null;
  const startAgain = Object.assign(element("a", "", "Start again"), { href: location.pathname });
  $("grid").replaceChildren(element("p", "", element("span", "error", message), " ", startAgain));
  $("grid").ariaBusy = "false";
  $("status").textContent = "";
  $("keep").hidden = true;
  $("previous").disabled = $("next").disabled = $("progress").hidden = $("next-below").hidden = true;
}

function showCount(view) {
  const { matches, total, scanned, start, command } = page;
  const isFiltered = view.find || view.label || view.where.length;
  let status = counted(total, "row");
  if (isFiltered) status = `${counted(matches, "match", "matches")} in ${status}`;
  if (scanned < total) status += ` (${percent(scanned, total)} ${view.sort ? "sorted" : "searched"} so far)`;
  $("status").textContent = status;
  $("keep").hidden = !command;
  if ($("command").textContent !== command) $("command").textContent = command; // or it could not be selected
  Object.assign($("progress"), { hidden: scanned === total, max: total || 1, value: scanned });
  if (document.activeElement !== $("jump")) $("jump").value = start;
  $("previous").disabled = start === 0;
  $("next").disabled = $("next-below").hidden = start + page.page_rows >= matches;
}

function emptyText() {
  if (page.scanned < page.total) return "Searching\u2026";
  if (page.matches) return `The list ends at ${(page.matches - 1).toLocaleString("en")}.`;
  return page.total ? "Nothing matches." : "There are no rows.";
}

function showCards(view, cards) {
  for (const row of page.rows) {
    if (!cards.has(row.row_id)) cards.set(row.row_id, card(row));
  }
  const shown = page.rows.map((row) => cards.get(row.row_id));
  $("grid").replaceChildren(...(shown.length ? shown : [element("p", "", emptyText())]));
  $("grid").ariaBusy = "false";
  const waiting = shown.filter((one) => !one.querySelector("img, .error"));
  const signal = loading.restart();
  const loadInTurn = async () => {
    while (waiting.length && !signal.aborted) await loadThumbnails(waiting.shift(), splitOf(view), signal);
  };
  thumbnailsLoaded = Promise.all(Array.from({ length: THUMBNAILS_AT_ONCE }, loadInTurn));
}

function card(row) {
  const link = element("a", "card", element("div", "thumbnails"), marked("key", row.key));
  link.dataset.rowId = row.row_id;
  if (row.error) {
    link.append(element("span", "error", row.error));
    return link;
  }
  const labels = row.labels.map((name) => marked("label", name));
  link.append(element("span", "labels", ...labels, ...row.numbers.map((value) => element("span", "number", value))));
  if (row.field) link.append(text("span", "field faint", row.field));
  if (row.caption.join("")) link.append(marked("caption", row.caption));
  link.append(element("span", "facts faint", row.facts));
  const clip = { ...NO_CLIP, row_id: row.row_id };
  link.href = linkTo(clip);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens in a new tab
    event.preventDefault();
    go(clip);
  };
  return link;
}

// Every second part is what the search has found.
function marked(className, parts) {
  return text("span", className, ...parts.map((part, place) => (place % 2 ? element("mark", "", part) : part)));
}

async function loadThumbnails(link, split, signal) {
  await whenPlayerIsClosed();
  try {
    const { thumbnails } = await ask("thumbnails", { ...split, row_id: link.dataset.rowId }, signal);
    const images = thumbnails.map((src) => Object.assign(element("img"), { src, alt: "" }));
    link.querySelector(".thumbnails").replaceChildren(...images);
  } catch (error) {
    unlessAborted((message) => link.append(element("span", "error", message)))(error);
  }
}

// Opens the "next" or the "previous" match, and turns to its page. The open row need not be listed.
export async function openNeighbour(way) {
  const view = currentView();
  let found;
  do {
    found = await ask("neighbour", { ...listOf(view), row_id: view.row_id, way });
    if (currentView().row_id !== view.row_id) return;
  } while (found.scanned < found.total);
  if (found.row_id === null) return;
  const pagesOn = Math.floor((found.place - Number(view.start)) / found.page_rows);
  const start = Math.max(0, Number(view.start) + pagesOn * found.page_rows);
  go({ ...NO_CLIP, start, row_id: found.row_id }, { replace: true });
}

function turnTo(start) {
  go({ start: Math.max(0, start) });
  scrollTo(0, 0);
}

// From past the end, Previous gives the last page.
$("previous").onclick = () => page && turnTo(Math.min(page.start, page.matches) - page.page_rows);
$("next").onclick = $("next-below").onclick = () => page && turnTo(page.start + page.page_rows);
$("jump").onchange = () => turnTo(Math.min(Math.floor($("jump").value), Number.MAX_SAFE_INTEGER));
