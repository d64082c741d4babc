// One key's state, now or earlier, and its events.

import { h } from '../../vendor/preact.js';
import { allStages, get, getExact } from '../api.js';
import { count, dateAndTime, eventTime } from '../format.js';
import { redraw, watch } from '../live.js';
import { address, card, empty, field, figures, form, json, keyInputs, keyOf, loaded, table, tabulate } from '../parts.js';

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

/** The stages that have keys, each with the line that says what it is keyed by. */
async function keyedStages() {
  const all = (await allStages()).filter((it) => ['stage', 'table'].includes(it.stage.kind));
  const ids = [...new Set(all.map((it) => it.job.id))];
  /** @type {{ operators: { stage?: string, definition: string }[] }[]} */
  const plans = await Promise.all(ids.map((id) => get(`/api/pipelines/${id}/plan`)));
  return all.map(({ job, stage }) => ({
    value: JSON.stringify([job.name, stage.name]),
    label: `${job.name}: ${stage.name}`,
    definition: plans[ids.indexOf(job.id)].operators.find((it) => it.stage === stage.name)?.definition,
  }));
}

/** @type {import('../live.js').View} */
export function keys(query, signal) {
  const [job, stage, key, at, after] = [query.get('job'), query.get('stage'), query.getAll('key'), query.get('at'), query.get('after')];
  const stages = watch(signal, 5000, keyedStages);
  const path = job === null ? null : `/api/pipelines/${encodeURIComponent(job)}`;
  const found = path && {
    state: watch(signal, at ? 60_000 : 1000, () => /** @type {Promise<State>} */ (getExact(`${path}/state`, { stage, key, at }))),
    history: watch(signal, 10_000, () => /** @type {Promise<History>} */ (getExact(`${path}/history`, { stage, key, after, limit: PAGE_EVENTS }))),
  };
  const inputs = keyInputs('Key', key);
  let chosen = job === null ? null : JSON.stringify([job, stage]);

  /** @param {FormData} data */
  const submit = (data) => {
    const [job, stage] = JSON.parse(`${data.get('stage')}`);
    location.assign(address('keys', { job, stage, key: keyOf(data), at: eventTime(`${data.get('at')}`) }));
  };
  /** @param {Event} event */
  const choose = (event) => {
    chosen = /** @type {HTMLSelectElement} */ (event.target).value;
    redraw();
  };
  return () => [
    loaded(stages, (all) => all.length === 0 ? empty('No keys yet.', 'They belong to stages with state and to tables, and no job has one.') : card('Look up a key',
      h('p', { class: 'hint' }, 'A key is what its stage groups events by, such as a symbol or a user. Leave it empty for a stage that has none.'),
      form(submit, { class: 'row' },
        field('Stage', h('select', { name: 'stage', onChange: choose }, all.map(({ value, label }) =>
          h('option', /** @type {object} */ ({ key: value, value, defaultSelected: value === chosen }), label)))),
        inputs(),
        field('At event time', h('input', { name: 'at', size: 28, defaultValue: at ?? '', placeholder: 'now, or 2025-03-03 09:30:00' })),
        h('button', { class: 'primary' }, 'Look up')),
      h('p', { class: 'hint code' }, (all.find((it) => it.value === chosen) ?? all[0]).definition))),
    found && card(at ? `State at ${at}` : 'State now', loaded(found.state, stateOf)),
    found && card('History', loaded(found.history, (history) => historyOf(history, (after) => address('keys', { job, stage, key, at, after }), after === null))),
  ];
}
