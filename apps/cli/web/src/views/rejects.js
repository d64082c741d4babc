// A job's rejects and late records, a page at a time.

import { h } from '../../vendor/preact.js';
import { get, unlessMissing } from '../api.js';
import { count, dateAndTime } from '../format.js';
import { watch } from '../live.js';
import { address, card, loaded, table } from '../parts.js';

/**
 * @typedef {{ number: number, cause: string, position: string, record: string, kept_at: string }} Reject
 * @typedef {{ rejects: Reject[], next: number | null, kept: number, aged_out: number }} RejectPage
 */

const PAGE_REJECTS = 25;

/** @param {string} job @param {RejectPage} page */
function draw(job, { rejects, next, kept, aged_out }) {
  if (rejects.length === 0) return h('p', { class: 'hint' }, aged_out + kept > 0 ? 'None are kept from here on.' : 'No record has been late or rejected.');
  const [first, total] = [rejects[0].number, aged_out + kept];
  /** @param {string} label @param {number} after */
  const link = (label, after) => h('a', { class: 'button', href: address('jobs', { job, after: Math.max(0, after) }) }, label);
  const rows = rejects.map((it) => [dateAndTime(it.kept_at), h('span', { class: 'wrap' }, it.cause), it.position, h('code', null, it.record)]);
  return [
    h('div', { class: 'row spread' },
      h('p', { class: 'hint' }, `${count(first)} to ${count(first + rejects.length - 1)} of ${count(total)}`),
      h('div', { class: 'row' },
        first > aged_out + 1 ? link('Earlier', first - 1 - PAGE_REJECTS) : null,
        next === null ? null : [link('Later', next), link('Latest', total - PAGE_REJECTS)])),
    table('Rejects', ['Time (UTC)', 'Cause', 'Position', 'Record'], rows),
  ];
}

/**
 * Returns what draws them.
 * @param {() => import('../api.js').Job | undefined} shownJob @param {string | null} after @param {AbortSignal} signal
 */
export function rejectsCard(shownJob, after, signal) {
  const watched = watch(signal, (found) => (found ? 2000 : 100), async () => {
    const job = shownJob();
    if (!job || job.status === 'CANCELLED') return undefined;
    /** @type {RejectPage | null} */
    const page = await unlessMissing(get(`/api/pipelines/${job.id}/rejects`, { after, limit: PAGE_REJECTS }));
    return page ? { job: job.name, page } : undefined;
  });
  return () => card('Rejects', loaded(watched, (found) => found && draw(found.job, found.page)));
}
