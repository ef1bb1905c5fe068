// What is not among the rows: files that were skipped, and what a split's list did not match.

import { ask, unlessAborted } from "./api.js";
import { $, button, element, text } from "./dom.js";

const TITLES = {
  rows_without_file: "Rows without a file",
  files_without_row: "Files without a row",
  skipped: "Skipped files",
};

export function showLeftOut(split, signal) {
  $("left-out").replaceChildren(...Object.keys(TITLES).map((kind) => list(kind, split, signal)));
}

function list(kind, split, signal) {
  const heading = element("summary", "", TITLES[kind]);
  const entries = element("dl");
  const more = button("more", load, "More");
  const section = Object.assign(element("details", "", heading, entries, more), { id: kind, hidden: true });
  let start = 0;

  async function load() {
    more.disabled = true; // a second click would ask for the same entries
    try {
      const answer = await ask("left_out", { kind, ...split, start }, signal);
      entries.append(...answer.entries.flatMap(([name, why]) => [text("dt", "", name), element("dd", "", why)]));
      start += answer.entries.length;
      heading.textContent = `${TITLES[kind]}: ${answer.total.toLocaleString("en")}`;
      section.hidden = !answer.total;
      more.hidden = start >= answer.total;
    } catch (error) {
      unlessAborted((message) => {
        entries.append(element("dd", "error", message));
        section.hidden = false;
      })(error);
    }
    more.disabled = false;
  }

  load();
  return section;
}
