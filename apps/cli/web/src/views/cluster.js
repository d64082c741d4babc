// The nodes, and which of them holds each group.

import { h } from '../../vendor/preact.js';
import { get, liveJobs } from '../api.js';
import { count } from '../format.js';
import { watch } from '../live.js';
import { address, badge, card, choices, empty, figures, loaded, table } from '../parts.js';

/**
 * @typedef {{ stage: string, index: number, epoch: number, primary: string | null, replicas: string[], joining: string[] }} Group
 * @typedef {{ name: string, alive: boolean, draining: boolean, primaries: number, replicas: number }} Node
 * @typedef {{ nodes: Node[], under_replicated: number, unavailable: number, lost: number, moving: number, ready: boolean }} Cluster
 */

/** @param {Group} group @param {string} node */
function roleOf({ primary, replicas, joining }, node) {
  if (primary === node) return 'primary';
  return replicas.includes(node) ? 'replica' : joining.includes(node) ? 'joining' : 'none';
}

/** A square for each group, which shows what `node` is to it. @param {Group[]} groups @param {string} node */
export function copyCells(groups, node) {
  const roles = groups.map((group) => roleOf(group, node));
  /** @param {string} role */
  const listed = (role) => groups.filter((_, at) => roles[at] === role).map(({ stage, index }) => `${stage} ${index}`).join(', ') || 'none';
  const label = `${node} is the primary of: ${listed('primary')}. It is a replica of: ${listed('replica')}.`;
  return h('div', { class: 'copies', role: 'img', 'aria-label': label }, groups.map(({ stage, index, epoch }, at) =>
    h('span', { class: roles[at], title: `${stage}, group ${index}, epoch ${epoch}: ${roles[at] === 'none' ? 'no copy here' : roles[at]}` }, index)));
}

export const copyLegend = () =>
  h('div', { class: 'copy-legend hint' }, ['primary', 'replica', 'joining'].map((role) =>
    h('span', null, h('span', { class: 'copies' }, h('span', { class: role })), role)));

/** @param {Cluster} cluster */
function standing({ ready, lost, unavailable, under_replicated, moving }) {
  if (!ready) return badge('Not yet heard', 'warn');
  if (lost > 0) return badge('Waiting for a lost node', 'bad');
  if (unavailable > 0) return badge('Some groups are unavailable', 'bad');
  if (under_replicated > 0) return badge('Short of copies', 'warn');
  return moving > 0 ? badge('Moving groups', 'warn') : badge('Healthy', 'good');
}

/** What to say if some groups can't be read until a node comes back. */
export async function missingNodes() {
  /** @type {Cluster} */
  const { nodes, unavailable, lost } = await get('/api/cluster');
  const names = nodes.filter((node) => !node.alive && (lost === 0 || node.primaries + node.replicas > 0)).map((node) => node.name);
  // With one node of several down, the others are about to take over.
  if (unavailable + lost === 0 || names.length === 0 || (lost === 0 && names.length < 2 && nodes.length > 2)) return '';
  return `the data needs ${new Intl.ListFormat('en', { type: 'disjunction' }).format(names)}, which ${names.length > 1 ? 'are down. Bring one' : 'is down. Bring it'} back`;
}

/** @param {Node} node */
const stateOf = ({ alive, draining }) => (!alive ? badge('Gone', 'bad') : draining ? badge('Draining', 'warn') : badge('Alive', 'good'));

/** @param {Group[]} groups @param {Node[]} nodes */
function placement(groups, nodes) {
  const stages = [...new Set(groups.map((group) => group.stage))];
  const rows = nodes.map(({ name, alive }) => [name, ...stages.map((stage) =>
    h('div', { class: alive ? undefined : 'dead' }, copyCells(groups.filter((group) => group.stage === stage), name)))]);
  return [table('Copies', ['Node', ...stages], rows), copyLegend()];
}

/** @type {import('../live.js').View} */
export function cluster(query, signal) {
  const watched = watch(signal, 500, async () => {
    const [status, jobs] = await Promise.all([/** @type {Promise<Cluster>} */ (get('/api/cluster')), liveJobs()]);
    const job = jobs.find(({ name }) => name === query.get('job')) ?? jobs.at(0);
    /** A job that this node can't run must not hide the nodes. @type {Group[] | Error} */
    const groups = job ? await get(`/api/pipelines/${job.id}/groups`).catch((error) => error) : [];
    return { status, jobs, job, groups };
  });
  return () => loaded(watched, ({ status, jobs, job, groups }) => [
    card(['Cluster', standing(status)],
      figures([['Groups moving', count(status.moving)], ['Short of copies', count(status.under_replicated)], ['Unavailable', count(status.unavailable)], ['With no living copy', count(status.lost)]]),
      table('Nodes', ['Node', 'State', 'Primaries', 'Replicas'], status.nodes.map((node) => [node.name, stateOf(node), count(node.primaries), count(node.replicas)]))),
    !job ? empty('No groups yet.', 'They come with the first job.') : card(`Groups of job ${job.name}`,
      jobs.length > 1 ? choices('Jobs', jobs.map(({ name }) => ({ text: name, href: address('cluster', { job: name }), isChosen: name === job.name }))) : null,
      groups instanceof Error ? empty('Its groups are not known here.', groups.message) : placement(groups, status.nodes)),
  ]);
}
