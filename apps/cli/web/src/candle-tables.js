// Reads candles through the ordinary API. Any table of them that is keyed by symbol and start will do. The forming
// candle is the open window of the stage that feeds the table.

import { allStages, get, tablePath, unlessMissing } from './api.js';
import { joinKey } from './format.js';

/**
 * @typedef {{ job: import('./api.js').Job, name: string, path: string, stage: string | undefined }} CandleTable
 * @typedef {{ start: number, end: number, open: number, high: number, low: number, close: number, volume: number,
 *   isClosed: boolean }} Candle
 */

const PRICES = ['open', 'high', 'low', 'close'];
/** Each symbol that is listed costs a request. */
const LISTED_SYMBOLS = 20;
/** Past twice this, the oldest candles are dropped. */
const KEPT_CANDLES = 2000;

/** @param {any} row */
const hasPrices = (row) => PRICES.every((name) => typeof row?.[name] === 'number');

/** @returns {Promise<CandleTable[]>} */
export async function findCandleTables() {
  const stages = await allStages();
  const tables = await Promise.all(stages.filter(({ stage }) => stage.kind === 'table').map(async ({ job, stage }) => {
    const path = tablePath(job, stage.name);
    const [row] = (await unlessMissing(get(path, { limit: 1 })))?.rows ?? [];
    const input = job.metrics.stages.find((other) => other.kind === 'stage' && stage.inputs.includes(other.name));
    const isFit = hasPrices(row) && row.symbol !== undefined && row.window_start !== undefined;
    return isFit ? [{ job, name: stage.name, path, stage: input?.name }] : [];
  }));
  return tables.flat();
}

/** Skips from each symbol's first row to the next symbol's. @param {CandleTable} table */
export async function listSymbols(table) {
  /** @type {string[]} */
  const symbols = [];
  for (;;) {
    const after = symbols.length > 0 ? `${joinKey(symbols.slice(-1))}\x01` : null;
    const [row] = (await get(table.path, { limit: 1, after })).rows;
    if (!row || symbols.length === LISTED_SYMBOLS) return { symbols, hasMore: Boolean(row) };
    symbols.push(`${row.symbol}`);
  }
}

/** @param {any} bounds @param {any} figures @param {boolean} isClosed @returns {Candle} */
function candleOf(bounds, { open, high, low, close, volume }, isClosed) {
  const [start, end] = [bounds.window_start, bounds.window_end].map((time) => new Date(time).getTime());
  return { start, end, open, high, low, close, volume: Number(volume ?? 0), isClosed };
}

/** One symbol's candles. Each update asks only for what is new. */
export class Series {
  /** @type {Map<number, Candle>} */
  #candles = new Map();
  /** @type {string | undefined} */
  #lastStart;

  /** @param {CandleTable} table @param {string} symbol */
  constructor(table, symbol) {
    this.table = table;
    this.symbol = symbol;
  }

  async update() {
    await Promise.all([this.#readClosed(), this.#readForming()]);
    return [...this.#candles.values()].sort((first, second) => first.start - second.start);
  }

  /** @param {Candle} candle */
  #add(candle) {
    if (candle.isClosed || !this.#candles.get(candle.start)?.isClosed) this.#candles.set(candle.start, candle);
    if (this.#candles.size > 2 * KEPT_CANDLES) {
      this.#candles = new Map([...this.#candles].sort(([first], [second]) => first - second).slice(-KEPT_CANDLES));
    }
  }

  async #readClosed() {
    // As text, a time with a fraction comes before its whole second, so that second is read again.
    const known = this.#lastStart?.slice(0, 19);
    let [after, isFirst] = [joinKey([this.symbol, known ?? '']), true];
    for (let limit = this.#lastStart ? 8 : 500; ; limit = Math.min(limit * 8, 10_000)) {
      /** @type {import('./api.js').Page} */
      const { rows, next } = await get(this.table.path, { limit, after });
      const own = rows.filter((row) => `${row.symbol}` === this.symbol);
      // The last candle that was read has expired, and so may some that never were. What came before that hole goes.
      if (isFirst && known && own.length > 0 && !`${own[0].window_start}`.startsWith(known)) {
        this.#candles = new Map([...this.#candles].filter(([start]) => start >= Date.parse(own[0].window_start)));
      }
      own.filter(hasPrices).forEach((row) => this.#add(candleOf(row, row, true)));
      if (own.length > 0) this.#lastStart = `${own.at(-1).window_start}`;
      if (next === null || own.length < rows.length) return;
      [after, isFirst] = [next, false];
    }
  }

  async #readForming() {
    const { job, stage } = this.table;
    if (stage === undefined) return;
    const { state } = await get(`/api/pipelines/${job.id}/state`, { stage, key: this.symbol });
    for (const open of state?.windows ?? []) {
      // A job file's window has its columns. That of `keyweir ohlc` has its aggregates, by their kinds.
      const figures = open.value?.ohlc ? { ...open.value.ohlc, volume: open.value.sum } : open.value;
      if (hasPrices(figures)) this.#add(candleOf(open, figures, false));
    }
  }
}
