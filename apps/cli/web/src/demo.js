// The demo's own panel: buttons that break the cluster, and the comparison that shows that nothing is lost.

import { h } from '../vendor/preact.js';
import { get, send, unlessMissing } from './api.js';
import { count, counted, timeOfDay } from './format.js';
import { Action, watch } from './live.js';
import { address, badge, button, card, failure, table } from './parts.js';
import { copyCells, copyLegend } from './views/cluster.js';

/**
 * @import { Group } from './views/cluster.js'
 * @typedef {{ close: string, volume: string } | null} Brief
 * @typedef {{ is_current: boolean, candles: number, differences: number, through: string | null,
 *   latest: { symbol: string, end: string, job: Brief, direct: Brief, is_same: boolean }[], first_difference: string | null,
 *   failure: string | null }} Comparison
 * @typedef {{ trades: number, is_over: boolean, unreadable: number, first_unreadable: string | null, notes: string[],
 *   failure: string | null }} Progress
 * @typedef {{ origin: string, nodes: { name: string, running: boolean }[], can_add_node: boolean, job: string,
 *   job_status: string | null, progress: Progress, comparison: Comparison, metrics?: import('./api.js').Metrics }} Demo
 */

/** Both sides leave late trades out. With a greater share of them, it would mislead to say only that the two agree. */
const MOST_LATE = 0.02;

/** @param {Demo} demo */
function verdict({ comparison, job_status, progress, metrics }) {
  const { candles, differences, through, is_current } = comparison;
  if (differences > 0) return ['bad', `${count(differences)} of ${counted(candles, 'candle')} differ`];
  if (job_status === 'CANCELLED') return ['plain', 'The job was cancelled'];
  if (metrics && metrics.late > Math.max(progress.trades, metrics.events_in) * MOST_LATE) {
    return ['warn', `${count(metrics.late)} of ${counted(Math.max(progress.trades, metrics.late), 'trade')} came too late for their candles. Sort the file by time, or raise --lag.`];
  }
  if (through === null) return ['plain', progress.is_over && (metrics?.left_out ?? 0) >= progress.trades ? 'The trades made no candle' : 'Waiting for the first candle'];
  return is_current ? ['good', `All ${counted(candles, 'candle')} match`] : ['warn', 'Waiting for the cluster'];
}

/** @param {Demo} demo */
function comparisonOf(demo) {
  const [{ latest, through, first_difference }, { unreadable, first_unreadable, notes }] = [demo.comparison, demo.progress];
  const [tone, text] = verdict(demo);
  /** @param {Brief} brief */
  const side = (brief) => (brief ? h('span', null, brief.close, h('small', null, brief.volume)) : 'missing');
  const rows = latest.map((pair) => [h('span', null, pair.symbol, h('small', null, `to ${timeOfDay(pair.end)}`)), side(pair.job), side(pair.direct), pair.is_same ? '=' : '≠']);
  return [
    h('p', { class: `verdict ${tone}` }, text),
    failure(first_difference),
    failure(demo.progress.failure ?? demo.comparison.failure),
    unreadable > 0 ? h('p', { class: 'hint' }, `The file has ${counted(unreadable, 'record')} that can't be played. The first is at ${first_unreadable}`) : null,
    notes.map((note) => h('p', { class: 'hint' }, note)),
    h('p', { class: 'hint' }, `The job's table, against a plain loop over the same trades${through ? `, up to ${timeOfDay(through)} UTC. The latest closes and volumes:` : '.'}`),
    rows.length > 0 ? table('The latest candles', ['Symbol', 'Cluster', 'Direct', 'Same'], rows) : null,
  ];
}

/** Returns what draws the panel, which is nothing on any other node. */
export function demoPanel() {
  const [asking, action] = [new AbortController(), new Action()];
  const status = watch(asking.signal, 500, async () => {
    /** @type {Demo | null} */
    const demo = await unlessMissing(get('/api/demo'));
    if (demo === null) asking.abort();
    const hasJob = demo?.job_status && demo.job_status !== 'CANCELLED';
    /** @type {Group[]} */
    const groups = hasJob ? await get(`/api/pipelines/${demo.job}/groups`).catch(() => []) : [];
    return demo && { ...demo, groups };
  });
  // It is asked for apart, since it takes long while a node is down.
  const job = watch(asking.signal, 1000, async () => (status.value?.job_status ? get(`/api/pipelines/${status.value.job}`) : null));
  /** @param {string} path */
  const post = (path) => () => send('POST', `/api/demo/${path}`).then(status.refresh);

  return () => {
    const demo = status.value;
    if (!demo) return null;
    const node = (/** @type {Demo['nodes'][0]} */ { name, running }) => {
      const [label, verb] = running ? ['Crash', 'crash'] : ['Bring back', 'restart'];
      const attributes = { class: running ? 'danger' : 'primary', 'aria-label': `${label} ${name}` };
      return h('li', { key: name, class: running ? undefined : 'dead' },
        h('div', { class: 'row' },
          h('strong', null, name),
          running ? badge('Running', 'good') : badge('Crashed', 'bad'),
          button(action, label, post(`nodes/${name}/${verb}`), attributes)),
        copyCells(demo.groups, name));
    };
    const isOver = demo.progress.is_over || ['CANCELLED', 'FAILED'].includes(demo.job_status ?? '');
    return h('aside', { class: `stack${status.error ? ' stale' : ''}`, 'aria-label': 'Demo' },
      card('Break the cluster',
        h('p', { class: 'hint' }, `These nodes make candles from ${demo.origin}. Crash one, and the others take over its groups.`),
        h('ul', { class: 'nodes' }, demo.nodes.map(node)),
        h('div', { class: 'row spread' }, copyLegend(), demo.can_add_node ? button(action, 'Add a node', post('nodes')) : null),
        failure(action.error?.message)),
      card('Change the job',
        h('p', { class: 'hint' }, "The chart's lines are a moving average, and a join with the market's mean volume. Add one while the job runs: its file shows how."),
        h('div', { class: 'row' }, h('a', { class: 'button', href: address('jobs', { edit: demo.job }) }, 'Change the running job'))),
      card('Is anything lost?', comparisonOf({ ...demo, metrics: job.value?.metrics }), isOver ? button(action, 'Play the trades again', post('replay'), { class: 'primary' }) : null));
  };
}
