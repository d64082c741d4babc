// The jobs, one job's stages and rejects, and the form that submits another.

import { h } from '../../vendor/preact.js';
import { get, send, unlessMissing } from '../api.js';
import { count, dateAndTime } from '../format.js';
import { Action, watch } from '../live.js';
import { address, badge, button, empty, failure, figures, loaded, statusBadge, table } from '../parts.js';
import { handled, stageGraph } from '../stage-graph.js';
import { editor } from './editor.js';
import { rejectsCard } from './rejects.js';

/**
 * @import { Job, JobDetail, Stage } from '../api.js'
 * @typedef {{ atMs: number, stages: Stage[] }} Sample
 */

/** Rates are over this many answers, a second apart. */
const SAMPLES = 11;

/** A stage's count drops while a group is silent, and may start again when one moves. Such steps are left out. @param {Sample[]} samples */
function ratesOf(samples) {
  /** @type {Map<string, number>} */
  const rates = new Map();
  samples.at(-1)?.stages.forEach(({ name }, at) => {
    let [events, ms] = [0, 0];
    samples.slice(1).forEach((sample, before) => {
      const [earlier, later] = [samples[before].stages[at], sample.stages[at]];
      if (!earlier || !later || earlier.silent_groups + later.silent_groups > 0 || handled(later) < handled(earlier)) return;
      events += handled(later) - handled(earlier);
      ms += sample.atMs - samples[before].atMs;
    });
    if (ms > 0) rates.set(name, (events * 1000) / ms);
  });
  return rates;
}

/** @param {string[] | undefined} reasons */
const inexactBadge = (reasons) => reasons ? badge('Inexact', 'warn') : null;

/** @type {import('../live.js').View} */
export function jobs(query, signal) {
  if (query.has('submit') || query.has('edit')) return editor(query.get('edit'), signal);
  const action = new Action();

  /** @type {import('../live.js').Watched<{ all: Job[], job?: JobDetail, samples: Sample[] }>} */
  const watched = watch(signal, 1000, async (earlier) => {
    /** @type {Job[]} */
    const all = await get('/api/pipelines');
    const name = query.get('job') ?? earlier?.job?.name ?? (all.find((job) => job.status !== 'CANCELLED') ?? all.at(0))?.name;
    if (name === undefined) return { all, samples: [] };
    const id = all.find((job) => job.name === name)?.id;
    /** @type {JobDetail | null} */
    const job = await (id ? unlessMissing(get(`/api/pipelines/${id}`)) : get(`/api/pipelines/${encodeURIComponent(name)}`));
    if (!job) return earlier ?? { all, samples: [] };
    const kept = earlier?.job?.id === job.id ? earlier.samples.slice(1 - SAMPLES) : [];
    return { all, job, samples: [...kept, { atMs: performance.now(), stages: job.metrics.stages }] };
  });

  /** @type {import('../live.js').Watched<import('../stage-graph.js').Operator[] | undefined>} */
  const plan = watch(signal, (found) => (found ? 5000 : 200), async () =>
    watched.value?.job && (await get(`/api/pipelines/${watched.value.job.id}/plan`)).operators);

  const rejects = rejectsCard(() => watched.value?.job, query.get('after'), signal);

  /** @param {JobDetail} job @param {Sample[]} samples */
  function detail({ id, name, status, error, inexact, metrics }, samples) {
    if (status === 'CANCELLED') return empty(`Job ${name} was cancelled.`, 'Its state is gone. Submit it again to start afresh.');
    const [label, verb] = status === 'SUSPENDED' || status === 'FAILED' ? ['Resume', 'resume'] : ['Suspend', 'suspend'];
    const cancel = async () => {
      if (confirm(`Cancel job ${name}? Its state and its tables are removed for good.`)) await send('DELETE', `/api/pipelines/${id}`).then(watched.refresh);
    };
    const written = metrics.stages.some((stage) => stage.kind === 'sink') ? { 'Written to sinks': metrics.events_out } : {};
    const counts = { Read: metrics.events_in, ...written, 'Left out': metrics.left_out, Late: metrics.late, Rejected: metrics.rejected };
    return [
      h('section', { class: 'card stack', 'aria-label': 'Job' },
        h('div', { class: 'row spread' },
          h('h2', null, name, statusBadge(status), inexactBadge(inexact)),
          h('div', { class: 'row' },
            status === 'COMPLETED' ? null : button(action, label, () => send('POST', `/api/pipelines/${id}/${verb}`).then(watched.refresh)),
            status === 'COMPLETED' ? null : h('a', { class: 'button', href: address('jobs', { edit: name }) }, 'Edit'),
            button(action, 'Cancel', cancel, { class: 'danger' }))),
        failure(action.error?.message),
        failure(error),
        inexact?.map((reason) => failure(`inexact: ${reason}`)),
        metrics.stages.map((stage) => failure(stage.problem && `in ${stage.name}: ${stage.problem}`)),
        figures(Object.entries(counts).map(([title, number]) => [title, count(number)])),
        metrics.stages.length > 0 ? stageGraph(metrics.stages, plan.value ?? [], ratesOf(samples)) : null,
        metrics.notes.map((note) => h('p', { class: 'hint' }, note))),
      rejects(),
    ];
  }

  const submitLink = () => h('a', { class: 'button', href: address('jobs', { submit: '' }) }, 'Submit a job');
  return () => loaded(watched, ({ all, job, samples }) => !job ? empty('No jobs yet.', submitLink()) : [
    h('section', { class: 'card stack' },
      h('div', { class: 'row spread' }, h('h2', null, 'Jobs'), submitLink()),
      table('Jobs', ['Name', 'Status', 'Submitted (UTC)'], all.map((it) => [
        h('a', { href: address('jobs', { job: it.name }), 'aria-current': it.id === job.id }, it.name), [statusBadge(it.status), ' ', inexactBadge(it.inexact)], dateAndTime(it.submission_time)]))),
    detail(job, samples),
  ]);
}
