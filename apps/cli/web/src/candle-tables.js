// Reads candles through the ordinary API. Any table of them that is keyed by symbol and start will do. The forming
// candle is the open window of the stage that feeds the table. Lines come from any of the job's tables with that key.

import { allStages, get, tablePath, unlessMissing } from './api.js';
import { joinKey } from './format.js';

/**
 * @typedef {{ job: import('./api.js').Job, name: string, path: string, stage: string | undefined,
 *   linePaths: string[] }} CandleTable
 * @typedef {{ start: number, end: number, open: number, high: number, low: number, close: number, volume: number,
 *   isClosed: boolean, lines?: Record<string, number> }} Candle
 */

const PRICES = ['open', 'high', 'low', 'close'];
/** Each symbol that is listed costs a request. */
const LISTED_SYMBOLS = 20;
/** Past twice this, the oldest candles are dropped. */
const KEPT_CANDLES = 2000;

/** @param {any} row */
const hasPrices = (row) => PRICES.every((name) => typeof row?.[name] === 'number');

/** The values that are drawn as lines. @param {any} row @returns {[string, number][]} */
const linesOf = (row) => Object.entries(row).filter(([name, value]) => /_(price|volume)$/.test(name) && typeof value === 'number');

/** @returns {Promise<CandleTable[]>} */
export async function findCandleTables() {
  const stages = (await allStages()).filter(({ stage }) => stage.kind === 'table');
  const tables = await Promise.all(stages.map(async ({ job, stage }) => {
    const path = tablePath(job, stage.name);
    const [row] = (await unlessMissing(get(path, { limit: 1 })))?.rows ?? [];
    return { job, stage, path, row };
  }));
  const keyed = tables.filter(({ row }) => row?.symbol !== undefined && row.window_start !== undefined);
  return keyed.filter(({ row }) => hasPrices(row)).map(({ job, stage, path }) => ({
    job,
    name: stage.name,
    path,
    stage: job.metrics.stages.find((other) => other.kind === 'stage' && stage.inputs.includes(other.name))?.name,
    linePaths: keyed.filter((other) => other.job === job && !hasPrices(other.row)).map((other) => other.path),
  }));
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

/** One symbol's rows of one table, by their starts. Each update asks only for what is new. */
class Rows {
  /** @type {Map<number, any>} */
  byStart = new Map();
  /** @type {string | undefined} */
  #lastStart;

  /** @param {string} path @param {string} symbol */
  async update(path, symbol) {
    // As text, a time with a fraction comes before its whole second, so that second is read again.
    const known = this.#lastStart?.slice(0, 19);
    let [after, isFirst] = [joinKey([symbol, known ?? '']), true];
    for (let limit = this.#lastStart ? 8 : 500; ; limit = Math.min(limit * 8, 10_000)) {
      /** @type {import('./api.js').Page} */
      const { rows, next } = await get(path, { limit, after });
      const own = rows.filter((row) => `${row.symbol}` === symbol);
      // The last row that was read has expired, and so may some that never were. What came before that hole goes.
      if (isFirst && known && !`${own[0]?.window_start}`.startsWith(known)) this.byStart.clear();
      own.forEach((row) => this.byStart.set(new Date(row.window_start).getTime(), row));
      if (this.byStart.size > 2 * KEPT_CANDLES) this.byStart = new Map([...this.byStart].slice(-KEPT_CANDLES));
      if (own.length > 0) this.#lastStart = `${own.at(-1).window_start}`;
      if (next === null || own.length < rows.length) return;
      [after, isFirst] = [next, false];
    }
  }
}

/** One symbol's candles, with their lines. */
export class Series {
  /** By the table's path. @type {Map<string, Rows>} */
  #rows = new Map();
  /** The windows that were seen open, and are not yet in the table. @type {Map<number, Candle>} */
  #forming = new Map();

  /** @param {string} symbol */
  constructor(symbol) {
    this.symbol = symbol;
  }

  /** @param {CandleTable} table */
  async update(table) {
    this.#rows = new Map([table.path, ...table.linePaths].map((path) => [path, this.#rows.get(path) ?? new Rows()]));
    const [open] = await Promise.all([this.#readOpen(table), ...[...this.#rows].map(([path, rows]) => rows.update(path, this.symbol))]);
    const all = [...this.#rows.values()].map((rows) => rows.byStart);
    const closed = [...all[0]].filter(([, row]) => hasPrices(row)).map(([start, row]) =>
      ({ ...candleOf(row, row, true), lines: Object.fromEntries(all.flatMap((rows) => linesOf(rows.get(start) ?? {}))) }));
    const latest = Math.max(...all[0].keys());
    // With no row left, a window that has closed may have been written and have expired since.
    const forming = [...(closed.length > 0 ? this.#forming.values() : []), ...open];
    this.#forming = new Map(forming.filter(({ start }) => start > latest).map((candle) => [candle.start, candle]));
    return [...closed, ...this.#forming.values()].sort((first, second) => first.start - second.start);
  }

  /** @param {CandleTable} table @returns {Promise<Candle[]>} */
  async #readOpen({ job, stage }) {
    if (stage === undefined) return [];
    /** @type {any[]} */
    const windows = (await get(`/api/pipelines/${job.id}/state`, { stage, key: this.symbol })).state?.windows ?? [];
    return windows.filter((open) => hasPrices(open.value)).map((open) => candleOf(open, open.value, false));
  }
}
