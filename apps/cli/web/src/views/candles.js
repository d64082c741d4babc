// Each symbol's chart.

import { h } from '../../vendor/preact.js';
import { unlessMissing } from '../api.js';
import { Series, findCandleTables, listSymbols } from '../candle-tables.js';
import { Chart } from '../chart.js';
import { duration } from '../format.js';
import { watch } from '../live.js';
import { address, card, choices, empty, field, form, loaded, statusBadge } from '../parts.js';

/** @import { Candle, CandleTable } from '../candle-tables.js' */

/** @typedef {{ tables: CandleTable[], table?: CandleTable, symbols: string[], hasMore: boolean }} Listing */
/** @typedef {{ table: CandleTable, series: Series, candles: Candle[] }} Drawn */

/** Kept between symbols, so that choosing one doesn't take the links, and the keyboard's focus, away. @type {Listing | undefined} */
let lastListing;

/** @param {CandleTable} table */
const nameOf = (table) => `${table.job.name}.${table.name}`;

/** @type {import('../live.js').View} */
export function candles(query, signal) {
  /** @param {CandleTable} table */
  const isAsked = (table) => (query.get('table') ?? nameOf(table)) === nameOf(table);
  /** @type {import('../live.js').Watched<Listing>} */
  const listing = watch(signal, (found) => (found?.table ? 3000 : 300), async () => {
    const tables = await findCandleTables();
    const table = tables.find(isAsked) ?? tables.at(0);
    return (lastListing = { tables, table, ...(table ? await listSymbols(table) : { symbols: [], hasMore: false }) });
  });
  if (lastListing?.table && isAsked(lastListing.table)) listing.value = lastListing;

  /** @type {import('../live.js').Watched<Drawn | undefined>} */
  const chart = watch(signal, (found) => (found ? 300 : 50), async (earlier) => {
    const { table, symbols = [] } = listing.value ?? {};
    const symbol = query.get('symbol') ?? earlier?.series.symbol ?? symbols.at(0);
    if (!table || symbol === undefined) return undefined;
    const isSame = earlier?.table.job.id === table.job.id && earlier.table.path === table.path;
    const series = isSame ? earlier.series : new Series(symbol);
    const candles = await unlessMissing(series.update(table));
    return candles ? { table, series, candles } : earlier;
  });

  /** @param {Drawn | undefined} found */
  function drawChart(found) {
    if (!found) return null;
    const [{ table, series: { symbol } }, latest] = [found, found.candles.at(-1)];
    if (!latest) return empty(`${symbol} has no candles.`, 'Symbols must match exactly, in case too.');
    const size = latest.end > latest.start ? `${duration((latest.end - latest.start) / 1000)} candles` : 'candles';
    const { job } = listing.value?.table ?? table;
    return card(
      [h('span', { class: 'symbol' }, symbol), h('span', { class: 'hint' }, `${size} of job ${job.name}`), job.status === 'RUNNING' ? null : statusBadge(job.status)],
      h(Chart, { key: `${job.id} ${table.name} ${symbol}`, candles: found.candles, theme: document.documentElement.dataset.theme }));
  }

  // While a chart is shown, its own error says all that the listing's would.
  return () => loaded(chart.value ? { ...listing, error: undefined } : listing, ({ tables, table, symbols, hasMore }) => {
    if (!table) {
      return empty('No candles yet.', 'A job shows here once it has a table with symbol, window_start, open, high, low and close, keyed by the first two. ',
        h('a', { href: address('jobs') }, 'See the jobs'), '.');
    }
    /** @param {string} symbol */
    const addressOf = (symbol) => address('candles', { table: nameOf(table), symbol });
    const chosen = query.get('symbol') ?? chart.value?.series.symbol;
    return [
      tables.length > 1 ? choices('Tables', tables.map((it) => ({ text: nameOf(it), href: address('candles', { table: nameOf(it) }), isChosen: it === table }))) : null,
      choices('Symbols', symbols.map((text) => ({ text, href: addressOf(text), isChosen: text === chosen }))),
      hasMore ? form((data) => location.assign(addressOf(`${data.get('symbol')}`)), { class: 'row' }, field('Another symbol', h('input', { name: 'symbol', required: true })), h('button', null, 'Show')) : null,
      loaded(chart, drawChart),
    ];
  });
}
