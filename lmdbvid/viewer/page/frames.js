// The frames of one clip that have come from the server. It keeps the latest, up to a limit.

import { ask } from "./api.js";

const MAX_CHARACTERS = 150e6; // of data URLs
const MAX_FRAMES = 3000;

// A frame has its `index`, its `start` and `end` in seconds, and `streams`, each with its `picture`.
export class Frames {
  #byIndex = new Map();
  #characters = 0;
  #clip;
  #signal;

  // `clip` is as `clipOf` gives it.
  constructor(clip, signal) {
    this.#clip = clip;
    this.#signal = signal;
  }

  get(index) {
    return this.#byIndex.get(index);
  }

  at(seconds) {
    for (const frame of this.#byIndex.values()) {
      if (frame.start <= seconds && seconds < frame.end) return frame;
    }
    return undefined;
  }

  // `from` has the `first` frame, or the `seconds` at which that is on screen.
  async load(from, count) {
    const { first, times, streams } = await ask("frames", { ...this.#clip, ...from, count }, this.#signal);
    const frames = times.slice(1).map((end, place) => ({
      index: first + place,
      start: times[place],
      end,
      streams: streams.map(({ pictures, ...about }) => ({ ...about, picture: pictures[place] ?? "" })),
    }));
    for (const frame of frames) this.#keep(frame);
    return frames;
  }

  #keep(frame) {
    this.#drop(frame.index);
    this.#byIndex.set(frame.index, frame);
    this.#characters += charactersOf(frame);
    for (const oldest of this.#byIndex.keys()) {
      if (this.#characters <= MAX_CHARACTERS && this.#byIndex.size <= MAX_FRAMES) break;
      this.#drop(oldest);
    }
  }

  #drop(index) {
    if (this.#byIndex.has(index)) this.#characters -= charactersOf(this.#byIndex.get(index));
    this.#byIndex.delete(index);
  }
}

function charactersOf(frame) {
  return frame.streams.reduce((sum, { picture }) => sum + picture.length, 0);
}
