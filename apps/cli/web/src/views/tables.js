// A table's rows, a page at a time.

import { h } from '../../vendor/preact.js';
import { allStages, getExact, tablePath } from '../api.js';
import { joinKey } from '../format.js';
import { watch } from '../live.js';
import { address, card, choices, empty, form, keyInputs, keyOf, loaded, table, tabulate } from '../parts.js';

const PAGE_ROWS = 25;

/**
 * The `after` that starts a page at a key, or at the first that begins with it.
 * @param {string[]} key
 */
function justBefore(key) {
  const points = [...joinKey(key)];
  const last = points.pop()?.codePointAt(0) ?? 0;
  return points.join('') + (last > 0 ? `${String.fromCodePoint(last - 1)}\u{10ffff}` : '');
}

/** @type {import('../live.js').View} */
export function tables(query, signal) {
  const [from, after] = [query.getAll('from'), query.get('after')];
  const inputs = keyInputs('Start at key', from);
  const watched = watch(signal, 1000, async () => {
    const all = (await allStages()).filter(({ stage }) => stage.kind === 'table').map((it) => ({ ...it, name: `${it.job.name}.${it.stage.name}` }));
    const chosen = all.find(({ name }) => name === query.get('table')) ?? all.at(0);
    /** @type {import('../api.js').Page | undefined} */
    const page = chosen && (await getExact(tablePath(chosen.job, chosen.stage.name), { limit: PAGE_ROWS, after: from.length > 0 ? justBefore(from) : after }));
    return { all, chosen, page };
  });
  return () => loaded(watched, ({ all, chosen, page }) => {
    if (!chosen || !page) return empty('No tables yet.', 'A job makes one with a sink of type "table".');
    const [{ columns, rows }, isFirst] = [tabulate(page.rows), from.length === 0 && after === null];
    /** @param {import('../api.js').Query} [place] */
    const at = (place) => address('tables', { table: chosen.name, ...place });
    return [
      choices('Tables', all.map(({ name }) => ({ text: name, href: address('tables', { table: name }), isChosen: name === chosen.name }))),
      card(`Table ${chosen.stage.name} of job ${chosen.job.name}`,
        h('div', { class: 'row spread end' },
          form((data) => location.assign(at({ from: keyOf(data) })), { key: `${from}`, class: 'row' }, inputs(), h('button', null, 'Go')),
          h('div', { class: 'row' },
            isFirst ? null : h('a', { class: 'button', href: at() }, 'First page'),
            page.next === null ? null : h('a', { class: 'button', href: at({ after: page.next }) }, 'Next page'))),
        rows.length > 0 ? table('Rows', columns, rows) : empty(isFirst ? 'The table has no rows yet.' : 'There are no rows from here on.')),
    ];
  });
}
