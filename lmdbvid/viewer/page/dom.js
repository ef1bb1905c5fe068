// Users' text only ever becomes text nodes, and never markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// For users' text, which runs in the direction of its own script.
export function text(tag, className, ...children) {
  return Object.assign(element(tag, className, ...children), { dir: "auto" });
}

export function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
}

export function counted(count, one, several = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : several}`;
}

export function percent(part, whole) {
  return `${Math.floor((100 * part) / whole)}%`;
}

// What lies behind the player can wait, so that playing has the server to itself.
export async function whenPlayerIsClosed() {
  if ($("player").open) await new Promise((resume) => $("player").addEventListener("close", resume, { once: true }));
}

// Work that newer work of its kind replaces. `restart()` aborts the signal that it gave before.
export class Latest {
  #controller = new AbortController();

  restart() {
    this.#controller.abort();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }
}
