// Keys and captions only ever go through textContent, so they stay text.
"use strict";

const $ = (id) => document.getElementById(id);
const CLASS_BARS = 200;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function pairs(list) {
  return list.flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
}

async function ask(what, parameters) {
  const answer = await (await fetch(`${what}?${new URLSearchParams(parameters)}`)).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

addEventListener("unhandledrejection", ({ reason }) => {
  $($("player").open ? "facts" : "status").textContent = reason.message;
});

// The side panel.

function drawBars(id, bars) {
  const most = Math.max(...bars.map(([, count]) => count));
  $(id).replaceChildren(...bars.flatMap(([name, count]) => {
    const bar = element("div");
    bar.style.width = `${(100 * count) / most}%`;
    return [Object.assign(element("span", name), { title: name }), bar, element("span", count.toLocaleString())];
  }));
  if (!bars.length) $(id).textContent = "None";
}

let summary;

async function showSplit() {
  summary = await ask("summary", { split: $("split").value });
  document.title = $("path").textContent = summary.path;
  if ($("split").length === 1) $("split").append(...summary.splits.map((name) => new Option(name, name)));
  const byName = summary.classes.toSorted((a, b) => a[1].localeCompare(b[1], undefined, { numeric: true }));
  $("label").replaceChildren(new Option("all", ""), ...byName.map(([label, name]) => new Option(name, label)));
  drawBars("lengths", summary.lengths);
  drawBars("sizes", summary.sizes);
  const bars = summary.classes.map(([, name, count]) => [name, count]);
  if (bars.length > CLASS_BARS) bars.splice(CLASS_BARS / 2, bars.length - CLASS_BARS, ["...", 0]);
  drawBars("classes", bars);
  await showPage([0]);
}

async function showSkipped(start) {
  const { skipped, next } = await ask("skipped", { start });
  $("skipped").append(...(skipped.length ? pairs(skipped) : ["None"]));
  $("more-skipped").hidden = next === null;
  $("more-skipped").onclick = () => showSkipped(next);
}

// The grid. `starts` are the first rows of the pages so far, the current one last.

let latestPage;

async function showPage(starts) {
  const mine = (latestPage = {});
  const filters = { split: $("split").value, label: $("label").value, find: $("find").value };
  let page = { rows: [], next: starts.at(-1) };
  while (!page.rows.length && page.next !== null) {
    $("status").textContent = `Searching from row ${page.next.toLocaleString()}...`;
    page = await ask("rows", { ...filters, start: page.next });
    if (mine !== latestPage) return;
  }
  $("grid").replaceChildren(...page.rows.map((row) => card(row, filters.split)));
  $("jump").value = starts.at(-1);
  $("status").textContent = `${page.rows.length} shown of ${summary.rows.toLocaleString()} rows`;
  Object.assign($("previous"), { disabled: starts.length < 2, onclick: () => showPage(starts.slice(0, -1)) });
  Object.assign($("next"), { disabled: page.next === null, onclick: () => showPage([...starts, page.next]) });
}

function card(row, split) {
  const picture = Object.assign(element("img"), { alt: "" });
  const caption = row.fields.find(([name]) => /text|caption/.test(name))?.[1] ?? "";
  const button = element("button", "", "card");
  button.append(picture, element("span", row.key, "key"), element("span", row.label, "label"));
  button.append(element("span", row.facts, "facts"), element("span", caption, "caption"));
  if (row.frames) {
    ask("frames", { split, row: row.row }).then(
      ({ pictures }) => (picture.src = pictures[0]),
      (error) => (button.querySelector(".facts").textContent = error.message),
    );
    button.onclick = () => openPlayer(row, split);
  }
  return button;
}

// The player shows the very frames that training gets, a stretch at a time.

let playing;

function openPlayer(row, split) {
  $("key").textContent = row.key;
  $("facts").textContent = [row.label, row.facts].filter(Boolean).join(", ");
  $("fields").replaceChildren(...pairs(row.fields));
  $("stream").replaceChildren(...row.streams.map((name) => new Option(name, name)));
  $("stream").hidden = row.streams.length < 2;
  $("play").hidden = $("seek").hidden = row.frames < 2;
  $("screen").removeAttribute("src");
  const from = (frame, go) => play({ split, row: row.row, stream: $("stream").value }, frame, go);
  $("seek").oninput = () => from(Number($("seek").value), false);
  $("stream").onchange = () => from(0, row.frames > 1);
  $("play").onclick = () => from(Number($("seek").value), $("play").textContent === "Play");
  $("player").showModal();
  from(0, row.frames > 1);
}

async function play(clip, first, go) {
  const mine = (playing = {});
  $("play").textContent = go ? "Pause" : "Play";
  for (let coming = ask("frames", { ...clip, first }); ; ) {
    const { pictures, times, offset, frames } = await coming;
    const following = (first + pictures.length) % frames;
    if (go) coming = ask("frames", { ...clip, first: following });
    for (const [n, picture] of pictures.entries()) {
      if (mine !== playing) return;
      $("screen").src = picture;
      Object.assign($("seek"), { max: frames - 1, value: first + n });
      $("clock").textContent = `frame ${offset + first + n}, ${times[n].toFixed(2)} s`;
      if (!go) return;
      const seconds = times[n + 1] - times[n] || times[n] - times[n - 1] || 0.04;
      await new Promise((resume) => setTimeout(resume, 1000 * seconds));
    }
    first = following;
  }
}

$("close").onclick = () => $("player").close();
$("player").onclose = () => (playing = null);
$("split").onchange = showSplit;
$("label").onchange = () => showPage([0]);
$("jump").onchange = () => showPage([0, Math.max(0, Math.floor($("jump").value))]);
$("filters").onsubmit = (event) => {
  event.preventDefault();
  showPage([0]);
};
showSplit();
showSkipped(0);
