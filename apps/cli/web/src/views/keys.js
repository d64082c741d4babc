// One key's state, now or earlier, and its events.

import { h } from '../../vendor/preact.js';
import { allStages, getExact } from '../api.js';
import { count, dateAndTime } from '../format.js';
import { redraw, watch } from '../live.js';
import { address, card, empty, field, figures, form, json, loaded, table, tabulate } from '../parts.js';

/**
 * @typedef {{ state: unknown, watermark: string | null, waiting_events: number }} State
 * @typedef {{ events: { number: number, time: string, position: string, waiting: boolean, event: unknown }[],
 *   kept_from: string | null, next: number | null }} History
 */

const PAGE_EVENTS = 25;

/** @param {State} found */
const stateOf = ({ state, watermark, waiting_events }) => [
  figures([['Watermark (UTC)', watermark ? dateAndTime(watermark) : '–'], ['Events that wait for it', count(waiting_events)]]),
  state === null ? empty('This key has no state.', 'It may have had no event, or its last window may have closed.') : json(state),
];

/** @param {History} history @param {(after?: number) => string} pageAt @param {boolean} isFirst */
function historyOf({ events, kept_from, next }, pageAt, isFirst) {
  const { columns, rows } = tabulate(events.map(({ event }) => event));
  const lines = events.map((it, at) => [`${it.number}`, it.time, `${it.position}${it.waiting ? ' (waiting)' : ''}`, ...rows[at]]);
  return [
    h('div', { class: 'row spread' },
      h('p', { class: 'hint' }, kept_from ? `Kept from ${dateAndTime(kept_from)} UTC.` : ''),
      h('div', { class: 'row' },
        isFirst ? null : h('a', { class: 'button', href: pageAt() }, 'First page'),
        next === null ? null : h('a', { class: 'button', href: pageAt(next) }, 'Next page'))),
    events.length > 0 ? table('Events', ['Number', 'Time', 'Position', ...columns], lines) : empty('No events are kept for this key.'),
  ];
}

/** @type {import('../live.js').View} */
export function keys(query, signal) {
  const [job, stage, key, at, after] = [query.get('job'), query.get('stage'), query.getAll('key'), query.get('at'), query.get('after')];
  const stages = watch(signal, 5000, async () => (await allStages()).filter((it) => ['stage', 'table'].includes(it.stage.kind)));
  const path = job === null ? null : `/api/pipelines/${encodeURIComponent(job)}`;
  const found = path && {
    state: watch(signal, at ? 60_000 : 1000, () => /** @type {Promise<State>} */ (getExact(`${path}/state`, { stage, key, at }))),
    history: watch(signal, 10_000, () => /** @type {Promise<History>} */ (getExact(`${path}/history`, { stage, key, after, limit: PAGE_EVENTS }))),
  };
  let fields = Math.max(1, key.length);

  /** @param {FormData} data */
  const submit = (data) => {
    const [job, stage] = JSON.parse(`${data.get('stage')}`);
    const key = data.getAll('key').map(String);
    while (key.at(-1) === '') key.pop();
    location.assign(address('keys', { job, stage, key, at: `${data.get('at')}`.trim() || null }));
  };
  const addField = () => {
    fields += 1;
    redraw();
  };
  return () => [
    loaded(stages, (all) => all.length === 0 ? empty('No keys yet.', 'They belong to stages with state and to tables, and no job has one.') : card('Look up a key',
      h('p', { class: 'hint' }, 'A key is what its stage groups events by, such as a symbol or a user. Leave it empty for a stage that has none.'),
      form(submit, { class: 'row' },
        field('Stage', h('select', { name: 'stage' }, all.map((it) => {
          const value = JSON.stringify([it.job.name, it.stage.name]);
          return h('option', /** @type {object} */ ({ key: value, value, defaultSelected: it.job.name === job && it.stage.name === stage }), `${it.job.name}: ${it.stage.name}`);
        }))),
        Array.from({ length: fields }, (_, index) => field(index > 0 ? `Field ${index + 1}` : 'Key', h('input', { name: 'key', size: 14, defaultValue: key[index] ?? '' }))),
        h('button', { type: 'button', onClick: addField }, 'Add a field'),
        field('At event time', h('input', { name: 'at', size: 28, defaultValue: at ?? '', placeholder: 'now, or 2025-03-03T09:30:00Z' })),
        h('button', { class: 'primary' }, 'Look up')))),
    found && card(at ? `State at ${at}` : 'State now', loaded(found.state, stateOf)),
    found && card('History', loaded(found.history, (history) => historyOf(history, (after) => address('keys', { job, stage, key, at, after }), after === null))),
  ];
}
