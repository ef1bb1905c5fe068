// Which frame is on screen, and which to fetch next. The clock decides: a frame that comes late is passed over.

import { unlessAborted } from "./api.js";

const FRAMES_PER_REQUEST = 15;
const FRAMES_AHEAD = 60;

// It has one request on its way at most, so a dragged slider skips the places that it has already left.
export class Playback {
  #frames;
  #clip;
  #listener;
  #shown = null;
  #wanted = 0; // the frame to show while paused, and to start from
  #isPlaying = false;
  #origin = null; // a time in the clip, and when it was; null until playing has its first frames
  #speed = 1;
  #isLoading = false;
  #latencySeconds = 0;
  #animation = null;
  #droppedFrames = 0;

  // `clip` has `frames` and `seconds`. `listener` has show(frame, droppedFrames) and fail(message).
  constructor(frames, clip, listener) {
    this.#frames = frames;
    this.#clip = clip;
    this.#listener = listener;
  }

  get isPlaying() {
    return this.#isPlaying;
  }

  get index() {
    return this.#wanted;
  }

  // Seconds into the clip, which loops. Null unless the clock runs.
  get seconds() {
    if (!this.#origin) return null;
    const elapsed = (this.#speed * (performance.now() - this.#origin.milliseconds)) / 1000;
    return (this.#origin.seconds + elapsed) % this.#clip.seconds;
  }

  set speed(speed) {
    if (this.#origin) this.#origin = { seconds: this.seconds, milliseconds: performance.now() };
    this.#speed = speed;
  }

  play() {
    this.#isPlaying = true;
    this.#droppedFrames = 0;
    this.#tick();
  }

  stop() {
    this.#isPlaying = false;
    this.#origin = null;
    cancelAnimationFrame(this.#animation);
  }

  pauseAt(index) {
    this.stop();
    this.#wanted = Math.max(0, Math.min(index, this.#clip.frames - 1));
    this.#update();
  }

  #tick() {
    cancelAnimationFrame(this.#animation);
    this.#animation = requestAnimationFrame(() => this.#tick());
    this.#update();
  }

  #update() {
    if (this.#origin) {
      this.#followClock();
      return;
    }
    const frame = this.#frames.get(this.#wanted);
    if (!frame) {
      this.#load({ first: this.#wanted }, this.#isPlaying ? FRAMES_PER_REQUEST : 1);
      return;
    }
    this.#show(frame);
    if (!this.#isPlaying) return;
    const next = (frame.index + 1) % this.#clip.frames;
    if (this.#frames.get(next)) this.#origin = { seconds: frame.start, milliseconds: performance.now() };
    else this.#load({ first: next }, FRAMES_PER_REQUEST);
  }

  #followClock() {
    const now = this.seconds;
    const frame = this.#frames.at(now);
    if (frame) {
      this.#show(frame);
      this.#loadAfter(frame);
      return;
    }
    // We are behind, so ask for what will be due when the answer comes.
    const due = (now + this.#speed * this.#latencySeconds) % this.#clip.seconds;
    const coming = this.#frames.at(due);
    if (coming) this.#loadAfter(coming);
    // If that needs nothing, the last answer may only have been unusually late, so try for the present.
    this.#load({ seconds: coming ? now : due }, FRAMES_PER_REQUEST);
  }

  #loadAfter(frame) {
    for (let ahead = 1; ahead <= FRAMES_AHEAD; ahead++) {
      const first = (frame.index + ahead) % this.#clip.frames;
      if (!this.#frames.get(first)) {
        this.#load({ first }, FRAMES_PER_REQUEST);
        return;
      }
    }
  }

  async #load(from, count) {
    if (this.#isLoading) return;
    this.#isLoading = true;
    const asked = performance.now();
    let loaded;
    try {
      loaded = await this.#frames.load(from, count);
    } catch (error) {
      this.stop();
      unlessAborted(this.#listener.fail)(error);
      return;
    } finally {
      this.#isLoading = false;
    }
    this.#latencySeconds = (performance.now() - asked) / 1000;
    const last = loaded.at(-1);
    // Something newer than the picture on screen is better than a frozen one.
    if (!this.#isPlaying && count === 1) this.#show(last);
    else if (this.#origin && this.#hasJustMissed(last)) this.#show(last);
    this.#update();
  }

  #hasJustMissed(frame) {
    const now = this.seconds;
    return this.#shown.index < frame.index && frame.end <= now && !this.#frames.at(now);
  }

  #show(frame) {
    if (frame === this.#shown) return;
    if (this.#origin) {
      this.#droppedFrames += (frame.index - this.#shown.index - 1 + this.#clip.frames) % this.#clip.frames;
      this.#wanted = frame.index;
    }
    this.#shown = frame;
    this.#listener.show(frame, this.#droppedFrames);
  }
}
