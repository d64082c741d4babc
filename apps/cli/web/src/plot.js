// One column of any rows as a picture: lines over time if the rows have a time, and otherwise bars.

import { h } from '../vendor/preact.js';
import { cell, compact, dateAndTime } from './format.js';

const [WIDTH, HEIGHT, MARGIN, BAR] = [800, 300, 64, 22];
/** As many as the style sheet has colours for. */
const MOST_LINES = 6;
const MOST_BARS = 30;

/** A number may be raw JSON. @param {unknown} value */
const numberOf = (value) => (typeof value === 'string' || value === null ? NaN : Number(JSON.stringify(value)));
/** @param {unknown} value */
const timeOf = (value) => (typeof value === 'string' && /^\d{4}-\d\d-\d\dT/.test(value) ? Date.parse(value) : NaN);

/** The columns whose values, but for nulls, can all be read. @param {any[]} rows @param {(value: unknown) => number} read */
const columnsOf = (rows, read) => Object.keys(rows[0] ?? {}).filter((name) => {
  const values = rows.map((row) => row[name] ?? null).filter((value) => value !== null);
  return values.length > 0 && values.every((value) => Number.isFinite(read(value)));
});

/** @param {any[]} rows */
export const numericColumns = (rows) => columnsOf(rows, numberOf);

/** Maps `values` to the range from `from` to `to`. @param {number[]} values @param {number} from @param {number} to */
function scale(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return { least, most, at: (/** @type {number} */ value) => from + (to - from) * (most > least ? (value - least) / (most - least) : 0.5) };
}

/** @param {number} x @param {number} y @param {string} anchor @param {string} text */
const label = (x, y, anchor, text) => h('text', { x, y, 'text-anchor': anchor }, text);

/** @param {{ name: string, time: number, value: number }[]} points */
function lines(points) {
  const names = [...new Set(points.map((point) => point.name))];
  const shown = points.filter((point) => names.indexOf(point.name) < MOST_LINES).sort((first, second) => first.time - second.time);
  const [x, y] = [scale(shown.map((it) => it.time), MARGIN, WIDTH - 8), scale(shown.map((it) => it.value), HEIGHT - 24, 12)];
  /** @param {string} name */
  const path = (name) => shown.filter((it) => it.name === name).map((it, at) => `${at ? 'L' : 'M'}${x.at(it.time)} ${y.at(it.value)}h0`).join('');
  return {
    height: HEIGHT,
    shapes: [
      names.slice(0, MOST_LINES).map((name, at) => h('path', { class: `series${at}`, d: path(name) })),
      [y.least, y.most].map((value) => label(MARGIN - 8, y.at(value) + 4, 'end', `${Number(value.toPrecision(6))}`)),
      label(MARGIN, HEIGHT - 4, 'start', dateAndTime(x.least)),
      label(WIDTH - 8, HEIGHT - 4, 'end', dateAndTime(x.most)),
    ],
    legend: [
      names.slice(0, MOST_LINES).map((name, at) => h('strong', { class: `series${at}` }, name)),
      names.length > MOST_LINES ? `and ${names.length - MOST_LINES} more, which are not drawn` : null,
    ],
  };
}

/** @param {{ name: string, value: number }[]} points */
function bars(points) {
  const shown = points.slice(0, MOST_BARS);
  const x = scale([0, ...shown.map((it) => it.value)], 3 * MARGIN, WIDTH - MARGIN);
  const bar = (/** @type {typeof points[0]} */ { name, value }, /** @type {number} */ at) => [
    label(3 * MARGIN - 8, (at + 0.7) * BAR, 'end', name.slice(0, 26)),
    h('rect', { x: x.at(Math.min(0, value)), y: at * BAR + 2, width: Math.abs(x.at(value) - x.at(0)), height: BAR - 4 }),
    label(x.at(Math.max(0, value)) + 6, (at + 0.7) * BAR, 'start', compact(value)),
  ];
  return { height: shown.length * BAR, shapes: shown.map(bar), legend: points.length > MOST_BARS ? `The first ${MOST_BARS} rows` : null };
}

/** @param {any[]} rows @param {string} column One of their `numericColumns`. */
export function plot(rows, column) {
  const [times, numbers] = [columnsOf(rows, timeOf), numericColumns(rows)];
  const others = Object.keys(rows[0]).filter((name) => name !== column && !times.includes(name));
  const texts = others.filter((name) => !numbers.includes(name));
  const named = texts.length > 0 || times.length > 0 ? texts : others.slice(0, 1);
  const points = rows
    .map((row) => ({ name: named.map((name) => cell(row[name])).join(' ') || column, time: timeOf(row[times[0]]), value: numberOf(row[column]) }))
    .filter((point) => Number.isFinite(point.value) && (times.length === 0 || Number.isFinite(point.time)));
  if (points.length === 0) return null;
  const { height, shapes, legend } = times.length > 0 ? lines(points) : bars(points);
  return [
    h('svg', { class: 'plot', viewBox: `0 0 ${WIDTH} ${height}`, role: 'img', 'aria-label': `A chart of ${column}` }, shapes),
    h('p', { class: 'row hint' }, legend),
  ];
}
