// The page of cards, with its count and the way to other pages.

import { ask, unlessAborted } from "./api.js";
import { $, Latest, counted, element, percent, whenPlayerIsClosed } from "./dom.js";
import { currentView, go, linkTo, pageOf } from "./view.js";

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
    const rows = `${page.rows.map(({ row }) => row)}` || emptyText();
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
  $("previous").disabled = $("next").disabled = $("progress").hidden = $("next-below").hidden = true;
}

function showCount(view) {
  const { matches, listed, total, scanned, damaged, start } = page;
  const isFiltered = view.find || view.label || view.where.length;
  let text = counted(total, "row");
  if (isFiltered) text = `${counted(matches, "match", "matches")} in ${text}`;
  if (scanned < total) text += ` (${percent(scanned, total)} ${view.sort ? "sorted" : "searched"} so far)`;
  if (listed < matches) text += `. Sorting lists the first ${listed.toLocaleString("en")}`;
  if (damaged) text += `. ${counted(damaged, "row")} left out, near damaged data: run lmdbvid verify`;
  $("status").textContent = text;
  Object.assign($("progress"), { hidden: scanned === total, max: total || 1, value: scanned });
  if (document.activeElement !== $("jump")) $("jump").value = start;
  $("previous").disabled = start === 0;
  $("next").disabled = $("next-below").hidden = start + page.page_rows >= listed;
}

function emptyText() {
  if (page.scanned < page.total) return "Searching\u2026";
  if (page.listed) return `The list ends at ${(page.listed - 1).toLocaleString("en")}.`;
  return page.total ? "Nothing matches." : "There are no rows.";
}

function showCards(view, cards) {
  for (const row of page.rows) {
    if (!cards.has(row.row)) cards.set(row.row, card(row, view.find));
  }
  const shown = page.rows.map(({ row }) => cards.get(row));
  $("grid").replaceChildren(...(shown.length ? shown : [element("p", "", emptyText())]));
  $("grid").ariaBusy = "false";
  const waiting = shown.filter((one) => !one.querySelector("img, .error"));
  const signal = loading.restart();
  const loadInTurn = async () => {
    while (waiting.length && !signal.aborted) await loadThumbnails(waiting.shift(), view.split, signal);
  };
  thumbnailsLoaded = Promise.all(Array.from({ length: THUMBNAILS_AT_ONCE }, loadInTurn));
}

function card(row, find) {
  const link = element("a", "card", element("div", "thumbnails"), element("span", "key", ...marked(row.key, find)));
  link.dataset.row = row.row;
  if (row.error) {
    link.append(element("span", "error", row.error));
    return link;
  }
  const labels = row.labels.map((name) => element("span", "label", ...marked(name, find)));
  const numbers = [...new Set(row.numbers)].map((text) => element("span", "number", text));
  link.append(element("span", "labels", ...labels, ...numbers));
  if (row.caption) link.append(element("span", "caption", ...marked(row.caption, find)));
  link.append(element("span", "facts faint", row.facts));
  link.href = linkTo({ row: row.row, frame: "" });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens in a new tab
    event.preventDefault();
    go({ row: row.row, frame: "" });
  };
  return link;
}

// The text, with each word of the search marked.
function marked(text, find) {
  const words = find.normalize("NFKC").match(/[^\s"]+/g);
  if (!words) return [text];
  const literals = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const parts = text.normalize("NFC").split(new RegExp(`(${literals.join("|")})`, "iu"));
  return parts.map((part, place) => (place % 2 ? element("mark", "", part) : part));
}

async function loadThumbnails(link, split, signal) {
  await whenPlayerIsClosed();
  try {
    const { thumbnails } = await ask("frames", { split, row: link.dataset.row }, signal);
    const images = thumbnails.map((src) => Object.assign(element("img"), { src, alt: "" }));
    link.querySelector(".thumbnails").replaceChildren(...images);
  } catch (error) {
    unlessAborted((message) => link.append(element("span", "error", message)))(error);
  }
}

// Opens the match before or after the open one, which may be on another page.
export async function openNeighbour(step) {
  const view = currentView();
  const place = page?.rows.findIndex(({ row }) => String(row) === view.row) ?? -1;
  if (place < 0) return;
  let { rows, start } = page;
  const wanted = start + place + step;
  if (wanted < 0 || wanted >= page.listed) return;
  if (!rows[wanted - start]) {
    start = Math.max(0, start + step * page.page_rows);
    ({ rows } = await ask("rows", pageOf({ ...view, start })));
  }
  if (currentView().row === view.row) go({ start, row: rows[wanted - start].row, frame: "" }, { replace: true });
}

function turnTo(start) {
  go({ start: Math.max(0, start) });
  scrollTo(0, 0);
}

// From past the end, Previous gives the last page.
$("previous").onclick = () => page && turnTo(Math.min(page.start, page.listed) - page.page_rows);
$("next").onclick = $("next-below").onclick = () => page && turnTo(page.start + page.page_rows);
$("jump").onchange = () => turnTo(Math.min(Math.floor($("jump").value), Number.MAX_SAFE_INTEGER));
