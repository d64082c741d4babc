// Keeps what the page shows up to date. A view is a function of its data, and any change draws the whole page again.

import { ApiError, link } from './api.js';

/**
 * @typedef {import('../vendor/preact.js').ComponentChildren} Content
 * @typedef {(query: URLSearchParams, signal: AbortSignal) => () => Content} View
 *   Starts to load what the address asks for, until `signal`, and returns what draws it.
 */

/**
 * @template T
 * @typedef {{ value?: T, error?: Error, refresh: () => Promise<void> }} Watched
 */

/** A failed load is tried again this soon, however seldom it is otherwise made. */
const RETRY_MS = 1000;

export const changes = new EventTarget();
export const redraw = () => void changes.dispatchEvent(new Event('change'));

/**
 * Loads now, and again `pauseMs` after each answer. It rests while the tab is hidden.
 * @template T
 * @param {AbortSignal} signal
 * @param {number | ((value: T | undefined) => number)} pauseMs
 * @param {(earlier: T | undefined) => Promise<T>} load
 * @returns {Watched<T>}
 */
export function watch(signal, pauseMs, load) {
  let [turns, timer] = [0, 0];
  /** @type {Watched<T>} */
  const watched = {
    async refresh() {
      const turn = ++turns;
      clearTimeout(timer);
      if (signal.aborted) return;
      if (!link.wantsToken && (!document.hidden || turn === 1)) {
        const outcome = await load(watched.value).then((value) => ({ value, error: undefined }), (error) => ({ error }));
        if (turn !== turns || signal.aborted) return;
        Object.assign(watched, outcome);
        redraw();
      }
      const pause = typeof pauseMs === 'number' ? pauseMs : pauseMs(watched.value);
      timer = window.setTimeout(watched.refresh, watched.error ? Math.min(pause, RETRY_MS) : pause);
    },
  };
  watched.refresh();
  return watched;
}

/** An error that may pass is shown until so many requests have gone well since. */
const RECOVERED_ANSWERS = 10;

/** What a group of buttons does: one thing at a time, with its error kept for the user. */
export class Action {
  isBusy = false;
  /** @type {{ error: Error, answers: number } | undefined} */
  #failure;

  get error() {
    const { error, answers = 0 } = this.#failure ?? {};
    const mayPass = error instanceof ApiError && [0, 429, 503].includes(error.status);
    return mayPass && link.answers >= answers + RECOVERED_ANSWERS ? undefined : error;
  }

  /** @param {() => Promise<unknown>} work */
  async run(work) {
    if (this.isBusy) return;
    [this.isBusy, this.#failure] = [true, undefined];
    redraw();
    await work().catch((error) => (this.#failure = { error, answers: link.answers }));
    this.isBusy = false;
    redraw();
  }
}
