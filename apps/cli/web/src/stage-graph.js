// A job's stages as boxes and arrows: left to right, or downwards on a narrow screen.

import { h } from '../vendor/preact.js';
import { bytes, compact, count, duration } from './format.js';

/**
 * @import { Stage } from './api.js'
 * @typedef {{ id: string, name: string, inputs: string[], stage?: string }} Operator
 */

const [WIDTH, HEIGHT, GAP] = [232, 216, 40];

/** The events that it has read, taken or written. @param {Stage} stage */
export const handled = (stage) => stage.events_in + stage.taken + stage.events_out;

/** Each stage's depth, and its place among those as deep. The API lists a stage after its inputs. @param {Stage[]} stages */
function arrange(stages) {
  /** @type {Map<string, { depth: number, lane: number }>} */
  const places = new Map();
  for (const { name, inputs } of stages) {
    const depth = Math.max(-1, ...inputs.map((input) => places.get(input)?.depth ?? -1)) + 1;
    places.set(name, { depth, lane: [...places.values()].filter((place) => place.depth === depth).length });
  }
  return places;
}

/** @param {string | null} watermark */
function lag(watermark) {
  if (watermark === null) return '–';
  // At the end of its input a stage's watermark is the last time that there is.
  return watermark.startsWith('2262') ? 'ended' : duration(Math.max(0, Date.now() - Date.parse(watermark)) / 1000);
}

/** The names of the filters and maps after an operator. They have no state, and run inside it. @param {Operator} own @param {Operator[]} plan */
function fusedAfter(own, plan) {
  const found = [own];
  for (const next of plan) {
    if (next.stage === undefined && found.some(({ id }) => next.inputs.includes(id))) found.push(next);
  }
  return found.slice(1).map(({ name }) => name);
}

/** @param {Stage} stage @param {Operator[]} plan @param {number | undefined} rate @param {{ x: number, y: number }} corner */
function box(stage, plan, rate, { x, y }) {
  const { kind, groups, blocked_groups: blocked, silent_groups: silent } = stage;
  const operator = plan.find((it) => it.stage === stage.name);
  // Metrics number the sources and the sinks, and the plan has their own names.
  const name = operator && kind !== 'stage' ? operator.name : stage.name;
  const awaited = stage.waiting_for;
  const lines = {
    Rate: rate === undefined ? '–' : `${compact(Math.round(rate * 10) / 10)} /s`,
    'Watermark lag': lag(stage.watermark),
    'Waits for': awaited ? [awaited.source, awaited.split ?? []].flat().join(': ') : '–',
    State: `${bytes(stage.memory_bytes)}, ${bytes(stage.disk_bytes)} on disk`,
    Backpressure: blocked > 0 ? `${blocked} of ${groups}` : 'none',
    Groups: silent > 0 ? `${silent} of ${groups} silent` : count(groups),
    'Then runs': (operator && fusedAfter(operator, plan).join(', ')) || '–',
  };
  const tone = stage.problem || silent > 0 ? 'bad' : blocked > 0 ? 'warn' : '';
  return h('li', { key: stage.name, class: tone, style: { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` } },
    h('div', null, h('strong', { title: name }, name), h('span', { class: 'hint' }, kind)),
    h('dl', null, Object.entries(lines).map(([label, value]) => h('div', null, h('dt', null, label), h('dd', { title: value }, value)))));
}

/** @param {Stage[]} all @param {Operator[]} plan @param {Map<string, number>} rates Events a second, by stage. */
export function stageGraph(all, plan, rates) {
  // Every job has a sink for rejects, which every stage feeds. It is of interest only when it holds the job up.
  const stages = all.filter((stage) => stage.kind !== 'rejects' || stage.blocked_groups > 0);
  const [places, isDownwards] = [arrange(stages), innerWidth < 760];
  /** @param {string} name */
  const corner = (name) => {
    const { depth, lane } = places.get(name) ?? { depth: 0, lane: 0 };
    const [column, row] = isDownwards ? [lane, depth] : [depth, lane];
    return { x: column * (WIDTH + GAP), y: row * (HEIGHT + GAP) };
  };
  /** @param {string} from @param {string} to */
  const arrow = (from, to) => {
    const [a, b] = [corner(from), corner(to)];
    const d = isDownwards
      ? `M${a.x + WIDTH / 2} ${a.y + HEIGHT} C${a.x + WIDTH / 2} ${b.y - 10} ${b.x + WIDTH / 2} ${b.y - GAP} ${b.x + WIDTH / 2} ${b.y - 1} m-5 -7 l5 7 l5 -7`
      : `M${a.x + WIDTH} ${a.y + HEIGHT / 2} C${b.x - 10} ${a.y + HEIGHT / 2} ${b.x - GAP} ${b.y + HEIGHT / 2} ${b.x - 1} ${b.y + HEIGHT / 2} m-7 -5 l7 5 l-7 5`;
    return h('path', { d });
  };
  const corners = stages.map(({ name }) => corner(name));
  const [width, height] = [Math.max(...corners.map(({ x }) => x)) + WIDTH, Math.max(...corners.map(({ y }) => y)) + HEIGHT];
  return h('div', { class: 'scroll graph', tabIndex: 0, role: 'region', 'aria-label': 'Stages' },
    h('svg', { width, height, 'aria-hidden': true }, stages.flatMap(({ name, inputs }) => inputs.map((input) => arrow(input, name)))),
    h('ul', null, stages.map((stage, at) => box(stage, plan, rates.get(stage.name), corners[at]))));
}
