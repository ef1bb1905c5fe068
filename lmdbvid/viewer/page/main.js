// Draws the view that the URL names, and again each part whose share of the URL has changed.

import { ask, connection, openPack, unlessAborted } from "./api.js";
import { showCharts, showChartsError } from "./charts.js";
import { $, Latest } from "./dom.js";
import { offerChoices, offerPack, showFilters } from "./filters.js";
import { showPage, showPageError } from "./grid.js";
import { showLeftOut } from "./left_out.js";
import { showPlayer, showPlayerError } from "./player.js";
import { clipOf, currentView, filterOf, pageOf, splitOf, watchView } from "./view.js";

const HEARTBEAT_MILLISECONDS = 2000;
const LOST = "The server has stopped. Start `lmdbvid view` again with --port PORT, and this page carries on.";

class Part {
  #work = new Latest();
  #drawn = null;

  constructor(dependsOn, show, showError) {
    Object.assign(this, { dependsOn, show, showError });
  }

  draw(view) {
    const wanted = JSON.stringify(this.dependsOn(view));
    if (wanted === this.#drawn) return;
    this.#drawn = wanted;
    this.show(view, this.#work.restart()).catch(unlessAborted(this.showError));
  }

  forget() {
    this.#drawn = null;
    this.#work.restart();
  }
}

async function showSplit(view, signal) {
  showLeftOut(splitOf(view), signal);
  await offerChoices(splitOf(view), signal);
}

const parts = [
  new Part(clipOf, showPlayer, showPlayerError),
  new Part(pageOf, showPage, showPageError),
  new Part(splitOf, showSplit, showPageError),
  new Part(filterOf, showCharts, showChartsError),
];

let openedAt = "";
let state = "closed"; // or "opening", "open" or "lost"

function draw() {
  if (state !== "open") return;
  const view = currentView();
  if (view.at !== openedAt) {
    open(); // another version has other splits
    return;
  }
  showFilters(view);
  for (const part of parts) part.draw(view);
}

function showTrouble(message) {
  Object.assign($("trouble"), { hidden: !message, textContent: message });
  $("main").inert = Boolean(message);
  if (message && $("player").open) showPlayerError(message);
}

async function open() {
  if (state === "opening") return;
  state = "opening";
  for (const part of parts) part.forget();
  try {
    openedAt = currentView().at;
    const pack = await openPack(openedAt);
    state = "open";
    showTrouble("");
    document.title = $("path").textContent = pack.path;
    offerPack(pack);
    watchView(pack, draw);
    draw();
  } catch (error) {
    if (state === "opening") state = "closed";
    unlessAborted(showTrouble)(error);
  }
}

connection.addEventListener("changed", open);
connection.addEventListener("lost", () => {
  state = "lost";
  showTrouble(LOST.replace("PORT", location.port));
});
setInterval(() => {
  if (state === "lost") open();
  else if (state === "open" && !document.hidden) ask("alive").catch(unlessAborted(showTrouble));
}, HEARTBEAT_MILLISECONDS);
open();
